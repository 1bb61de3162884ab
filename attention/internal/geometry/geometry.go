// Package geometry shapes the attention kernels for a layer and a device profile:
// how many lanes, rows and keys a workgroup takes. It needs no device.
// docs/architecture.md explains the terms.
package geometry

import (
	"cmp"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/profile"
)

// Heads are the sizes of a layer that shape its kernels.
type Heads struct{ Query, KV, KeyDim, ValueDim int }

// Group returns how many query heads share a KV head.
func (h Heads) Group() int { return h.Query / h.KV }

// octets returns the length of the longer of a key and a value.
func (h Heads) octets() int { return kernel.CeilDiv(max(h.KeyDim, h.ValueDim), kvstore.Octet) }

// A Kernel is one of the two ways to attend.
type Kernel uint8

// The kernels, and their number.
const (
	Decode Kernel = iota
	Prefill
	Kernels
)

func (k Kernel) String() string { return [...]string{"decode", "prefill"}[k] }

// A Tiling is how a kernel spreads rows, dimensions and keys over a workgroup.
type Tiling struct {
	Width int `glsl:"WIDTH"` // lanes of a workgroup
	Team  int `glsl:"TEAM"`  // lanes that share a row
	Rows  int `glsl:"ROWS"`  // of a team
	Burst int `glsl:"BURST"` // keys that a team takes at a time
	Tiles int `glsl:"TILES"` // workgroups for each item and KV head

	TileRows int // rows of a workgroup
}

// TilesFor returns how many of an item's tiles have work, when its atom has that many rows for each KV head.
func (t *Tiling) TilesFor(rows int) int { return kernel.CeilDiv(rows, t.TileRows) }

// A Handover is how prefill's teams come by the keys: see glsl/attention/prefill.comp.
type Handover struct {
	TileKeys int  `glsl:"TILE_KEYS"`
	Relay    bool `glsl:"RELAY"`
}

// A Reduction is how glsl/attention/reduce.comp spreads a row's splits over a workgroup.
type Reduction struct {
	Width int `glsl:"WIDTH"`
	Team  int `glsl:"TEAM"`
	Burst int `glsl:"BURST"` // splits that a team takes at a time
}

// MostSplits returns how many splits a workgroup merges in four passes of its
// loop. Each pass waits for memory, so more are worth a wider workgroup.
func (r Reduction) MostSplits() int { return 4 * r.Width / r.Team * r.Burst }

// A Geometry is the shape of the kernels for one layer on one device.
type Geometry struct {
	Heads Heads
	// Lanes is the size of a subgroup, or of what stands in for one.
	Lanes int
	// Shuffles is the subgroup size to require, or 0 to exchange through shared memory.
	Shuffles int
	// Texels means that stores that have texels are read through them.
	Texels bool

	Decode     Tiling
	RowTeams   int // of decode's teams, how many share out the rows
	Crews      int // parts of decode's workgroup that merge through shared memory
	PairedTeam int // decode's team if it can load bytes two octets at once, or 0

	Prefill    Tiling
	Handover   Handover
	AtomTokens int // the most in one of prefill's atoms

	// Matrix is prefill on Matrices. Both are zero where it is not used.
	Matrix   Tiling
	Matrices profile.Matrices

	// DecodesOnMatrices is set by [Geometry.WithMatrixDecode].
	DecodesOnMatrices bool

	// WideReduce, which only GPUs have, takes rows of many splits. It exchanges through shared memory.
	Reduce, WideReduce Reduction

	Fill Fill
	// cost is what a workgroup of each kernel spends on a key, in one unit.
	cost [Kernels]int
}

// Fill says how much parallel work a device wants.
type Fill struct {
	// Groups is how many workgroups of each kernel fill it.
	Groups [Kernels]int
	// LeastSplit is the fewest keys that are worth a split.
	LeastSplit int
	// CPUThreads is profile.Profile.CPUThreads.
	CPUThreads int
}

const (
	widestCPU = 16  // the most lanes that the CPU geometries are meant for
	widest    = 128 // the most invocations that every device allows a workgroup
)

// New returns the geometry that the settings select, with the profile's choices for the rest.
func New(p *profile.Profile, h Heads, s Settings) (Geometry, error) {
	if err := s.checkDevice(p); err != nil {
		return Geometry{}, err
	}
	g := Geometry{Heads: h, Crews: 1, Lanes: cmp.Or(s.Lanes, p.Lanes, 32)}
	if s.Shuffles != No {
		g.Shuffles = p.Shuffles(g.Lanes)
	}
	if s.Shuffles == Yes && g.Shuffles == 0 {
		return g, fmt.Errorf("%w: the device has no shuffles over %d lanes", engine.ErrUnsupported, g.Lanes)
	}

	shape := g.shapeForGPU
	if p.ForCPU() && g.Lanes <= widestCPU {
		shape = g.shapeForCPU
	}
	if err := shape(p, s); err != nil {
		return g, err
	}
	g.fill(p, s)
	if err := g.chooseMatrices(p, s); err != nil {
		return g, err
	}
	g.sizeAtoms()
	return g, nil
}

