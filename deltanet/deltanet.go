// Package deltanet computes gated delta nets, the recurrent layers of models such as Qwen3.5.
// Where attention keeps every key, such a layer keeps a state of one size, so a token costs
// the same however many came before it.
//
// [New] makes a [Net] for a shape. For each step, [Net.Plan] notes the token counts of a batch of a
// paged cache, which holds the states, and [Net.Forward] records a layer. docs/deltanet.md has the formulas.
package deltanet

import (
	"cmp"
	"fmt"
	"math"

	"github.com/vkattn/vkattn/deltanet/internal/kernels"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
)

const (
	maxHeads = 512
	maxDim   = 256
)

// Config is the shape of a layer. It is plain data.
type Config struct {
	// KeyHeads counts the heads of queries, and of keys. ValueHeads is a multiple of it, up to 512, and the same by default.
	KeyHeads, ValueHeads int
	// KeyDim and ValueDim are the sizes of a head: multiples of 4, up to 256. ValueDim is KeyDim by default.
	KeyDim, ValueDim int
	// Tiled gives value head h the key head h % KeyHeads, as GGUF files do. Otherwise neighbours share one.
	Tiled bool
	// Taps is the length of the convolution, 2 to 9. With 0 there is none, and no SiLU after it.
	Taps int
	// Epsilon is that of the output's norm; 1e-6 by default.
	Epsilon float32
}

func (c Config) withDefaults() kernels.Shape {
	c.ValueHeads, c.ValueDim, c.Epsilon = cmp.Or(c.ValueHeads, c.KeyHeads), cmp.Or(c.ValueDim, c.KeyDim), cmp.Or(c.Epsilon, 1e-6)
	return kernels.Shape(c)
}

// StateSize returns the f32 values of one sequence's state in a layer: [ValueHeads, ValueDim, KeyDim],
// and then the queries, keys and values of its last Taps-1 tokens, the oldest first.
func (c Config) StateSize() int { return c.withDefaults().StateSize() }

func check(s kernels.Shape) error {
	err := cmp.Or(
		kvstore.CheckSize("KeyHeads", s.KeyHeads, maxHeads), kvstore.CheckSize("ValueHeads", s.ValueHeads, maxHeads),
		kvstore.CheckSize("KeyDim", s.KeyDim, maxDim), kvstore.CheckSize("ValueDim", s.ValueDim, maxDim))
	switch {
	case err != nil:
		return err
	case s.ValueHeads%s.KeyHeads != 0:
		return invalid("ValueHeads is %d, want a multiple of the %d KeyHeads", s.ValueHeads, s.KeyHeads)
	case s.KeyDim%4 != 0 || s.ValueDim%4 != 0:
		return invalid("KeyDim and ValueDim are %d and %d, want multiples of 4", s.KeyDim, s.ValueDim)
	case s.Taps != 0 && (s.Taps < 2 || s.Taps > kernels.MaxTaps):
		return invalid("Taps is %d, want 0, or 2 to %d", s.Taps, kernels.MaxTaps)
	case !(s.Epsilon > 0 && s.Epsilon <= math.MaxFloat32):
		return invalid("Epsilon is %v, want a finite number above 0", s.Epsilon)
	}
	return nil
}

// A Net records the layers of one shape. It holds no weights and needs no closing. Goroutines may share it.
type Net struct {
	dev     *engine.Device
	kernels *kernels.Kernels
	warning error
}

// New compiles the kernels for a shape. The first time that a device meets them, it checks them against a reference.
func New(dev *engine.Device, config Config) (*Net, error) {
	if dev == nil {
		return nil, invalid("the device is nil")
	}
	shape := config.withDefaults()
	if err := cmp.Or(dev.Err(), check(shape)); err != nil {
		return nil, err
	}
	k, warning, err := kernels.New(dev, shape)
	if err != nil {
		return nil, err
	}
	return &Net{dev: dev, kernels: k, warning: warning}, nil
}

// Warning returns nil, or says that a failed self-check has cost speed.
func (n *Net) Warning() error { return n.warning }

func (n *Net) usable() error {
	if n == nil || n.dev == nil {
		return invalid("no net: make one with deltanet.New")
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))
}
