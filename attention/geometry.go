package attention

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// A tiling is how a kernel spreads rows, dimensions and keys over a workgroup.
// glsl/softmax.glsl explains the terms.
type tiling struct {
	Width int `glsl:"WIDTH"`
	Team  int `glsl:"TEAM"`
	Rows  int `glsl:"ROWS"`
	Step  int `glsl:"STEP"`
	Tiles int `glsl:"TILES"` // workgroups for each item and KV head

	tokens int // in an atom
	rows   int // in a workgroup
}

// A handover is how prefill's teams come by the keys: see glsl/prefill.comp.
type handover struct {
	TileKeys int  `glsl:"TILE_KEYS"`
	Relay    bool `glsl:"RELAY"`
}

// A geometry is the shape of the kernels for one config on one device.
type geometry struct {
	lanes           int // the subgroup size, or 0 to exchange through shared memory
	decode, prefill tiling
	rowTeams        int // of decode's teams, how many share out the rows
	handover        handover
	matrix          tiling // prefill on cooperative matrices, if it has rows
	matrixTile      kernel.MatrixTile
	reduceWidth     int
	reduceTeam      int

	// A workgroup of prefill costs about as much as this many of decode.
	prefillCost int
	// The workgroups that fill the device, and the fewest keys worth a split.
	decodeGroups, prefillGroups, leastSplit int
	// CPU drivers deal workgroups to this many threads, in contiguous runs.
	threads int
}

const (
	vendorAMD = 0x1002

	widestCPU = 16  // the most lanes that the CPU geometries are meant for
	widest    = 128 // the most invocations that every device allows a workgroup
)

func newGeometry(info engine.Info, c *Config, s settings) (geometry, error) {
	g := geometry{lanes: kernel.SubgroupSize(info.Features, s.lanes), threads: 1}
	if s.matrices && c.Precision == Full {
		return g, invalid(`option "matrices" multiplies in f16, which Precision Full forbids`)
	}
	width := cmp.Or(s.lanes, g.lanes, 32)
	if s.sharedMemory || g.lanes != width {
		g.lanes = 0
	}
	octets := kernel.CeilDiv(max(c.HeadDim, c.ValueDim), kvstore.Octet)
	if info.Kind == engine.CPU && width <= widestCPU {
		g.forCPU(width, octets, c.group())
	} else {
		g.forGPU(width, octets, c.group(), info.VendorID == vendorAMD)
	}
	g.reduceWidth, g.reduceTeam = width, min(kernel.CeilPow2(octets), width)
	g.fill(info)

	g.decodeGroups, g.prefillGroups = cmp.Or(s.decodeGroups, g.decodeGroups), cmp.Or(s.prefillGroups, g.prefillGroups)
	g.decode.override(s.decode)
	g.prefill.override(s.prefill)
	if err := cmp.Or(g.decode.check(width), g.prefill.check(width)); err != nil {
		return g, err
	}
	g.rowTeams = min(kernel.CeilPow2(kernel.CeilDiv(c.group(), g.decode.Rows)), width/g.decode.Team)
	g.decode.rows, g.prefill.rows = g.rowTeams*g.decode.Rows, g.prefill.Width/g.prefill.Team*g.prefill.Rows
	g.handover.Relay = g.handover.Relay && g.lanes == g.prefill.Width && !s.noRelay
	if g.handover.TileKeys > 0 {
		g.handover.TileKeys = g.tileKeys(info.Limits.SharedBytes, c)
	}

	// CPU drivers emulate matrices, more slowly than the plain kernel runs.
	if s.matrices || info.Kind != engine.CPU && !s.noMatrices && c.Precision != Full {
		g.addMatrices(info, c)
	}
	if s.matrices && !g.hasMatrices() {
		return g, fmt.Errorf("%w: the device has no cooperative matrices for a head size of %d", engine.ErrUnsupported, c.HeadDim)
	}
	g.sizeAtoms(c.group())
	return g, nil
}

// sizeAtoms makes a prefill atom the fewest tokens that fill whole tiles.
func (g *geometry) sizeAtoms(group int) {
	tokens := 1
	for tokens*group%g.prefill.rows != 0 || g.hasMatrices() && tokens*group%g.matrix.rows != 0 {
		tokens++
	}
	g.decode.tokens, g.prefill.tokens, g.matrix.tokens = 1, tokens, tokens
	for _, t := range []*tiling{&g.decode, &g.prefill, &g.matrix} {
		if t.rows > 0 {
			t.Tiles = t.groups(t.tokens, group)
		}
	}
}

