package ops

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// ChooseTiling returns the fastest tiling that the precision allows.
func ChooseTiling(ctx context.Context, dev *engine.Device, precision attention.Precision) (Tiling, error) {
	t, err := checkedTiling(ctx, dev, precision)
	if err != nil {
		return t, err
	}
	t.fastUnpack, err = kernel.FastUnpack(dev)
	return t, err
}

// checkedTiling takes a GPU's tiling, which has never been seen to run, only if it
// agrees with the portable one.
func checkedTiling(ctx context.Context, dev *engine.Device, precision attention.Precision) (Tiling, error) {
	p := kernel.Profile(dev)
	own := tilingFor(p)
	if p.ForCPU() || !own.shuffle {
		return own, nil
	}
	if agrees, err := own.agrees(ctx, dev, 1e-5); !agrees {
		return portableTiling(), err
	}
	if matrices, ok := own.withMatrices(p.Matrices); ok && precision == attention.Half && p.Matrices.Preferred {
		if agrees, err := matrices.agrees(ctx, dev, 4e-3); agrees || err != nil {
			return matrices, err
		}
	}
	return own, nil
}

// agrees compares a small linear layer, for one token and for many, with the
// portable tiling's. One that the driver cannot compile does not agree.
func (t Tiling) agrees(ctx context.Context, dev *engine.Device, tolerance float64) (bool, error) {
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

func (t Tiling) sample(ctx context.Context, dev *engine.Device) (results []float32, err error) {
	const rows, columns = 72, 136
	p := &Pass{Rec: dev.Record(), tiling: t}
	defer func() { err = errors.Join(err, p.Close()) }()
	wave := func(shape ...int) *engine.Tensor {
		tensor := p.Floats(shape...)
		values := make([]float32, tensor.Len())
		for i := range values {
			values[i] = float32(math.Sin(float64(i * (i + len(p.tensors)))))
		}
		p.Rec.Fail(tensor.SetFloats(ctx, values))
		return tensor
	}
	l := &Linear{Matrix: MatrixOf(wave(rows, columns)), Gains: wave(columns), Residual: true}
	outputs := []*engine.Tensor{wave(1, rows), wave(70, rows)}
	for _, out := range outputs {
		p.Apply(l, wave(out.Dim(0), columns), out)
	}
	err = p.Rec.Submit(ctx)
	for _, out := range outputs {
		var values []float32
		if err == nil {
			values, err = out.Floats(ctx)
		}
		results = append(results, values...)
	}
	return results, err
}
