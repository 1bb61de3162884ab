package model

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/safetensors"
)

const testEpsilon = 1e-2

func newTestPass(t *testing.T, dev *engine.Device, tiling tiling) *pass {
	p := &pass{rec: dev.Record(), tiling: tiling, epsilon: testEpsilon}
	t.Cleanup(func() { assert.NoError(t, p.close()) })
	return p
}

// tilings returns the device's own, and a GPU's through shared memory.
func tilings(dev *engine.Device) map[string]tiling {
	return map[string]tiling{"own": tilingFor(dev.Info()), "gpu": portableTiling()}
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

func rmsNorm(x, gains []float32) []float64 {
	squares := 0.0
	for _, v := range x {
		squares += float64(v) * float64(v)
	}
	normal := make([]float64, len(x))
	for i, v := range x {
		if normal[i] = float64(v); gains != nil {
			normal[i] *= float64(gains[i]) / math.Sqrt(squares/float64(len(x))+testEpsilon)
		}
	}
	return normal
}

// linearReference returns the outputs of one token.
func linearReference(l *linear, weights, gains, biases, x, before []float32) (out []float64) {
	normal := rmsNorm(x, gains)
	row := func(r int) (sum float64) {
		for i, v := range normal {
			sum += float64(weights[r*l.columns+i]) * v
		}
		if biases != nil {
			sum += float64(biases[r])
		}
		return sum
	}
	act := map[activation]func(float64) float64{
		identity: func(v float64) float64 { return v },
		relu:     func(v float64) float64 { return max(v, 0) },
		silu:     func(v float64) float64 { return v / (1 + math.Exp(-v)) },
		geluTanh: func(v float64) float64 { return v / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(v+0.044715*v*v*v))) },
	}[l.activation]
	for o, old := range before {
		value := act(row(o))
		if l.gated {
			value = act(row(2*o)) * row(2*o+1)
		}
		if l.residual {
			value += float64(old)
		}
		out = append(out, value)
	}
	return out
}

func checkLinear(t *testing.T, p *pass, l linear, dtype engine.DType, normed bool, tokens int) {
	dev := p.rec.Device()
	l.rows, l.columns = 150, cmp.Or(l.columns, 168) // ragged for every tile
	tensor, weights := random(t, dev, dtype, l.rows, l.columns)
	l.parts = []*engine.Tensor{tensor}
	var gains, biases []float32
	if normed {
		l.gains, gains = random(t, dev, engine.F32, l.columns)
		l.biases, biases = random(t, dev, engine.F32, l.rows)
	}
	in, x := random(t, dev, engine.F32, tokens, l.columns)
	out, before := random(t, dev, engine.F32, tokens, l.outputs())
	p.reset()
	p.apply(&l, in, out)
	require.NoError(t, p.rec.Submit(t.Context()))

	got, relative, absolute := enginetest.Floats(t, out), 1e-5, 5e-4
	if p.tiling.tile(p.tiling.lanes, tokens, l.columns).matrix.M > 0 { // it multiplies in f16
		relative, absolute = 2e-3, 2e-3*float64(max(slices.Max(got), -slices.Min(got)))
	}
	for token := range tokens {
		at := token * l.outputs()
		for o, want := range linearReference(&l, weights, gains, biases, x[token*l.columns:][:l.columns], before[at:][:l.outputs()]) {
			require.InDelta(t, want, got[at+o], absolute+relative*math.Abs(want), "token %d, output %d", token, o)
		}
	}
}

func TestLinear(t *testing.T) {
	dev := enginetest.Device(t)
	gated, plain := linear{activation: silu, gated: true}, linear{residual: true}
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
	for _, act := range []activation{relu, geluTanh} {
		checkLinear(t, newTestPass(t, dev, tilingFor(dev.Info())), linear{activation: act}, engine.F16, true, 1)
	}
}

func TestLinearWithRowsOfSeveralRuns(t *testing.T) {
	dev := enginetest.Device(t)
	for _, tokens := range []int{1, 3} {
		checkLinear(t, newTestPass(t, dev, tilingFor(dev.Info())), linear{matrix: matrix{columns: 3336}}, engine.BF16, true, tokens)
	}
}

// Of the drivers in CI, Lavapipe 26.2 has cooperative matrices.
func TestLinearOnCooperativeMatrices(t *testing.T) {
	dev := enginetest.Device(t)
	matrices, ok := tilingFor(dev.Info()).withMatrices(dev.Info())
	require.Equal(t, len(dev.Info().Features.Matrices) > 0, ok)
	checkLinear(t, newTestPass(t, dev, matrices), linear{activation: silu, gated: true}, engine.BF16, true, 70)
	checkLinear(t, newTestPass(t, dev, matrices), linear{residual: true}, engine.F32, false, 70)
}