// forGPU sizes a lane's queries and sums to its registers. Decode is one
// subgroup wide, and needs no barrier.
func (g *geometry) forGPU(lanes, octets, group int, amd bool) {
	// The octets are those of all of a lane's rows together.
	decodeOctets, prefillOctets, prefillStep := 4, 8, 4
	switch {
	case lanes == 64: // AMD's GCN keeps four subgroups in flight only up to 64 registers
		decodeOctets, prefillOctets = 1, 4
	case amd: // Mesa 22.3 spills past 128 registers on RDNA 3
		decodeOctets, prefillOctets, prefillStep = 2, 4, 2
	}
	team := min(kernel.CeilPow2(octets), lanes)
	mostRows := max(decodeOctets/kernel.CeilDiv(octets, team), 1)
	g.decode = tiling{Width: lanes, Team: team, Rows: evenShare(group, mostRows), Step: 4}

	team = min(kernel.CeilPow2(kernel.CeilDiv(octets, 2)), lanes)
	g.prefill = tiling{Width: widest, Team: team, Rows: min(max(team/2, 1), max(prefillOctets/kernel.CeilDiv(octets, team), 1), 4), Step: prefillStep}
	g.handover.TileKeys = 1
	g.prefillCost = 4
}

// forCPU makes a workgroup one SIMD vector. Registers matter little here, but
// loads are dear, and so is compiling: its time grows with rows times octets.
func (g *geometry) forCPU(lanes, octets, group int) {
	const decodeOctets, prefillOctets, tileRows = 16, 32, 16
	team := min(kernel.CeilPow2(octets), lanes)
	laneOctets := kernel.CeilDiv(octets, team)
	g.decode = tiling{Width: lanes, Team: team, Rows: evenShare(group, min(max(decodeOctets/laneOctets, 1), 8)), Step: 4}
	if team >= 8 && g.decode.Rows*laneOctets <= 4 {
		g.decode.Step = 8 // every lane then has a key of its own to weigh
	}

	team = min(kernel.CeilPow2(max(kernel.CeilDiv(octets, 8), min(kernel.CeilDiv(octets, 4), 2))), lanes)
	laneOctets = kernel.CeilDiv(octets, team)
	g.prefill = tiling{Width: lanes, Team: team, Rows: min(max(tileRows*team/lanes, 2), max(prefillOctets/laneOctets, 1)), Step: 4}
	if g.prefill.Rows*laneOctets > prefillOctets/2 {
		g.prefill.Step = 2
	}
	g.handover.Relay = true
	g.prefillCost = 2
}

// evenShare cuts total into the fewest equal parts of at most limit.
func evenShare(total, limit int) int { return kernel.CeilDiv(total, kernel.CeilDiv(total, limit)) }

// fill sets how much parallel work the device wants.
func (g *geometry) fill(info engine.Info) {
	if info.Kind == engine.CPU {
		g.threads = runtime.NumCPU()
		g.decodeGroups, g.prefillGroups, g.leastSplit = 2*g.threads, 2*g.threads, 256
		return
	}
	units := info.ComputeUnits
	if units == 0 {
		if units = 16; info.Kind == engine.Discrete {
			units = 64
		}
	}
	g.decodeGroups, g.prefillGroups, g.leastSplit = 16*units, 2*units, 64
}

// tileKeys returns how many keys fit the shared tile. It takes no more than 16
// KiB, so that several workgroups fit a compute unit.
func (g *geometry) tileKeys(sharedBytes int, c *Config) int {
	if g.lanes == 0 {
		sharedBytes -= 2 * 4 * g.prefill.Rows * g.prefill.Width
	}
	keyBytes := 4 * (kernel.RoundUp(c.HeadDim, kvstore.Octet) + kernel.RoundUp(c.ValueDim, kvstore.Octet))
	steps := min(sharedBytes, max(16<<10, g.prefill.Step*keyBytes)) / keyBytes / g.prefill.Step
	return min(steps*g.prefill.Step, 32)
}

func (t *tiling) override(o tiling) {
	t.Team, t.Rows, t.Step = cmp.Or(o.Team, t.Team), cmp.Or(o.Rows, t.Rows), cmp.Or(o.Step, t.Step)
}

// groups returns the workgroups that have work, for an atom and a KV head.
func (t *tiling) groups(tokens, group int) int { return kernel.CeilDiv(tokens*group, t.rows) }

func (t *tiling) check(lanes int) error {
	for _, n := range []int{t.Width, t.Team, t.Step} {
		if n != kernel.CeilPow2(n) {
			return invalid("lanes, teams and steps are powers of two, and %d is not", n)
		}
	}
	if lanes > widest || t.Team > lanes || t.Step > 16 || t.Rows > 32 {
		return invalid("%d lanes with teams of %d, steps of %d and %d rows; want at most 128 lanes, teams within them, steps of 16 and 32 rows",
			lanes, t.Team, t.Step, t.Rows)
	}
	return nil
}

// prefersPrefill reports whether that many queries of one sequence go to prefill.
func (g *geometry) prefersPrefill(queries, group int) bool {
	return queries*g.decode.Tiles > g.prefillCost*g.prefill.groups(queries, group)
}
