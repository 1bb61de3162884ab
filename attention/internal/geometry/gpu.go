package geometry

import (
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// A laneBudget is what fits a lane's registers: octets of all its rows together, and keys of a burst.
type laneBudget struct{ decodeOctets, decodeBurst, prefillOctets, prefillBurst int }

func budgetOf(p *profile.Profile, lanes int) laneBudget {
	switch {
	case lanes == 64: // AMD's GCN keeps four subgroups in flight only up to 64 registers, and two up to 128
		return laneBudget{2, 2, 4, 2}
	case p.Registers <= 128:
		return laneBudget{2, 4, 4, 2}
	case p.Registers <= 168:
		return laneBudget{4, 4, 4, 2}
	default:
		return laneBudget{4, 4, 8, 4}
	}
}

// shapeForGPU sizes a lane's queries and sums to its registers.
func (g *Geometry) shapeForGPU(p *profile.Profile, s Settings) error {
	budget, octets := budgetOf(p, g.Lanes), g.Heads.octets()
	g.Decode, g.Prefill = g.gpuDecode(budget), g.gpuPrefill(budget)
	laneOctets := kernel.CeilDiv(octets, g.Decode.Team)
	g.Reduce = Reduction{Width: g.Lanes, Team: g.Decode.Team, Burst: max(4/kernel.CeilPow2(laneOctets), 1)}
	g.WideReduce = Reduction{Width: widest, Team: min(kernel.CeilPow2(octets), widest), Burst: 8}
	if err := g.override(s); err != nil {
		return err
	}
	// Where one subgroup has too few teams for the rows, more join it. On one
	// compute unit they find each other's keys in its nearest cache.
	if g.hasSubgroups(p, s) {
		g.Decode.Width = min(max(g.teamsForGroup()*g.Decode.Team, g.Lanes), widest)
	}
	g.countRows()
	g.PairedTeam = g.teamForPairs(min(budget.decodeOctets, budget.decodeOctets*budget.decodeBurst/g.Decode.Burst))
	g.Texels = s.Texels == Yes
	g.cost = [Kernels]int{g.Subgroups(&g.Decode), widest / min(g.Lanes, 32)}
	if g.hasSubgroups(p, s) {
		if err := g.addCrews(p.Limits.SharedBytes); err != nil {
			return err
		}
	}
	return g.sizeTile(p.Limits.SharedBytes)
}

func (g *Geometry) gpuDecode(budget laneBudget) Tiling {
	team := min(kernel.CeilPow2(g.Heads.octets()), g.Lanes)
	laneOctets := kernel.CeilDiv(g.Heads.octets(), team)
	t := Tiling{Width: g.Lanes, Team: team, Rows: kernel.EvenShare(g.Heads.Group(), max(budget.decodeOctets/laneOctets, 1)), Burst: 4}
	switch held := t.Rows * laneOctets; {
	case held >= 2*budget.decodeOctets:
		t.Burst = 1
	case held > budget.decodeOctets:
		t.Burst = 2
	case held > budget.decodeOctets/2:
		t.Burst = budget.decodeBurst
	}
	return t
}

func (g *Geometry) gpuPrefill(budget laneBudget) Tiling {
	team := min(kernel.CeilPow2(kernel.CeilDiv(g.Heads.octets(), 2)), g.Lanes)
	mostRows := max(budget.prefillOctets/kernel.CeilDiv(g.Heads.octets(), team), 1)
	return Tiling{Width: widest, Team: team, Rows: min(max(team/2, 1), mostRows, 4), Burst: budget.prefillBurst}
}

// dims are the constants by which the head sizes reach a kernel's shared memory.
type dims struct {
	Key   int `glsl:"KEY_DIM"`
	Value int `glsl:"VALUE_DIM"`
}

// A crewedDecode is as much of decode's specialization as sizes its shared memory.
type crewedDecode struct {
	dims
	Tiling
	RowTeams int `glsl:"ROW_TEAMS"`
	Crews    int `glsl:"CREWS"`
	shuffles int
}

func (d crewedDecode) Module() kernel.Module {
	return kernel.Module{Name: "decode", Lanes: d.shuffles, Variant: "CREWED"}
}

// addCrews repeats decode's workgroup up to four times, over different keys. A
// short context then fills the device with a quarter of the partial results.
func (g *Geometry) addCrews(sharedBytes int) error {
	for crews := min(4, widest/g.Decode.Width); crews > 1; crews /= 2 {
		d := crewedDecode{dims{g.Heads.KeyDim, g.Heads.ValueDim}, g.Decode, g.RowTeams, crews, g.Shuffles}
		d.Width *= crews
		shared, err := kernel.SharedBytes(d)
		if err != nil || shared <= sharedBytes {
			g.Decode, g.Crews = d.Tiling, crews
			return err
		}
	}
	return nil
}

// A prefillTile is as much of prefill's specialization as sizes its shared memory.
type prefillTile struct {
	dims
	Tiling
	Handover
	shuffles int
}

func (t prefillTile) Module() kernel.Module { return kernel.Module{Name: "prefill", Lanes: t.shuffles} }

// sizeTile gives prefill's shared tile as many f32 keys as fit, up to 32. Beyond one
// burst it takes no more than some 16 KiB, so that several workgroups fit a compute unit.
func (g *Geometry) sizeTile(sharedBytes int) error {
	burst := g.Prefill.Burst
	for keys := 32; keys >= burst; keys -= burst {
		tile := prefillTile{dims{g.Heads.KeyDim, g.Heads.ValueDim}, g.Prefill, Handover{TileKeys: keys}, g.Shuffles}
		total, err := kernel.SharedBytes(tile)
		if err != nil {
			return err
		}
		tile.shuffles = g.Lanes // and so no memory for exchanges
		own, err := kernel.SharedBytes(tile)
		if err != nil {
			return err
		}
		if total <= sharedBytes && (own <= 17<<10 || keys == burst) {
			g.Handover = tile.Handover
			break
		}
	}
	return nil
}
