package kernel

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/profile"
)

// A finding is what a probe has shown of a device. It is also its own key in the device's shared values.
type finding[T any] struct {
	mu    sync.Mutex
	known bool
	value T
}

// find runs the probe for a type of finding until it has once succeeded on the device.
func find[T any](dev *engine.Device, probe func(*engine.Device) (T, error)) (value T, err error) {
	f := dev.Shared((*finding[T])(nil), func() any { return &finding[T]{} }).(*finding[T])
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.known {
		f.value, err = probe(dev)
		f.known = err == nil
	}
	return f.value, err
}

// runProbe runs one workgroup, and returns that many of its results.
func runProbe[S Spec](dev *engine.Device, spec S, count int, parameter engine.Arg) ([]float32, error) {
	pipeline, err := Pipeline(dev, spec)
	if err != nil {
		return nil, err
	}
	bytes, rec := make([]byte, 4*count), dev.Record()
	results := rec.Scratch(int64(len(bytes)))
	rec.Dispatch(pipeline, engine.Grid{X: 1}, engine.Bind("Results", results), parameter)
	rec.Download(bytes, results)
	return As[float32](bytes), errors.Join(rec.Submit(context.Background()), rec.Close())
}

// FastUnpack reports whether the device's unpackHalf2x16 keeps denormals, so that
// kernels may widen f16 and FP8 with it rather than in integer code. The first
// call runs a probe on the device. Goroutines may call it at once.
func FastUnpack(dev *engine.Device) (bool, error) { return find(dev, probeUnpack) }

// probeUnpack widens the smallest and the largest f16 denormal, and multiplies them by 1024.
func probeUnpack(dev *engine.Device) (bool, error) {
	results, err := runProbe(dev, Module{Name: "probe"}, 2, engine.Uint("halves", 0x83ff_0001))
	return slices.Equal(results, []float32{0x1p-14, -0x3ffp-14}), err
}

// Fragments returns how the lanes of a device with cooperative matrices hold them. They
// are unknown if no kernel can follow that, or if products drop f16 denormals.
// The first call runs a probe on the device. Goroutines may call it at once.
func Fragments(dev *engine.Device) (profile.Fragments, error) { return find(dev, probeFragments) }

type fragmentProbe struct {
	profile.Matrix
	Width int `glsl:"WIDTH"`
}

func (s fragmentProbe) Module() Module {
	return Module{Name: "probe_fragments", Lanes: s.Width, OnlySubgroups: true}
}

func probeFragments(dev *engine.Device) (profile.Fragments, error) {
	m := Profile(dev).Matrices
	if m.Shape.N != m.Shape.K {
		return profile.Fragments{}, nil
	}
	side := max(m.Shape.M, m.Shape.N)
	most := side * side / m.Lanes
	results, err := runProbe(dev, fragmentProbe{m.Shape, m.Lanes}, m.Lanes*(3*most+1), engine.Uint("denormals", 1))
	if err != nil {
		return profile.Fragments{}, err
	}
	var held [3]profile.Holding
	for lane := range slices.Chunk(results, 3*most+1) {
		if lane[3*most] != float32(m.Shape.K)*0x1p-14 {
			return profile.Fragments{}, nil
		}
		for use := range held {
			var indices []int
			for _, index := range lane[use*most:][:most] {
				if index >= 0 {
					indices = append(indices, int(index))
				}
			}
			held[use] = append(held[use], indices)
		}
	}
	return profile.FragmentsOf(m.Shape, held[0], held[1], held[2]), nil
}
