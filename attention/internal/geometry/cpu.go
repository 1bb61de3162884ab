package geometry

import (
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// A CPU driver keeps a lane's rows in memory anyway, but the time to compile
// grows with their octets.
const cpuDecodeOctets, cpuPrefillOctets = 16, 32

// shapeForCPU makes a workgroup one SIMD vector, and gives it many rows, since loads are dear.
func (g *Geometry) shapeForCPU(p *profile.Profile, s Settings) error {
	g.Decode, g.Prefill = g.cpuDecode(), g.cpuPrefill()
	g.Reduce = Reduction{Width: g.Lanes, Team: g.Decode.Team, Burst: 1}
	if err := g.override(s); err != nil {
		return err
	}
	g.countRows()
	g.PairedTeam = g.teamForPairs(cpuDecodeOctets)
	g.Handover.Relay = g.Shuffles > 0
	g.Texels = s.Texels.Or(p.Texels)
	g.priceForCPU()
	return nil
}

// priceForCPU counts in rows, as measured: prefill's cost a quarter more, and loading a
// key costs as much as two, or a dozen without texels.
func (g *Geometry) priceForCPU() {
	load := 12
	if g.Texels {
		load = 2
	}
	g.cost = [Kernels]int{load + g.Decode.TileRows, load + g.Prefill.TileRows*5/4}
}

// LongPrompt is the fewest queries of a sequence that are worth [Geometry.ForLongPrompts].
const LongPrompt = 128

// ForLongPrompts returns g with more rows to share each of prefill's loads, or nil. Only
// a CPU driver's own tiling has such a form, at the usual head sizes. Short steps would not fill it.
func (g *Geometry) ForLongPrompts() *Geometry {
	tileRows := map[int]int{64: 24, 128: 32}[max(g.Heads.KeyDim, g.Heads.ValueDim)]
	own, now := g.cpuPrefill(), g.Prefill
	if tileRows == 0 || g.Fill.CPUThreads == 0 || g.Lanes != 8 || g.HasMatrices() || now.Team != own.Team || now.Rows != own.Rows || now.Burst != own.Burst {
		return nil
	}
	long := *g
	long.Prefill.Rows = tileRows * now.Team / g.Lanes
	long.countRows()
	long.priceForCPU()
	long.sizeAtoms()
	return &long
}

func (g *Geometry) cpuDecode() Tiling {
	team := min(kernel.CeilPow2(g.Heads.octets()), g.Lanes)
	laneOctets := kernel.CeilDiv(g.Heads.octets(), team)
	mostRows := min(max(cpuDecodeOctets/laneOctets, 1), 8)
	t := Tiling{Width: g.Lanes, Team: team, Rows: kernel.EvenShare(g.Heads.Group(), mostRows), Burst: 4}
	if team >= 8 && t.Rows*laneOctets <= 4 {
		t.Burst = 8 // every lane then has a key of its own to weigh
	}
	return t
}

func (g *Geometry) cpuPrefill() Tiling {
	const tileRows = 16
	octets := g.Heads.octets()
	team := max(kernel.CeilDiv(octets, 8), min(kernel.CeilDiv(octets, 4), 2))
	team = min(kernel.CeilPow2(team), g.Lanes)
	laneOctets := kernel.CeilDiv(octets, team)
	mostRows := max(cpuPrefillOctets/laneOctets, 1)
	t := Tiling{Width: g.Lanes, Team: team, Rows: min(max(tileRows*team/g.Lanes, 2), mostRows), Burst: 4}
	if t.Rows*laneOctets > cpuPrefillOctets/2 {
		t.Burst = 2
	}
	return t
}
