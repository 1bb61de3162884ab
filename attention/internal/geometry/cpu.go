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

	// Costs count rows, as measured: prefill's cost a quarter more, and loading a
	// key costs as much as two, or a dozen without texels.
	load := 12
	if g.Texels {
		load = 2
	}
	g.cost = [Kernels]int{load + g.Decode.TileRows, load + g.Prefill.TileRows*5/4}
	return nil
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
