package kernel

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/engine"
)

type probeSpec struct{}

func (probeSpec) Module() Module { return Module{Name: "probe"} }

// unpackFinding is also its own key in the device's shared values.
type unpackFinding struct {
	mu           sync.Mutex
	known, exact bool
}

// FastUnpack reports whether the device's unpackHalf2x16 keeps denormals, so that
// kernels may widen f16 and FP8 with it rather than in integer code. The first
// call runs a probe on the device. Goroutines may call it at once.
func FastUnpack(dev *engine.Device) (bool, error) {
	f := dev.Shared((*unpackFinding)(nil), func() any { return &unpackFinding{} }).(*unpackFinding)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.known {
		return f.exact, nil
	}
	exact, err := probeUnpack(dev)
	if err != nil {
		return false, err
	}
	f.known, f.exact = true, exact
	return exact, nil
}

// probeUnpack widens the smallest and the largest f16 denormal, and multiplies them by 1024.
func probeUnpack(dev *engine.Device) (bool, error) {
	pipeline, err := Pipeline(dev, probeSpec{})
	if err != nil {
		return false, err
	}
	bytes, rec := make([]byte, 8), dev.Record()
	results := rec.Scratch(int64(len(bytes)))
	rec.Dispatch(pipeline, engine.Grid{X: 1}, engine.Bind("Results", results), engine.Uint("halves", 0x83ff_0001))
	rec.Download(bytes, results)
	err = errors.Join(rec.Submit(context.Background()), rec.Close())
	return slices.Equal(As[float32](bytes), []float32{0x1p-14, -0x3ffp-14}), err
}
