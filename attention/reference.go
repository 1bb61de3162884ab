package attention

import (
	"cmp"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/onhost"
	"github.com/vkattn/vkattn/engine"
)

type referenceFactory struct{}

func (referenceFactory) Name() string          { return Reference }
func (referenceFactory) Supports(Config) error { return nil }

func (referenceFactory) New(_ *engine.Device, _ Config, options Options) (Implementation, error) {
	for name := range options {
		return nil, invalid("unknown option %q; the reference has none", name)
	}
	return onHost{}, nil
}

// onHost stores new tokens as the tuned implementation does. It then reads the
// cache back, attends in internal/reference, and uploads the results.
type onHost struct{}

func (onHost) KVBlockSize() int { return preferredBlockSize }
func (onHost) QBlockSize() int  { return 1 }

func (onHost) BuildAtoms(atoms []Atom, _ *Plan) []Atom { return atoms }

func (onHost) Forward(rec *engine.Recording, plan *Plan, args Args) error {
	call, err := check(plan, args)
	if err != nil {
		return err
	}
	stored, err := forward.Store(rec, &call)
	if err == nil && call.Queries.Tokens() > 0 {
		onhost.Record(rec, stored, cmp.Or(args.QKV, args.Q), args.Out)
	}
	return err
}