// hasSubgroups reports whether the shapes are those of a device with shuffles, even if
// one that acts as a card must run them through shared memory.
func (g *Geometry) hasSubgroups(p *profile.Profile, s Settings) bool {
	return g.Shuffles > 0 || s.Shuffles != No && p.Subgroups.Has(g.Lanes)
}

// override applies the settings to both tilings, and checks the result.
func (g *Geometry) override(s Settings) error {
	g.Decode.override(s.Decode)
	g.Prefill.override(s.Prefill)
	return cmp.Or(g.Decode.check(g.Lanes), g.Prefill.check(g.Lanes))
}

func (t *Tiling) override(o Tiling) {
	t.Team, t.Rows, t.Burst = cmp.Or(o.Team, t.Team), cmp.Or(o.Rows, t.Rows), cmp.Or(o.Burst, t.Burst)
}

func (t *Tiling) check(lanes int) error {
	for _, n := range []int{t.Width, t.Team, t.Burst} {
		if n != kernel.CeilPow2(n) {
			return invalid("lanes, teams and steps are powers of two, and %d is not", n)
		}
	}
	if lanes > widest || t.Team > lanes || t.Burst > 16 || t.Rows > 32 {
		return invalid("%d lanes with teams of %d, steps of %d and %d rows; want at most 128 lanes, teams within them, steps of 16 and 32 rows",
			lanes, t.Team, t.Burst, t.Rows)
	}
	return nil
}

// countRows derives the rows of a workgroup from those of its teams.
func (g *Geometry) countRows() {
	g.RowTeams = min(g.teamsForGroup(), g.Decode.Width/g.Decode.Team)
	g.Decode.TileRows = g.RowTeams * g.Decode.Rows
	g.Prefill.TileRows = g.Prefill.Width / g.Prefill.Team * g.Prefill.Rows
}

// teamsForGroup returns how many of decode's teams hold all the rows of a KV head.
func (g *Geometry) teamsForGroup() int {
	return kernel.CeilPow2(kernel.CeilDiv(g.Heads.Group(), g.Decode.Rows))
}

// teamForPairs returns a team whose lanes hold whole pairs of octets, or 0. It
// halves decode's team if a lane may then hold mostOctets of all its rows.
func (g *Geometry) teamForPairs(mostOctets int) int {
	const pair = 2 * kvstore.Octet
	holdsPairs := func(team int) bool {
		even := func(dim int) bool { return dim%pair == 0 && kernel.CeilDiv(dim, team*kvstore.Octet)%2 == 0 }
		return even(g.Heads.KeyDim) && even(g.Heads.ValueDim)
	}
	team, half := g.Decode.Team, max(g.Decode.Team/2, 1)
	switch {
	case holdsPairs(team):
		return team
	case holdsPairs(half) && g.Decode.Width == g.Lanes && g.Decode.Rows*kernel.CeilDiv(g.Heads.octets(), half) <= mostOctets:
		return half
	default:
		return 0
	}
}

func (g *Geometry) fill(p *profile.Profile, s Settings) {
	if p.ForCPU() {
		g.Fill = Fill{Groups: [Kernels]int{2 * p.CPUThreads, 2 * p.CPUThreads}, LeastSplit: 256, CPUThreads: p.CPUThreads}
	} else {
		// Sixteen subgroups of 32 lanes hide a compute unit's wait for memory.
		subgroups := 16 * p.ComputeUnits * max(32/g.Lanes, 1)
		g.Fill = Fill{Groups: [Kernels]int{subgroups / g.Subgroups(&g.Decode), 2 * p.ComputeUnits}, LeastSplit: 64}
	}
	for k, groups := range s.Groups {
		g.Fill.Groups[k] = cmp.Or(groups, g.Fill.Groups[k])
	}
}

// sizeAtoms makes a prefill atom the fewest tokens that fill whole tiles.
func (g *Geometry) sizeAtoms() {
	group := g.Heads.Group()
	rows := group
	for rows%g.Prefill.TileRows != 0 || g.HasMatrices() && rows%g.Matrix.TileRows != 0 {
		rows += group
	}
	g.AtomTokens = rows / group
	g.Decode.Tiles, g.Prefill.Tiles = g.Decode.TilesFor(group), g.Prefill.TilesFor(rows)
	if g.HasMatrices() {
		g.Matrix.Tiles = g.Matrix.TilesFor(rows)
	}
}

// Subgroups returns how many subgroups a workgroup of the tiling has.
func (g *Geometry) Subgroups(t *Tiling) int { return t.Width / g.Lanes }

// Tiling returns that of a kernel. Prefill has another on matrices.
func (g *Geometry) Tiling(k Kernel, matrices bool) *Tiling {
	switch {
	case k == Decode:
		return &g.Decode
	case matrices:
		return &g.Matrix
	default:
		return &g.Prefill
	}
}

// KernelFor returns the cheaper kernel for that many queries over the same keys.
func (g *Geometry) KernelFor(queries int) Kernel {
	if queries*g.Decode.Tiles*g.cost[Decode] > g.Prefill.TilesFor(queries*g.Heads.Group())*g.cost[Prefill] {
		return Prefill
	}
	return Decode
}

// AtomSize returns the most tokens in an atom of a sequence with that many queries.
func (g *Geometry) AtomSize(queries int) int {
	if g.KernelFor(queries) == Prefill {
		return g.AtomTokens
	}
	return 1
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))
}
