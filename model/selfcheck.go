package model

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// chooseTiling returns the fastest tiling that the precision allows. On a GPU,
// where none has been seen to run, it must first agree with the portable one.
func chooseTiling(ctx context.Context, dev *engine.Device, precision attention.Precision) (tiling, error) {
	info := dev.Info()
	own := tilingFor(info)
	if info.Kind == engine.CPU || !own.shuffle {
		return own, nil
	}
	if agrees, err := own.agrees(ctx, dev, 1e-5); !agrees {
		return portableTiling(), err
	}
	if matrices, ok := own.withMatrices(info); ok && precision == attention.Half && kernel.PrefersMatrices(info) {
		if agrees, err := matrices.agrees(ctx, dev, 4e-3); agrees || err != nil {
			return matrices, err
		}
	}
	return own, nil
}

// agrees compares a small linear layer, for one token and for many, with the
// portable tiling's. One that the driver cannot compile does not agree.
func (t tiling) agrees(ctx context.Context, dev *engine.Device, tolerance float64) (bool, error) {
	want, err := portableTiling().sample(ctx, dev)
	if err != nil {
		return false, err
	}
	got, err := t.sample(ctx, dev)
	if errors.Is(err, engine.ErrDriver) || errors.Is(err, engine.ErrUnsupported) || errors.Is(err, engine.ErrLimit) {
		return false, nil
	}
	limit := tolerance * float64(slices.Max(want))
	return slices.EqualFunc(got, want, func(g, w float32) bool { return math.Abs(float64(g-w)) <= limit }), err
}

func (t tiling) sample(ctx context.Context, dev *engine.Device) (results []float32, err error) {
	const rows, columns = 72, 136
	p := &pass{rec: dev.Record(), tiling: t}
	defer func() { err = errors.Join(err, p.close()) }()
	wave := func(shape ...int) *engine.Tensor {
		tensor := p.floats(shape...)
		values := make([]float32, tensor.Len())
		for i := range values {
			values[i] = float32(math.Sin(float64(i * (i + len(p.tensors)))))
		}
		p.rec.Fail(tensor.SetFloats(ctx, values))
		return tensor
	}
	l := &linear{matrix: matrix{[]*engine.Tensor{wave(rows, columns)}, rows, columns}, gains: wave(columns), residual: true}
	outputs := []*engine.Tensor{wave(1, rows), wave(70, rows)}
	for _, out := range outputs {
		p.apply(l, wave(out.Dim(0), columns), out)
	}
	err = p.rec.Submit(ctx)
	for _, out := range outputs {
		var values []float32
		if err == nil {
			values, err = out.Floats(ctx)
		}
		results = append(results, values...)
	}
	return results, err
}
