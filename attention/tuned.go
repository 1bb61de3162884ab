package attention

import (
	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/paths"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

// preferredBlockSize is a multiple of every burst of keys, and makes table look-ups rare.
const preferredBlockSize = 64

type tunedFactory struct{}

func (tunedFactory) Name() string          { return Tuned }
func (tunedFactory) Supports(Config) error { return nil }

func (tunedFactory) New(dev *engine.Device, config Config, options Options) (Implementation, error) {
	chooser, err := paths.New(dev, config.formula(), config.Precision == Full, options)
	return tuned{chooser}, err
}

// tuned is attention by the decode, prefill and reduce kernels.
type tuned struct{ paths *paths.Chooser }

func (tuned) KVBlockSize() int  { return preferredBlockSize }
func (t tuned) QBlockSize() int { return t.paths.Current().Geometry.AtomTokens }

func (t tuned) BuildAtoms(atoms []Atom, plan *Plan) []Atom {
	g := &t.paths.Current().Geometry
	for i := range plan.Len() {
		atoms = plan.AppendAtoms(atoms, i, g.AtomSize(plan.Entry(i).Queries))
	}
	return atoms
}

func (t tuned) Forward(rec *engine.Recording, plan *Plan, args Args) error {
	call, err := check(plan, args)
	if err != nil {
		return err
	}
	stored, err := forward.Store(rec, &call)
	if err != nil || call.Queries.Tokens() == 0 || rec.Err() != nil {
		return err
	}
	scheduled, err := t.paths.Schedule(&stored)
	if err != nil {
		return err
	}
	return forward.Dispatch(&scheduled, &plan.attn.config.Intermediates.pool)
}

// A Path is one way to run the tuned kernels. It is plain data.
type Path struct {
	Name string
	// Options select the path in Instantiate.
	Options Options
}

// Paths lists the kernel paths that a device can run. The first is what it gets
// by default, unless that fails its self-check or the device was tuned.
func Paths(info engine.Info) (list []Path) {
	profile := kernel.ProfileFor(info)
	for _, p := range paths.List(&profile) {
		list = append(list, Path{p.Name, p.Options})
	}
	return list
}

// Path returns the kernel path of the Tuned implementation, with Options that
// select it again. For another implementation it has only that one's name.
// A self-check may change it; see [Attention.Forward].
func (a *Attention) Path() Path {
	if t, ok := a.impl.(tuned); ok {
		p := t.paths.Describe()
		return Path{p.Name, p.Options}
	}
	return Path{Name: a.name}
}

// Warning returns what has cost the Attention speed but not its correctness: a
// damaged tuning file, or a path that failed its self-check in Forward. It is usually nil.
func (a *Attention) Warning() error {
	if t, ok := a.impl.(tuned); ok {
		return t.paths.Warning()
	}
	return nil
}

// Tolerance returns the largest error to expect with queries and a cache of
// these types, relative to the largest |V| that a row sees: 1e-5, or 2e-3 where
// prefill multiplies in f16.
func (a *Attention) Tolerance(query, cache engine.DType) float64 {
	t, ok := a.impl.(tuned)
	return forward.Tolerance(ok && t.paths.Current().OnMatrices(a.formula, query, codec.PairOf(cache)))
}
