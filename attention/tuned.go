package attention

import (
	"errors"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/tuning"
)

// preferredBlockSize is a multiple of every step, and makes table look-ups rare.
const preferredBlockSize = 64

type tunedFactory struct{}

func (tunedFactory) Name() string          { return Tuned }
func (tunedFactory) Supports(Config) error { return nil }

// New takes options as they are. Without any, it uses the winners of tuning or
// else the defaults, less the paths that fail their self-check.
func (f tunedFactory) New(dev *engine.Device, config Config, options Options) (Implementation, error) {
	return newTuned(f, dev, dev.Info(), config, options)
}

func newTuned(factory Factory, dev *engine.Device, info engine.Info, config Config, options Options) (*tuned, error) {
	t := &tuned{factory: factory, dev: dev, info: info, config: config, buckets: config.Relative.buckets()}
	err := t.configure(options)
	if err == nil && len(options) == 0 {
		err = t.adapt()
	}
	if err == nil && t.settings.fastUnpack != no {
		t.fastUnpack, err = kernel.FastUnpack(dev)
	}
	return t, err
}

// tuned is attention by the decode, prefill and reduce kernels.
type tuned struct {
	factory    Factory // makes the self-checks
	dev        *engine.Device
	info       engine.Info // what the kernels are fitted to
	config     Config
	settings   settings
	geometry   geometry
	buckets    []int32
	fastUnpack bool
	warning    error
}

func (t *tuned) configure(options Options) error {
	s, err := parseSettings(options)
	if err != nil {
		return err
	}
	if s.addresses == yes && !t.info.Features.Addresses {
		return fmt.Errorf("%w: the device has no buffer addresses", engine.ErrUnsupported)
	}
	if s.texels == yes && !t.info.Features.Texels {
		return fmt.Errorf("%w: the device offers no texels", engine.ErrUnsupported)
	}
	g, err := newGeometry(t.info, &t.config, s)
	if err == nil {
		t.settings, t.geometry = s, g
	}
	return err
}

// adapt applies what is known of the device. Deterministic mode ignores tuning,
// so that tuning changes none of its bits.
func (t *tuned) adapt() error {
	c, info := &t.config, t.dev.Info()
	file, warning := tuning.Load(info)
	if winner := file.Winners[tuning.Shape(c.group(), c.HeadDim, c.ValueDim)]; winner != nil && !c.Deterministic {
		if c.Precision == Full {
			delete(winner, "matrices")
		}
		if err := t.configure(winner); err != nil {
			warning = tuning.Damaged(info, err)
		}
	}
	t.warning = warning

	for _, check := range t.selfChecks() {
		passed, err := t.passes(&check, file)
		if err != nil {
			return err
		}
		if !passed {
			t.warning = errors.Join(t.warning, check.failure())
			reduced := t.settings
			check.giveUp(&reduced)
			if err := t.configure(reduced.options()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (*tuned) KVBlockSize() int  { return preferredBlockSize }
func (t *tuned) QBlockSize() int { return t.geometry.prefill.tokens }

func (t *tuned) BuildAtoms(atoms []Atom, plan *Plan) []Atom {
	for i, e := range plan.entries {
		size := 1
		if t.kernelFor(e.Queries) == prefillKind {
			size = t.QBlockSize()
		}
		atoms = plan.AppendAtoms(atoms, i, size)
	}
	return atoms
}

// A kind is one of the two attention kernels.
type kind uint8

const (
	decodeKind kind = iota
	prefillKind
	kinds
)

func (t *tuned) kernelFor(queries int) kind {
	if t.geometry.prefersPrefill(queries, t.config.group()) {
		return prefillKind
	}
	return decodeKind
}

// reducesWide reports whether a subgroup would take too many turns over that
// many splits. In deterministic mode a row's kernel cannot depend on its batch.
func (t *tuned) reducesWide(splits int) bool {
	return t.geometry.wideReduce.Width > 0 && splits > t.geometry.reduce.mostSplits() && !t.config.Deterministic
}

// path returns every choice that was made.
func (t *tuned) path() Path {
	s, g := t.settings, &t.geometry
	s.lanes, s.decode, s.prefill, s.decodeGroups, s.prefillGroups = g.width, g.decode, g.prefill, g.decodeGroups, g.prefillGroups
	return Path{pathName(g.lanes, g.width, g.hasMatrices()), s.options()}
}

func (t *tuned) multipliesInHalf(query, cache engine.DType) bool {
	fits := query == engine.F16 && cache == engine.F16 && !t.config.rotates()
	return t.geometry.hasMatrices() && (fits || t.settings.halfPrecision.or(t.config.Precision == Half))
}

// Path returns the kernel path of the Tuned implementation, with Options that
// select it again. For another implementation it has only that one's name.
func (a *Attention) Path() Path {
	if t, ok := a.impl.(*tuned); ok {
		return t.path()
	}
	return Path{Name: a.name}
}

// Warning returns what cost the Attention speed but not its correctness: a
// damaged tuning file, or a path that failed its self-check. It is usually nil.
func (a *Attention) Warning() error {
	if t, ok := a.impl.(*tuned); ok {
		return t.warning
	}
	return nil
}

// Tolerance returns the largest error to expect with queries and a cache of
// these types, relative to the largest |V| that a row sees: 1e-5, or 2e-3 where
// prefill multiplies in f16.
func (a *Attention) Tolerance(query, cache engine.DType) float64 {
	if t, ok := a.impl.(*tuned); ok && t.multipliesInHalf(query, cache) {
		return 2e-3
	}
	return 1e-5
}
