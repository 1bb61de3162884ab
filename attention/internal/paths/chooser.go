package paths

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/attention/internal/selfcheck"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/profile"
	"github.com/vkattn/vkattn/internal/tuning"
)

// A Chooser holds the path of one layer on one device. Goroutines may share it.
type Chooser struct {
	dev   *engine.Device
	heads geometry.Heads
	// exact forbids matrices.
	exact bool
	// given is set for the user's own options, which are taken as they are.
	given bool
	// mayShrink is unset where a smaller tile would undo tuning, or change a deterministic result.
	mayShrink bool
	current   atomic.Pointer[forward.Path]

	mu      sync.RWMutex
	proven  map[selfcheck.Chain]bool
	warning error
}

// New takes options as they are. Without any, it uses the winners of tuning, or else
// the profile. If exact is set, no path multiplies in f16.
func New(dev *engine.Device, f *forward.Formula, exact bool, options map[string]any) (*Chooser, error) {
	c := &Chooser{dev: dev, heads: f.Heads, exact: exact, given: len(options) > 0, proven: map[selfcheck.Chain]bool{}}
	if err := c.use(options); err != nil || c.given {
		return c, err
	}
	file, warning := tuning.Load(dev.Info())
	winner := file.Winners[tuning.Shape(f.Heads.Group(), f.Heads.KeyDim, f.Heads.ValueDim)]
	c.warn(warning)
	c.mayShrink = winner == nil && !f.Deterministic
	// Deterministic mode ignores tuning, so that tuning changes none of its bits.
	if winner == nil || f.Deterministic {
		return c, nil
	}
	if exact {
		delete(winner, "matrices")
	}
	if err := c.use(winner); err != nil {
		c.warn(tuning.Damaged(dev.Info(), err))
	}
	return c, nil
}

func (c *Chooser) use(options map[string]any) error {
	s, err := geometry.ParseSettings(options)
	if err != nil {
		return err
	}
	path, err := c.path(s)
	if err == nil {
		c.current.Store(path)
	}
	return err
}

func (c *Chooser) path(s geometry.Settings) (*forward.Path, error) {
	if !c.exact {
		path, err := forward.NewPath(c.dev, c.heads, s)
		if errors.Is(err, tuning.ErrFailed) {
			c.warn(fmt.Errorf("the fragments of cooperative matrices are not used: %w; please report the output of `vkattn check`", err))
			s.Fragments = geometry.No
			return forward.NewPath(c.dev, c.heads, s)
		}
		return path, err
	}
	if s.Matrices == geometry.Yes || s.HalfPrecision == geometry.Yes {
		return nil, fmt.Errorf(`%w: options "matrices" and "half_precision" multiply in f16, which Precision Full forbids`, engine.ErrInvalid)
	}
	without := s
	without.Matrices = geometry.No
	path, err := forward.NewPath(c.dev, c.heads, without)
	if err == nil {
		path.Settings = s
	}
	return path, err
}

// Current returns the path in use.
func (c *Chooser) Current() *forward.Path { return c.current.Load() }

// Describe returns the path in use, with options that select it again.
func (c *Chooser) Describe() Named {
	p := c.Current()
	return Named{nameOf(&p.Geometry), p.Settings.Pinned(&p.Geometry).Options()}
}

// Warning returns what has cost speed so far, or nil.
func (c *Chooser) Warning() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.warning
}

// Schedule schedules a call on the fastest path whose pipelines for it are right on the device.
func (c *Chooser) Schedule(s *forward.Stored) (forward.Scheduled, error) {
	for {
		path := c.Current()
		scheduled, err := forward.Schedule(s, path.Specialize(s))
		if err != nil || c.given {
			return scheduled, err
		}
		chain, found := c.unproven(&scheduled)
		if !found {
			return scheduled, nil
		}
		if err := c.prove(*s, chain); err != nil {
			return scheduled, err
		}
	}
}

