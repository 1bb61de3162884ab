package ops

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
	"github.com/vkattn/vkattn/internal/reference"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

const testEpsilon = 1e-2

// uncheckedPass returns a pass that keeps to a tiling, with no self-check to fall back from.
func uncheckedPass(dev *engine.Device, tiling Tiling) *Pass {
	unchecked := func(o operation) (Tiling, *engine.Pipeline, error) {
		pipeline, err := o.spec(tiling).pipeline(dev)
		return tiling, pipeline, err
	}
	return &Pass{Rec: dev.Record(), choose: unchecked, epsilon: testEpsilon}
}

func newTestPass(t *testing.T, dev *engine.Device, tiling Tiling) *Pass {
	p := uncheckedPass(dev, tiling)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

// tilings returns the device's own, and a GPU's through shared memory.
func tilings(dev *engine.Device) map[string]Tiling {
	return map[string]Tiling{"own": tilingFor(kernel.Profile(dev)), "gpu": portableTiling()}
}

// random returns a tensor, and its values as they are stored.
func random(t *testing.T, dev *engine.Device, dtype engine.DType, shape ...int) (*engine.Tensor, []float32) {
	tensor := enginetest.Tensor(t, dev, dtype, nil, shape...)
	source := rand.New(rand.NewPCG(uint64(tensor.Len()), uint64(len(shape))))
	values := make([]float32, tensor.Len())
	for i := range values {
		values[i] = float32(source.NormFloat64())
	}
	require.NoError(t, tensor.SetFloats(t.Context(), values))
	return tensor, enginetest.Floats(t, tensor)
}

func checkLinear(t *testing.T, p *Pass, l Linear, dtype engine.DType, normed bool, tokens int) {
	dev := p.Rec.Device()
	l.Rows, l.Columns = 150, cmp.Or(l.Columns, 168) // ragged for every tile
	tensor, weights := random(t, dev, dtype, l.Rows, l.Columns)
	l.Matrix = MatrixOf(tensor)
	var gains, biases []float32
	if normed {
		l.Gains, gains = random(t, dev, engine.F32, l.Columns)
		l.Biases, biases = random(t, dev, engine.F32, l.Rows)
	}
	in, x := random(t, dev, engine.F32, tokens, l.Columns)
	out, before := random(t, dev, engine.F32, tokens, l.Outputs())
	p.Reset()
	p.Apply(&l, in, out)
	require.NoError(t, p.Rec.Submit(t.Context()))

	got, relative, absolute := enginetest.Floats(t, out), 1e-5, 5e-4
	if tiling, _ := p.kernel(productOf(&l, tokens)); tiling.loadOf(tokens) == OnMatrices { // it multiplies in f16
		relative, absolute = 2e-3, 2e-3*float64(max(slices.Max(got), -slices.Min(got)))
	}
	layer := reference.Linear{Weights: weights, Gains: gains, Biases: biases, Epsilon: testEpsilon, Activation: activations[l.Activation], Gated: l.Gated, Residual: l.Residual}
	for token := range tokens {
		at := token * l.Outputs()
		for o, want := range layer.Apply(x[token*l.Columns:][:l.Columns], before[at:][:l.Outputs()]) {
			require.InDelta(t, want, got[at+o], absolute+relative*math.Abs(want), "token %d, output %d", token, o)
		}
	}
}

func TestLinear(t *testing.T) {
	dev := enginetest.Device(t)
	gated, plain := Linear{Activation: SiLU, Gated: true}, Linear{Residual: true}
	for name, tiling := range tilings(dev) {
		for _, tokens := range []int{1, 11, 70} {
			t.Run(fmt.Sprint(name, tokens), func(t *testing.T) {
				checkLinear(t, newTestPass(t, dev, tiling), gated, engine.BF16, true, tokens)
			})
		}
		for _, tokens := range []int{3, 70} {
			t.Run(fmt.Sprint(name, tokens, "plain"), func(t *testing.T) {
				checkLinear(t, newTestPass(t, dev, tiling), plain, engine.F32, false, tokens)
			})
		}
	}
	for _, act := range []Activation{ReLU, GELUTanh} {
		checkLinear(t, newTestPass(t, dev, tilingFor(kernel.Profile(dev))), Linear{Activation: act}, engine.F16, true, 1)
	}
}

func TestLinearWithRowsOfSeveralRuns(t *testing.T) {
	dev := enginetest.Device(t)
	for _, tokens := range []int{1, 3} {
		checkLinear(t, newTestPass(t, dev, tilingFor(kernel.Profile(dev))), Linear{Matrix: Matrix{Columns: 3336}}, engine.BF16, true, tokens)
	}
}

// Of the drivers in CI, Lavapipe 26.2 has cooperative matrices.
func TestLinearOnCooperativeMatrices(t *testing.T) {
	dev := enginetest.Device(t)
	matrices := tilingFor(kernel.Profile(dev)).withMatrices()
	card := kernel.Profile(dev).Card
	require.Equal(t, len(dev.Info().Features.Matrices) > 0 && (card == "" || profile.Named(card).Matrices.Present()), matrices.loadOf(70) == OnMatrices)
	checkLinear(t, newTestPass(t, dev, matrices), Linear{Activation: SiLU, Gated: true}, engine.BF16, true, 70)
	checkLinear(t, newTestPass(t, dev, matrices), Linear{Residual: true}, engine.F16, false, 20)
}

func TestLinearWithRowsThatTeamsShare(t *testing.T) {
	dev := enginetest.Device(t)
	narrow := tilingFor(kernel.Profile(dev))
	narrow.forCPU, narrow.texels, narrow.sizes = false, false, portableTiling().sizes
	for _, tokens := range []int{1, 3} {
		l := Linear{Matrix: Matrix{Columns: 3336}, Activation: ReLU}
		require.Greater(t, productOf(&l, tokens).spec(narrow).(matvecSpec).Slices, 1)
		checkLinear(t, newTestPass(t, dev, narrow), l, engine.F16, true, tokens)
	}
}

func TestLinearWithUnrolledSteps(t *testing.T) {
	unrolled := portableTiling()
	unrolled.unroll = true
	checkLinear(t, newTestPass(t, enginetest.Device(t), unrolled), Linear{Gated: true}, engine.F16, true, 70)
}

func TestLinearIsCutToTheWorkBudget(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{WorkBudget: time.Nanosecond})
	p := newTestPass(t, dev, tilingFor(kernel.Profile(dev)))
	checkLinear(t, p, Linear{Activation: SiLU, Gated: true}, engine.BF16, true, 70)
	assert.EqualValues(t, 4, dev.Stats().Dispatches)
}

