package attention

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// preferredBlockSize is a multiple of every step, and makes table look-ups rare.
const preferredBlockSize = 64

// tuning is the Options of the tuned implementation. Zero leaves a choice to it.
type tuning struct {
	lanes           int
	decode, prefill tiling
	splitKeys       int
	sharedMemory    bool
	exactUnpack     bool
	noAddresses     bool
	noRelay         bool
	noSharedPrefix  bool
	addresses       bool
}

func parseTuning(options Options) (t tuning, err error) {
	fields := map[string]any{
		"lanes": &t.lanes, "split_keys": &t.splitKeys,
		"decode_team": &t.decode.Team, "decode_rows": &t.decode.Rows, "decode_step": &t.decode.Step,
		"prefill_team": &t.prefill.Team, "prefill_rows": &t.prefill.Rows, "prefill_step": &t.prefill.Step,
		"shared_memory": &t.sharedMemory, "exact_unpack": &t.exactUnpack, "no_addresses": &t.noAddresses,
		"no_relay": &t.noRelay, "no_shared_prefix": &t.noSharedPrefix, "addresses": &t.addresses,
	}
	for name, value := range options {
		var ok bool
		switch field := fields[name].(type) {
		case *int:
			if *field, ok = value.(int); !ok || *field < 0 {
				return t, invalid("option %q is %v, want an int, 0 or more", name, value)
			}
		case *bool:
			if *field, ok = value.(bool); !ok {
				return t, invalid("option %q is %v, want a bool", name, value)
			}
		default:
			return t, invalid("unknown option %q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
	}
	return t, nil
}

type tunedFactory struct{}

func (tunedFactory) Name() string          { return Tuned }
func (tunedFactory) Supports(Config) error { return nil }

func (tunedFactory) New(dev *engine.Device, config Config, options Options) (Implementation, error) {
	t := &tuned{dev: dev, config: config, buckets: config.Relative.buckets()}
	var err error
	if t.tuning, err = parseTuning(options); err != nil {
		return nil, err
	}
	if t.geometry, err = newGeometry(dev.Info(), &config, t.tuning); err != nil {
		return nil, err
	}
	if !t.tuning.exactUnpack {
		t.fastUnpack, err = dev.Shared(unpackProbeKey{}, func() any { return &unpackProbe{} }).(*unpackProbe).run(dev)
	}
	return t, err
}

// tuned is attention by the decode, prefill and reduce kernels.
type tuned struct {
	dev        *engine.Device
	config     Config
	tuning     tuning
	geometry   geometry
	buckets    []int32
	fastUnpack bool
}

func (*tuned) KVBlockSize() int  { return preferredBlockSize }
func (t *tuned) QBlockSize() int { return t.geometry.prefill.tokens }

func (t *tuned) BuildAtoms(atoms []Atom, plan *Plan) []Atom {
	for i, e := range plan.entries {
		atoms = plan.AppendAtoms(atoms, i, t.tiling(t.kernelFor(e.Queries)).tokens)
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

func (t *tuned) tiling(k kind) *tiling {
	if k == prefillKind {
		return &t.geometry.prefill
	}
	return &t.geometry.decode
}

// An unpackProbe finds, once for a device, whether its f16 conversion keeps
// denormals. If so, kernels widen f16 and FP8 with it; if not, in integer code.
type unpackProbe struct {
	mu          sync.Mutex
	done, exact bool
}

type (
	unpackProbeKey struct{}
	probeSpec      struct{}
)

func (probeSpec) Module() kernel.Module { return kernel.Module{Name: "probe"} }

func (p *unpackProbe) run(dev *engine.Device) (exact bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done {
		return p.exact, nil
	}
	pipeline, err := kernel.Pipeline(dev, probeSpec{})
	if err != nil {
		return false, err
	}
	var bytes [8]byte
	rec := dev.Record()
	results := rec.Scratch(int64(len(bytes)))
	rec.Dispatch(pipeline, engine.Grid{X: 1}, engine.Bind("Results", results), engine.Uint("halves", 0x83ff_0001))
	rec.Download(bytes[:], results)
	if err := errors.Join(rec.Submit(context.Background()), rec.Close()); err != nil {
		return false, err
	}
	p.done, p.exact = true, slices.Equal(kernel.As[float32](bytes[:]), []float32{0x1p-14, -0x3ffp-14})
	return p.exact, nil
}