// unproven returns a chain of the call that has not been checked. A cohort's splits
// come from both kernels, so either goes with any reduction. The chains with one
// come first, since they cover those without.
func (c *Chooser) unproven(s *forward.Scheduled) (selfcheck.Chain, bool) {
	var kernels [geometry.Kernels]bool
	var reductions [schedule.Wide + 1]bool
	launches := s.Launches()
	for i := range launches {
		kernels[launches[i].Kernel], reductions[launches[i].Reduction] = true, true
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, r := range [...]schedule.Reduction{schedule.Wide, schedule.Narrow, schedule.NoReduction} {
		for k := range geometry.Kernels {
			if !kernels[k] || !reductions[r] {
				continue
			}
			if chain := selfcheck.ChainOf(s, k, r); !c.proven[chain] {
				return chain, true
			}
		}
	}
	return selfcheck.Chain{}, false
}

// prove checks a chain. It either notes it as proven, or moves to another path.
func (c *Chooser) prove(s forward.Stored, chain selfcheck.Chain) error {
	path := chain.Kernels.Path
	safer, hasSafer := saferThan(&chain)
	err := selfcheck.Run(&s, chain, !hasSafer)
	switch {
	case errors.Is(err, tuning.ErrFailed) && hasSafer:
		c.warn(fmt.Errorf("%v on the path %q is not used: %w; please report the output of `vkattn check`", chain.Kernel, nameOf(&path.Geometry), err))
		return c.replace(path, safer)
	case errors.Is(err, tuning.ErrFailed):
		return fmt.Errorf("%w: even the portable %v kernel cannot be used: %w; please report the output of `vkattn check`", engine.ErrDriver, chain.Kernel, err)
	case errors.Is(err, engine.ErrOutOfMemory) || errors.Is(err, engine.ErrLimit):
		c.warn(fmt.Errorf("%v runs without its self-check, which found no room: %w", chain.Kernel, err))
	case err != nil:
		return err
	}
	if smaller, ok := smallerThan(&chain); ok && c.mayShrink && c.spills(&chain) {
		return c.replace(path, smaller)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.proven[chain] = true
	chain.Reduction = schedule.NoReduction
	c.proven[chain] = true
	return nil
}

func (c *Chooser) spills(chain *selfcheck.Chain) bool {
	pipeline, err := chain.Kernels.Pipeline(c.dev, chain.Kernel, schedule.NoReduction)
	return err == nil && tuning.Spills(c.dev, chain.Kernels.Describe(chain.Kernel, schedule.NoReduction), pipeline)
}

// replace leaves the path alone if another goroutine has moved on from old already.
func (c *Chooser) replace(old *forward.Path, s geometry.Settings) error {
	path, err := c.path(s)
	if err == nil {
		c.current.CompareAndSwap(old, path)
	}
	return err
}

func (c *Chooser) warn(warning error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.warning = errors.Join(c.warning, warning)
}

// saferThan returns settings without the most exotic feature that a chain uses.
func saferThan(chain *selfcheck.Chain) (s geometry.Settings, ok bool) {
	k := &chain.Kernels
	s = k.Path.Settings
	switch {
	case k.OnFragments(chain.Kernel):
		s.Fragments = geometry.No
	case k.OnMatrices(chain.Kernel):
		s.Matrices = geometry.No
	case k.Spec.Addresses:
		s.Addresses = geometry.No
	default:
		s = geometry.Portable()
		s.Addresses = k.Path.Settings.Addresses
	}
	return s, s != k.Path.Settings
}

// smallerThan returns settings under which a lane of the chain's kernel holds less.
// Matrices still beat the plain kernel if they spill at their smallest.
func smallerThan(chain *selfcheck.Chain) (s geometry.Settings, ok bool) {
	k := &chain.Kernels
	s = k.Path.Settings
	now, next := k.Geometry.Tiling(chain.Kernel, false), &s.Decode
	if chain.Kernel == geometry.Prefill {
		next = &s.Prefill
	}
	switch {
	case chain.Kernel == geometry.Prefill && k.Matrices:
		s.MatrixBurst = profile.MatrixSpan
	case k.OnMatrices(chain.Kernel):
		s.MatrixDecode = geometry.No
	case now.Rows > 1:
		next.Rows = (now.Rows + 1) / 2
	case now.Burst > 1:
		next.Burst = now.Burst / 2
	}
	return s, s != k.Path.Settings
}