func TestSelfCheckCanFail(t *testing.T) {
	dev := enginetest.Device(t)
	own := tilingFor(dev.Info())
	agrees, err := own.agrees(t.Context(), dev, 1e-5)
	require.NoError(t, err)
	assert.True(t, agrees)

	// This workgroup is too narrow for its tile, and leaves outputs unwritten.
	broken := portableTiling()
	broken.tile = func(_, _, _ int) tile { return tile{width: 64, tokens: 64, depth: 8} }
	agrees, err = broken.agrees(t.Context(), dev, 1e-5)
	require.NoError(t, err)
	assert.False(t, agrees)
}

func TestLinearIsCutToTheWorkBudget(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{WorkBudget: time.Nanosecond})
	p := newTestPass(t, dev, tilingFor(dev.Info()))
	checkLinear(t, p, linear{activation: silu, gated: true}, engine.BF16, true, 70)
	assert.EqualValues(t, 4, dev.Stats().Dispatches)
}

func TestMatrixAboveTheBindingLimit(t *testing.T) {
	const rows, columns = 8300, 4096
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	require.Greater(t, int64(4*rows*columns), dev.Info().Limits.BindingBytes)

	// Row r holds r in its last column, and zeros before.
	dir := t.TempDir()
	require.NoError(t, safetensors.Save(filepath.Join(dir, "model.safetensors"), nil, safetensors.Entry{
		Name: "big.weight", Type: safetensors.F32, Shape: []int{rows, columns},
		Data: func(w io.Writer) (err error) {
			row := make([]byte, 4*columns)
			for r := 0; r < rows && err == nil; r++ {
				binary.LittleEndian.PutUint32(row[len(row)-4:], math.Float32bits(float32(r)))
				_, err = w.Write(row)
			}
			return err
		},
	}))
	l := &loader{ctx: t.Context(), dev: dev}
	defer l.close()
	l.open(dir)
	big := &linear{matrix: l.matrix(columns, false, piece{"big", rows})}
	require.NoError(t, l.err)

	p := newTestPass(t, dev, tilingFor(dev.Info()))
	in, out := p.floats(2, columns), p.floats(2, rows)
	p.lookUp(big.matrix, p.rec.Input(&indices{rows - 1, 1}), in)
	p.apply(big, in, out)
	require.NoError(t, p.rec.Submit(t.Context()))
	got := enginetest.Floats(t, out)
	for r := range rows {
		require.Equal(t, []float32{float32(r) * (rows - 1), float32(r)}, []float32{got[r], got[rows+r]})
	}
}

func TestLookUp(t *testing.T) {
	const columns = 264
	dev := enginetest.Device(t)
	table, values := random(t, dev, engine.F16, 9, columns)
	p := newTestPass(t, dev, tilingFor(dev.Info()))
	out := p.floats(3, columns)
	p.lookUp(matrix{[]*engine.Tensor{table}, 9, columns}, p.rec.Input(&indices{8, 0, 8}), out)
	require.NoError(t, p.rec.Submit(t.Context()))
	assert.Equal(t, slices.Concat(values[8*columns:], values[:columns], values[8*columns:]), enginetest.Floats(t, out))
}

func TestNormalizeHeads(t *testing.T) {
	const dim = 44
	dev := enginetest.Device(t)
	for name, tiling := range tilings(dev) {
		qkv, before := random(t, dev, engine.F32, 3, 4*dim)
		tensor, gains := random(t, dev, engine.F32, 2*dim)
		p := newTestPass(t, dev, tiling)
		p.normalizeHeads(qkv, tensor, 2, 1)
		require.NoError(t, p.rec.Submit(t.Context()))
		var want []float64
		for head := range 3 * 4 {
			want = append(want, rmsNorm(before[head*dim:][:dim], [][]float32{gains[:dim], gains[:dim], gains[dim:], nil}[head%4])...)
		}
		assert.InDeltaSlice(t, want, enginetest.Floats(t, qkv), 1e-5, name)
	}
}

func TestArgmax(t *testing.T) {
	const columns = 2*argmaxSlice + 5
	dev := enginetest.Device(t)
	logits, values := random(t, dev, engine.F32, 3, columns)
	values[columns-1] = 9
	for _, tied := range []int{77, 80, 109, argmaxSlice + 1} {
		values[columns+tied] = 9
	}
	for i := range columns {
		values[2*columns+i] = -100 - float32(i)
	}
	require.NoError(t, logits.SetFloats(t.Context(), values))
	for name, tiling := range tilings(dev) {
		p := newTestPass(t, dev, tiling)
		s := step{wanted: indices{0, 1, 2}, winners: p.argmax(logits)}
		require.NoError(t, p.rec.Submit(t.Context()))
		assert.Equal(t, []int32{columns - 1, 77, 0}, []int32{s.largest(0), s.largest(1), s.largest(2)}, name)
	}
}
