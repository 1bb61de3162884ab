package attention

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/tuning"
	"github.com/vkattn/vkattn/paged"
)

// findings are what small trial runs have shown of one device.
type findings struct {
	dev *engine.Device

	mu     sync.Mutex
	passed map[string]bool
}

type findingsKey struct{}

func findingsOf(dev *engine.Device) *findings {
	return dev.Shared(findingsKey{}, func() any { return &findings{dev: dev, passed: map[string]bool{}} }).(*findings)
}

// once remembers the outcome of run. Two goroutines may both run it, since a
// self-check itself needs other findings.
func (f *findings) once(name string, run func() (bool, error)) (bool, error) {
	f.mu.Lock()
	passed, known := f.passed[name]
	f.mu.Unlock()
	if known {
		return passed, nil
	}
	passed, err := run()
	if err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.passed[name] = passed
	}
	return passed, err
}

// A selfCheck compares a fast path with the portable kernels.
type selfCheck struct {
	path     string
	config   Config
	settings settings
	giveUp   func(*settings)
}

// selfChecks lists the checks of the paths in use, the most basic first. A
// driver may miscompile one shape alone, so they use the config's own.
func (t *tuned) selfChecks() (checks []selfCheck) {
	c, lanes := &t.config, t.geometry.lanes
	shape := Config{QHeads: c.group(), KVHeads: 1, HeadDim: c.HeadDim, ValueDim: c.ValueDim}
	plain, matrices, addresses := t.settings, t.settings, portable
	plain.matrices, matrices.matrices, addresses.addresses = no, yes, yes
	if lanes > 0 {
		checks = append(checks, selfCheck{pathName(lanes, lanes, false), shape, plain, func(s *settings) { *s = portable }})
	}
	if t.geometry.hasMatrices() {
		checks = append(checks, selfCheck{pathName(lanes, lanes, true), shape, matrices, func(s *settings) { s.matrices = no }})
	}
	if t.info.Features.Addresses {
		checks = append(checks, selfCheck{addressPath, shape, addresses, func(s *settings) { s.addresses = no }})
	}
	return checks
}

// name is what the check's outcome is kept under.
func (c *selfCheck) name() string {
	return c.path + ", " + tuning.Shape(c.config.QHeads, c.config.HeadDim, c.config.ValueDim)
}

func (c *selfCheck) failure() error {
	return fmt.Errorf("the path %q disagrees with the portable kernels on this device, and is not used; please report the output of `vkattn check`", c.path)
}

// passes runs a check, unless the device's tuning file has its outcome.
// Releases are tested on CPU drivers, so those need none.
func (t *tuned) passes(c *selfCheck, file tuning.File) (bool, error) {
	if passed, known := file.Passed[c.name()]; known || t.info.Kind == engine.CPU {
		return passed || !known, nil
	}
	return findingsOf(t.dev).once(c.name(), func() (bool, error) {
		passed, err := t.agrees(c)
		if err == nil {
			// Where the file cannot be written, the next process checks again.
			_ = tuning.Update(t.dev.Info(), func(file *tuning.File) { file.Passed[c.name()] = passed })
		}
		return passed, err
	})
}

// agrees reports whether a path gives the portable kernels' results, on a step
// that runs decode, prefill and the reduction, and on a long FP8 decode, whose
// kernels are shaped differently. A path that the driver cannot
// compile does not agree.
func (t *tuned) agrees(c *selfCheck) (bool, error) {
	// Memory that the path fails to write must not hold the right values by
	// chance, so it runs first, and on values of its own.
	got, tolerance, err := t.runSelfCheck(c, c.settings)
	if errors.Is(err, engine.ErrDriver) || errors.Is(err, engine.ErrUnsupported) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	want, _, err := t.runSelfCheck(c, portable)
	return slices.EqualFunc(got, want, func(g, w float32) bool { return math.Abs(float64(g-w)) <= 2*tolerance }), err
}

