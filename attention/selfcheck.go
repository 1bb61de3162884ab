package attention

import (
	"context"
	"errors"
	"fmt"
	"math"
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

type probeSpec struct{}

func (probeSpec) Module() kernel.Module { return kernel.Module{Name: "probe"} }

// unpackKeepsDenormals reports whether kernels may widen f16 and FP8 with the
// device's own conversion, rather than in integer code.
func (f *findings) unpackKeepsDenormals() (bool, error) {
	return f.once("denormals", func() (bool, error) {
		pipeline, err := kernel.Pipeline(f.dev, probeSpec{})
		if err != nil {
			return false, err
		}
		bytes, rec := make([]byte, 8), f.dev.Record()
		results := rec.Scratch(int64(len(bytes)))
		rec.Dispatch(pipeline, engine.Grid{X: 1}, engine.Bind("Results", results), engine.Uint("halves", 0x83ff_0001))
		rec.Download(bytes, results)
		err = errors.Join(rec.Submit(context.Background()), rec.Close())
		return slices.Equal(kernel.As[float32](bytes), []float32{0x1p-14, -0x3ffp-14}), err
	})
}

// A selfCheck compares a fast path with the portable kernels.
type selfCheck struct {
	name    string
	options Options
	giveUp  func(*settings)
	proven  bool // releases are tested on this kind of device
}

// selfChecks lists the checks of the paths in use, the most basic first.
func (t *tuned) selfChecks() (checks []selfCheck) {
	info, lanes := t.dev.Info(), t.geometry.lanes
	add := func(name string, options Options, giveUp func(*settings)) {
		checks = append(checks, selfCheck{name, options, giveUp, info.Kind == engine.CPU})
	}
	if lanes > 0 {
		add(pathName(lanes, lanes, false), Options{"lanes": lanes, "no_matrices": true}, func(s *settings) {
			*s = settings{lanes: 32, sharedMemory: true, exactUnpack: true}
		})
	}
	if t.geometry.hasMatrices() {
		add(pathName(lanes, lanes, true), Options{"lanes": lanes, "matrices": true}, func(s *settings) { s.matrices, s.noMatrices = false, true })
	}
	if info.Features.Addresses {
		options := portable()
		options["addresses"] = true
		add(addressPath, options, func(s *settings) { s.addresses, s.noAddresses = false, true })
	}
	return checks
}

func (c selfCheck) failure() error {
	return fmt.Errorf("the path %q disagrees with the portable kernels on this device, and is not used; please report the output of `vkattn check`", c.name)
}

// passes runs a check, unless the device's tuning file has its outcome.
func (f *findings) passes(c selfCheck, file tuning.File) (bool, error) {
	if passed, known := file.Passed[c.name]; known || c.proven {
		return passed || !known, nil
	}
	return f.once(c.name, func() (bool, error) {
		passed, err := agrees(f.dev, selfCheckConfig(), c.options)
		if err == nil {
			// Where the file cannot be written, the next process checks again.
			_ = tuning.Update(f.dev.Info(), func(file *tuning.File) { file.Passed[c.name] = passed })
		}
		return passed, err
	})
}

func selfCheckConfig() Config { return Config{QHeads: 4, KVHeads: 2, HeadDim: 64} }

// agrees reports whether a path gives the portable kernels' results, on a step
// that runs decode, prefill and the reduction. A path that the driver cannot
// compile does not agree.
func agrees(dev *engine.Device, config Config, options Options) (bool, error) {
	want, _, err := runSelfCheck(dev, selfCheckConfig(), portable())
	if err != nil {
		return false, err
	}
	got, tolerance, err := runSelfCheck(dev, config, options)
	if errors.Is(err, engine.ErrDriver) || errors.Is(err, engine.ErrUnsupported) {
		return false, nil
	}
	return slices.EqualFunc(got, want, func(g, w float32) bool { return math.Abs(float64(g-w)) <= 2*tolerance }), err
}

func runSelfCheck(dev *engine.Device, config Config, options Options) (result []float32, tolerance float64, err error) {
	const queries, keys = 77 + 1, 90 + 333
	config.Intermediates = NewIntermediates(dev)
	defer config.Intermediates.Reset()
	a, err := Instantiate(dev, Tuned, config, options)
	if err != nil {
		return nil, 0, err
	}
	plan, err := a.PlanLengths([]paged.Entry{{New: 90, Queries: 77}, {New: 333, Queries: 1}}, Splits(3))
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
	wave := func(dtype engine.DType, amplitude float64, tokens, heads int) *engine.Tensor {
		values := make([]float32, tokens*heads*config.HeadDim)
		for i := range values {
			values[i] = float32(amplitude * math.Sin(float64(i)*float64(i+len(tensors))))
		}
		t, failure := dev.NewTensor(dtype, tokens, heads, config.HeadDim)
		if failure == nil {
			tensors, failure = append(tensors, t), t.SetFloats(ctx, values)
		}
		err = errors.Join(err, failure)
		return t
	}
	args := Args{
		Q: wave(engine.F16, 4, queries, config.QHeads), Out: wave(engine.F32, math.NaN(), queries, config.QHeads),
		K: wave(engine.F16, 1, keys, config.KVHeads), V: wave(engine.F16, 1, keys, config.KVHeads),
	}
	if err != nil {
		return nil, 0, err
	}
	rec := dev.Record()
	a.Forward(rec, plan, args)
	if err := errors.Join(rec.Submit(ctx), rec.Close()); err != nil {
		return nil, 0, err
	}
	result, err = args.Out.Floats(ctx)
	return result, a.Tolerance(engine.F16, engine.F16), err
}
