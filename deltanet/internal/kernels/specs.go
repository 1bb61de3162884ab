// Package kernels shapes, checks and records the kernels of a gated delta net. Its callers have
// checked every argument.
package kernels

import (
	"cmp"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// MaxTaps is the longest filter whose past lies within one tile of the convolution.
const MaxTaps = convolveTile + 1

const convolveTile = 8

// A Shape is a deltanet.Config with its defaults filled in.
type Shape struct {
	KeyHeads, ValueHeads int
	KeyDim, ValueDim     int
	Tiled                bool
	Taps                 int
	Epsilon              float32
}

// Values returns the elements of all value heads.
func (s Shape) Values() int { return s.ValueHeads * s.ValueDim }

// Channels returns the elements of a token's queries, keys and values.
func (s Shape) Channels() int { return 2*s.KeyHeads*s.KeyDim + s.Values() }

// StateSize returns the floats of a slot, which is whole quads.
func (s Shape) StateSize() int { return s.matrices() + max(s.Taps-1, 0)*s.Channels() }

func (s Shape) matrices() int { return s.Values() * s.KeyDim }

type convolveSpec struct {
	Width int `glsl:"WIDTH"`
	Taps  int `glsl:"TAPS"`
	Tile  int `glsl:"TILE"`
}

func (convolveSpec) Module() kernel.Module { return kernel.Module{Name: "delta_convolve"} }

// teams are the constants of lanes.glsl.
type teams struct {
	Width int `glsl:"WIDTH"`
	Team  int `glsl:"TEAM"`
	Rows  int `glsl:"ROWS"`
	lanes int // 0 exchanges values through shared memory
}

func (t teams) count() int { return t.Width / t.Team }

type ruleSpec struct {
	teams
	KeyDim int `glsl:"KEY_DIM"`
}

func (s ruleSpec) Module() kernel.Module { return kernel.Module{Name: "delta_rule", Lanes: s.lanes} }

type gateSpec struct{ teams }

func (s gateSpec) Module() kernel.Module { return kernel.Module{Name: "delta_gate", Lanes: s.lanes} }

// A geometry is the shape of all the kernels on one device.
type geometry struct {
	convolve, convolveOne convolveSpec // the second is for stretches of one token
	step, chunk           ruleSpec
	gate                  gateSpec
}

// geometryFor uses no shuffles if portable is set.
func geometryFor(p *profile.Profile, s Shape, portable bool) geometry {
	lanes := p.Shuffles(p.Lanes)
	if portable {
		lanes = 0
	}
	rule := func(width, team, chunk int) ruleSpec {
		return ruleSpec{teams{Width: max(width, lanes), Team: team, Rows: 2 * chunk, lanes: lanes}, s.KeyDim}
	}
	g := geometry{convolve: convolveSpec{Width: 128, Taps: max(s.Taps, 2), Tile: convolveTile}}
	g.convolveOne = g.convolve
	g.convolveOne.Tile = 1
	if p.ForCPU() {
		// With a row to a lane, all lanes read the same element of a key, which is one load and not a gather.
		g.chunk = rule(min(max(kernel.CeilPow2(s.ValueDim), 8), 128), 1, 4)
		g.step = rule(g.chunk.Width, 1, 1)
		g.gate.teams = teams{Width: max(lanes, 8), Team: 1, Rows: 1, lanes: lanes}
		return g
	}

	widest := cmp.Or(lanes, 32)
	team := func(floatsEach int) int { return min(kernel.CeilPow2(kernel.CeilDiv(s.KeyDim, floatsEach)), widest) }
	// A step only waits for memory, so it has many lanes, and a team loads 128 bytes at a time. A
	// chunk has as few as the registers allow, since each repeats the substitution.
	g.step, g.chunk = rule(128, team(16), 1), rule(128, team(32), 8)
	if s.KeyDim > 128 || lanes == 0 || p.Registers <= 128 { // these would overrun 16 KiB of shared memory, or spill
		g.chunk = rule(64, team(32), 4)
	}
	g.gate.teams = teams{Width: 128, Team: widest, Rows: 1, lanes: lanes}
	return g
}

func (g geometry) specs() []kernel.Described {
	return []kernel.Described{g.convolve, g.convolveOne, g.step, g.chunk, g.gate}
}

// Kernels are the pipelines for one shape on one device. Goroutines may share them.
type Kernels struct {
	Shape
	geometry                                 geometry
	convolve, convolveOne, step, chunk, gate *engine.Pipeline
}

func compile(dev *engine.Device, s Shape, g geometry) (*Kernels, error) {
	k, errs := &Kernels{Shape: s, geometry: g}, make([]error, 5)
	k.convolve, errs[0] = kernel.Pipeline(dev, g.convolve)
	k.step, errs[1] = kernel.Pipeline(dev, g.step)
	k.chunk, errs[2] = kernel.Pipeline(dev, g.chunk)
	k.gate, errs[3] = kernel.Pipeline(dev, g.gate)
	k.convolveOne, errs[4] = kernel.Pipeline(dev, g.convolveOne)
	return k, cmp.Or(errs...)
}
