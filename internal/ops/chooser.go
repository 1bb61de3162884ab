package ops

import (
	"errors"
	"fmt"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/tuning"
)

// A Chooser holds the tiling of one model on one device, and lets no kernel run
// that has not passed its self-check there. Goroutines may share it.
type Chooser struct {
	dev *engine.Device
	// These ask the driver. Tests make them misbehave.
	compile func(spec) (*engine.Pipeline, error)
	spills  func(spec, *engine.Pipeline) bool

	mu      sync.Mutex
	tiling  Tiling
	settled [loads]bool // such a size stays even if it spills, as a winner of tuning does
	proven  map[spec]*engine.Pipeline
	warning error
}

// NewChooser starts from the winners of tuning, or else the device's profile.
// Only if half is set may prompts be multiplied in f16, or inputs be rounded to bytes.
func NewChooser(dev *engine.Device, half bool) (*Chooser, error) {
	t, err := defaultTiling(dev, half)
	if err != nil {
		return nil, err
	}
	c := newChooser(dev, t)
	c.warning = c.useWinners(half)
	return c, nil
}

func defaultTiling(dev *engine.Device, half bool) (t Tiling, err error) {
	t = tilingFor(kernel.Profile(dev))
	if half && t.matrices.Preferred {
		t = t.withMatrices()
	}
	if half {
		t = t.withDots(kernel.Profile(dev))
	}
	t.fastUnpack, err = kernel.FastUnpack(dev)
	return t, err
}

func newChooser(dev *engine.Device, t Tiling) *Chooser {
	return &Chooser{
		dev: dev, tiling: t, proven: map[spec]*engine.Pipeline{},
		compile: func(s spec) (*engine.Pipeline, error) { return s.pipeline(dev) },
		spills:  func(s spec, pipeline *engine.Pipeline) bool { return tuning.Spills(dev, s, pipeline) },
	}
}

// Warning returns what has cost speed so far, or nil.
func (c *Chooser) Warning() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.warning
}

// choose returns the fastest tiling whose kernel for o is right on the device, and that kernel.
func (c *Chooser) choose(o operation) (Tiling, *engine.Pipeline, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		if pipeline := c.proven[o.spec(c.tiling)]; pipeline != nil {
			return c.tiling, pipeline, nil
		}
		if err := c.prove(o); err != nil {
			return c.tiling, nil, err
		}
	}
}

// prove checks o's kernel. It either notes it as proven, or moves to another tiling.
func (c *Chooser) prove(o operation) error {
	s, safer := o.spec(c.tiling), c.saferFor(o)
	name, lastResort := s.Module().Name, o.spec(safer) == s
	err := c.check(o, lastResort)
	switch {
	case errors.Is(err, tuning.ErrFailed) && !lastResort:
		c.warn(fmt.Errorf("the model runs on slower kernels, because its %s kernel is not used: %w; please report the output of `vkattn check`", name, err))
		c.tiling = safer
		for load := range c.settled { // a smaller tile may be the one that failed
			c.settled[load] = true
		}
		return nil
	case errors.Is(err, tuning.ErrFailed):
		return fmt.Errorf("%w: even the portable %s kernel cannot be used: %w; please report the output of `vkattn check`", engine.ErrDriver, name, err)
	case errors.Is(err, engine.ErrOutOfMemory):
		c.warn(fmt.Errorf("the model's %s kernel runs without its self-check, which found no room: %w", name, err))
	case err != nil:
		return err
	}

	pipeline, err := c.compile(s)
	if err != nil {
		return err
	}
	if smaller, ok := c.smallerFor(o); ok && c.spills(s, pipeline) {
		c.tiling = smaller
	} else {
		c.proven[s] = pipeline
	}
	return nil
}

// check runs the self-check of o's kernel, unless the device's tuning file has the outcome.
func (c *Chooser) check(o operation, lastResort bool) error {
	s := o.spec(c.tiling)
	kernels := []kernel.Described{s}
	matrices, narrows := s.(matrixSpec)
	if narrows {
		kernels = append(kernels, matrices.narrow(kernel.Profile(c.dev)))
	}
	fingerprint, err := kernel.Fingerprint(kernels...)
	if err != nil {
		return err
	}
	return tuning.Check(c.dev, s.Module().Name+" "+fingerprint, lastResort, func() error {
		pipeline, err := c.compile(s)
		if err == nil && narrows {
			_, err = kernel.Pipeline(c.dev, matrices.narrow(kernel.Profile(c.dev)))
		}
		if err != nil {
			return tuning.CompileError(err)
		}
		return selfCheck(c.dev, o, c.tiling, pipeline)
	})
}

// saferFor returns the tiling without the most exotic feature that o uses.
func (c *Chooser) saferFor(o operation) Tiling {
	if without := c.tiling.with(OnMatrices, Size{}); o.spec(without) != o.spec(c.tiling) {
		return without
	}
	if s, ok := o.spec(c.tiling).(packsSpec); ok && s.dots {
		without := c.tiling
		without.dots = false
		return without
	}
	return portableTiling()
}

func (c *Chooser) smallerFor(o operation) (Tiling, bool) {
	p, ok := o.(product)
	if load := p.load(c.tiling); ok && !c.settled[load] {
		return c.tiling.smaller(load)
	}
	return c.tiling, false
}

func (c *Chooser) warn(warning error) { c.warning = errors.Join(c.warning, warning) }
