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
// glsl/attention/softmax.glsl explains the terms.
type tiling struct {
	Width int `glsl:"WIDTH"`
	Team  int `glsl:"TEAM"`
	Rows  int `glsl:"ROWS"`
	Step  int `glsl:"STEP"`
	Tiles int `glsl:"TILES"` // workgroups for each item and KV head

	tokens int // in an atom
	rows   int // in a workgroup
}

// A handover is how prefill's teams come by the keys: see glsl/attention/prefill.comp.
type handover struct {
	TileKeys int  `glsl:"TILE_KEYS"`
	Relay    bool `glsl:"RELAY"`
}

// A reduction is how glsl/attention/reduce.comp spreads a row's splits over a workgroup.
type reduction struct {
	Width int `glsl:"WIDTH"`
	Team  int `glsl:"TEAM"`
	Step  int `glsl:"STEP"`
}

// mostSplits returns the splits that a workgroup loads in four turns.
func (r reduction) mostSplits() int { return 4 * r.Width / r.Team * r.Step }

// A geometry is the shape of the kernels for one config on one device.
type geometry struct {
	onCPU           bool
	texels          bool // stores that have texels are read through them
	width           int  // of a subgroup, or of what stands in for one
	lanes           int  // width, or 0 to exchange through shared memory
	decode, prefill tiling
	rowTeams        int // of decode's teams, how many share out the rows
	pairedTeam      int // decode's team if it can load FP8 two octets at once, or 0
	handover        handover
	matrix          tiling // prefill on cooperative matrices, if it has rows
	matrixTile      kernel.MatrixTile
	// On a GPU, many splits go to wideReduce, which exchanges through shared memory.
	reduce, wideReduce reduction

	// What a workgroup of each kernel costs for a key, in one unit.
	decodeCost, prefillCost int
	// The workgroups that fill the device, and the fewest keys worth a split.
	decodeGroups, prefillGroups, leastSplit int
	// CPU drivers deal workgroups to this many threads, in contiguous runs.
	threads int
}

const (
	widestCPU = 16  // the most lanes that the CPU geometries are meant for
	widest    = 128 // the most invocations that every device allows a workgroup
)