func TestMatrixAboveTheBindingLimit(t *testing.T) {
	const rows, columns = 8300, 4096
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	require.Greater(t, int64(4*rows*columns), dev.Info().Limits.BindingBytes)

	// Row r holds r in its last column, and zeros before.
	uploader := Uploader{Device: dev}
	matrix, err := uploader.Matrix(t.Context(), codec.F32, rows, columns, func(first int, data []byte) error {
		clear(data)
		for r := range len(data) / (4 * columns) {
			kernel.As[float32](data)[(r+1)*columns-1] = float32(first + r)
		}
		return nil
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, CloseAll(matrix.Parts)) })
	big := &Linear{Matrix: matrix}

	p := newTestPass(t, dev, tilingFor(kernel.Profile(dev)))
	in, out := p.Floats(2, columns), p.Floats(2, rows)
	p.LookUp(big.Matrix, p.Rec.Input(&Indices{rows - 1, 1}), in)
	p.Apply(big, in, out)
	require.NoError(t, p.Rec.Submit(t.Context()))
	got := enginetest.Floats(t, out)
	for r := range rows {
		require.Equal(t, []float32{float32(r) * (rows - 1), float32(r)}, []float32{got[r], got[rows+r]})
	}
}

func TestLookUp(t *testing.T) {
	const columns = 264
	dev := enginetest.Device(t)
	table, values := random(t, dev, engine.F16, 9, columns)
	p := newTestPass(t, dev, tilingFor(kernel.Profile(dev)))
	out := p.Floats(3, columns)
	p.LookUp(MatrixOf(table), p.Rec.Input(&Indices{8, 0, 8}), out)
	require.NoError(t, p.Rec.Submit(t.Context()))
	assert.Equal(t, slices.Concat(values[8*columns:], values[:columns], values[8*columns:]), enginetest.Floats(t, out))
}

func TestNormalizeHeads(t *testing.T) {
	const dim = 44
	dev := enginetest.Device(t)
	for name, tiling := range tilings(dev) {
		qkv, before := random(t, dev, engine.F32, 3, 4*dim)
		tensor, gains := random(t, dev, engine.F32, 2*dim)
		p := newTestPass(t, dev, tiling)
		p.NormalizeHeads(qkv, tensor, 2, 1)
		require.NoError(t, p.Rec.Submit(t.Context()))
		var want []float64
		for head := range 3 * 4 {
			want = append(want, reference.RMSNorm(before[head*dim:][:dim], [][]float32{gains[:dim], gains[:dim], gains[dim:], nil}[head%4], testEpsilon)...)
		}
		assert.InDeltaSlice(t, want, enginetest.Floats(t, qkv), 1e-5, name)
	}
}