func (t *tuned) runSelfCheck(c *selfCheck, s settings) (result []float32, tolerance float64, err error) {
	const rows, prefillKeys, decodeKeys = 154, 170, 333 // several tiles, with ragged ends
	dev, config, queries := t.dev, c.config, kernel.CeilDiv(rows, c.config.QHeads)
	for t.kernelFor(queries) != prefillKind && queries < prefillKeys {
		queries++
	}
	config.Intermediates = NewIntermediates(dev)
	defer config.Intermediates.Reset()
	a, err := Instantiate(dev, t.factory.Name(), config, s.options())
	if err != nil {
		return nil, 0, err
	}
	plan, err := a.PlanLengths([]paged.Entry{{New: prefillKeys, Queries: queries}, {New: decodeKeys, Queries: 1}}, Splits(3))
	if err != nil {
		return nil, 0, err
	}

	ctx := context.Background()
	var tensors []*engine.Tensor
	defer func() {
		for _, t := range tensors {
			err = errors.Join(err, t.Close())
		}
	}()
	random := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(c.name()))), 0))
	noise := func(dtype engine.DType, amplitude float64, shape ...int) *engine.Tensor {
		values := make([]float32, shape[0]*shape[1]*shape[2])
		for i := range values {
			values[i] = float32(amplitude * (2*random.Float64() - 1))
		}
		t, failure := dev.NewTensor(dtype, shape...)
		if failure == nil {
			tensors, failure = append(tensors, t), t.SetFloats(ctx, values)
		}
		err = errors.Join(err, failure)
		return t
	}
	args := Args{
		Q:   noise(engine.F16, 4, queries+1, config.QHeads, config.HeadDim),
		K:   noise(engine.F16, 1, prefillKeys+decodeKeys, config.KVHeads, config.HeadDim),
		V:   noise(engine.F16, 1, prefillKeys+decodeKeys, config.KVHeads, config.ValueDim),
		Out: noise(engine.F32, math.NaN(), queries+1, config.QHeads, config.ValueDim),
	}
	if err != nil {
		return nil, 0, err
	}
	if result, err = attendOnce(ctx, a, plan, args); err != nil {
		return nil, 0, err
	}

	splits := t.geometry.reduce.mostSplits() + 1
	keys := 8*splits + 3
	args = Args{
		Q: noise(engine.F16, 4, 1, config.QHeads, config.HeadDim), Out: noise(engine.F32, math.NaN(), 1, config.QHeads, config.ValueDim),
		K: noise(engine.F16, 1, keys, config.KVHeads, config.HeadDim), V: noise(engine.F16, 1, keys, config.KVHeads, config.ValueDim),
	}
	if err != nil {
		return nil, 0, err
	}
	decoded, err := decodeFP8(ctx, a, args, splits)
	return append(result, decoded...), a.Tolerance(engine.F16, engine.F16), err
}

// decodeFP8 stores args' keys and values in a new E4M3 cache, and attends to them.
func decodeFP8(ctx context.Context, a *Attention, args Args, splits int) (result []float32, err error) {
	c, keys := a.Config(), args.K.Dim(0)
	cache, err := paged.New(a.dev, paged.Config{
		Layers: 1, KVHeads: c.KVHeads, HeadDim: c.HeadDim, ValueDim: c.ValueDim, Type: engine.E4M3,
		BlockSize: preferredBlockSize, Blocks: kernel.CeilDiv(keys, preferredBlockSize),
	})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, cache.Close()) }()
	batch, err := cache.Append(cache.NewSequence().Tokens(keys).Queries(1))
	if err != nil {
		return nil, err
	}
	defer batch.Abort()
	plan, err := a.Plan(batch, Splits(splits))
	if err != nil {
		return nil, err
	}
	args.Layer = cache.Layer(0)
	return attendOnce(ctx, a, plan, args)
}

func attendOnce(ctx context.Context, a *Attention, plan *Plan, args Args) ([]float32, error) {
	rec := a.dev.Record()
	a.Forward(rec, plan, args)
	if err := errors.Join(rec.Submit(ctx), rec.Close()); err != nil {
		return nil, err
	}
	return args.Out.Floats(ctx)
}