func newGeometry(info engine.Info, c *Config, s settings) (geometry, error) {
	g := geometry{lanes: kernel.SubgroupSize(info, s.lanes), threads: 1}
	if g.width = cmp.Or(s.lanes, g.lanes, 32); s.shuffles == no || g.lanes != g.width {
		g.lanes = 0
	}
	if s.shuffles == yes && g.lanes == 0 {
		return g, fmt.Errorf("%w: the device has no shuffles over %d lanes", engine.ErrUnsupported, g.width)
	}
	octets := kernel.CeilDiv(max(c.HeadDim, c.ValueDim), kvstore.Octet)
	g.onCPU = info.Kind == engine.CPU && g.width <= widestCPU
	g.texels = info.Features.Texels && s.texels.or(g.onCPU)
	fit := g.registers(info)
	if g.onCPU {
		g.forCPU(octets, c.group(), fit)
	} else {
		g.forGPU(octets, c.group(), fit)
	}
	g.decode.override(s.decode)
	g.prefill.override(s.prefill)
	if err := cmp.Or(g.decode.check(g.width), g.prefill.check(g.width)); err != nil {
		return g, err
	}

	if !g.onCPU {
		g.widenDecode(c.group())
	}
	g.rowTeams = min(kernel.CeilPow2(kernel.CeilDiv(c.group(), g.decode.Rows)), g.decode.Width/g.decode.Team)
	g.decode.rows, g.prefill.rows = g.rowTeams*g.decode.Rows, g.prefill.Width/g.prefill.Team*g.prefill.Rows
	g.pairedTeam = g.teamForPairs(c, fit)
	if g.onCPU {
		g.handover.Relay = g.lanes > 0
	} else {
		g.handover.TileKeys = g.tileKeys(info.Limits.SharedBytes, c)
	}
	g.fill(info)
	g.price()
	g.decodeGroups, g.prefillGroups = cmp.Or(s.decodeGroups, g.decodeGroups), cmp.Or(s.prefillGroups, g.prefillGroups)
	err := g.chooseMatrices(info, c, s)
	g.sizeAtoms(c.group())
	return g, err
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

// registers say what fits a lane, in octets of all its rows together.
type registers struct{ decodeOctets, prefillOctets, prefillStep int }

func (g *geometry) registers(info engine.Info) registers {
	switch {
	case g.onCPU: // all is spilled anyway, but the time to compile grows with the octets
		return registers{16, 32, 4}
	case g.width == 64: // AMD's GCN keeps four subgroups in flight only up to 64 registers, and two up to 128
		return registers{1, 4, 2}
	case info.VendorID == kernel.AMD, info.VendorID == kernel.Intel: // 128 on Intel, and on RDNA 3 with Mesa 22.3
		return registers{2, 4, 2}
	default:
		return registers{4, 8, 4}
	}
}

// forGPU sizes a lane's queries and sums to its registers. Decode needs no barrier.
func (g *geometry) forGPU(octets, group int, fit registers) {
	team := min(kernel.CeilPow2(octets), g.width)
	laneOctets := kernel.CeilDiv(octets, team)
	g.decode = tiling{Width: g.width, Team: team, Rows: kernel.EvenShare(group, max(fit.decodeOctets/laneOctets, 1)), Step: 4}
	g.reduce = reduction{g.width, team, max(4/kernel.CeilPow2(laneOctets), 1)}
	g.wideReduce = reduction{widest, min(kernel.CeilPow2(octets), widest), 8}
	if laneOctets > max(fit.decodeOctets, 2) {
		g.decode.Step = 2
	}

	team = min(kernel.CeilPow2(kernel.CeilDiv(octets, 2)), g.width)
	rows := min(max(team/2, 1), max(fit.prefillOctets/kernel.CeilDiv(octets, team), 1), 4)
	g.prefill = tiling{Width: widest, Team: team, Rows: rows, Step: fit.prefillStep}
}

// widenDecode adds subgroups where one has too few teams for the rows. On one
// compute unit they find each other's keys in its nearest cache.
func (g *geometry) widenDecode(group int) {
	if g.lanes > 0 {
		teams := kernel.CeilPow2(kernel.CeilDiv(group, g.decode.Rows))
		g.decode.Width = min(max(teams*g.decode.Team, g.width), widest)
	}
}

// teamForPairs returns a team whose lanes hold whole pairs of octets, halving
// decode's if the registers allow, or else 0.
func (g *geometry) teamForPairs(c *Config, fit registers) int {
	const pair = 2 * kvstore.Octet
	even := func(dim, team int) bool { return dim%pair == 0 && kernel.CeilDiv(dim, team*kvstore.Octet)%2 == 0 }
	team, half := g.decode.Team, max(g.decode.Team/2, 1)
	switch octets := kernel.CeilDiv(max(c.HeadDim, c.ValueDim), half*kvstore.Octet); {
	case even(c.HeadDim, team) && even(c.ValueDim, team):
		return team
	case even(c.HeadDim, half) && even(c.ValueDim, half) && g.decode.Width == g.width && g.decode.Rows*octets <= fit.decodeOctets:
		return half
	default:
		return 0
	}
}

// forCPU makes a workgroup one SIMD vector, and gives it many rows, since loads are dear.
func (g *geometry) forCPU(octets, group int, fit registers) {
	const tileRows = 16
	lanes := g.width
	team := min(kernel.CeilPow2(octets), lanes)
	laneOctets := kernel.CeilDiv(octets, team)
	g.decode = tiling{Width: lanes, Team: team, Rows: kernel.EvenShare(group, min(max(fit.decodeOctets/laneOctets, 1), 8)), Step: 4}
	g.reduce = reduction{lanes, team, 1}
	if team >= 8 && g.decode.Rows*laneOctets <= 4 {
		g.decode.Step = 8 // every lane then has a key of its own to weigh
	}

	team = min(kernel.CeilPow2(max(kernel.CeilDiv(octets, 8), min(kernel.CeilDiv(octets, 4), 2))), lanes)
	laneOctets = kernel.CeilDiv(octets, team)
	g.prefill = tiling{Width: lanes, Team: team, Rows: min(max(tileRows*team/lanes, 2), max(fit.prefillOctets/laneOctets, 1)), Step: fit.prefillStep}
	if g.prefill.Rows*laneOctets > fit.prefillOctets/2 {
		g.prefill.Step = 2
	}
}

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
	subgroups := 16 * units * max(32/g.width, 1)
	g.decodeGroups, g.prefillGroups, g.leastSplit = subgroups/g.decodeSubgroups(), 2*units, 64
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

func (g *geometry) decodeSubgroups() int { return g.decode.Width / g.width }

// price counts subgroups on a GPU. On a CPU driver it counts rows, as measured:
// prefill's cost a quarter more, and loading a key costs a few, or a dozen without texels.
func (g *geometry) price() {
	if !g.onCPU {
		g.decodeCost, g.prefillCost = g.decodeSubgroups(), widest/min(g.width, 32)
		return
	}
	load := 12
	if g.texels {
		load = 2
	}
	g.decodeCost, g.prefillCost = load+g.decode.rows, load+g.prefill.rows*5/4
}

// prefersPrefill reports whether that many queries of one sequence go to prefill.
func (g *geometry) prefersPrefill(queries, group int) bool {
	return queries*g.decode.Tiles*g.decodeCost > g.prefillCost*g.prefill.groups(queries, group)
}
