package ops

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
)

// randomMatrix uploads blocks of random bytes, each drawn until its values are
// moderate, and returns the values too.
func randomMatrix(t *testing.T, dev *engine.Device, c codec.Codec, rows, columns int) (Matrix, []float32) {
	d, source := c.Definition(), rand.NewChaCha8([32]byte{byte(c)})
	immoderate := func(x float32) bool { return x != 0 && !(math.Abs(float64(x)) > 0x1p-30 && math.Abs(float64(x)) < 16) }
	data, values := make([]byte, c.Bytes(rows*columns)), make([]float32, rows*columns)
	for i := range len(data) / d.BlockBytes {
		block, widened := data[i*d.BlockBytes:][:d.BlockBytes], values[i*d.BlockElements:][:d.BlockElements]
		for drawn := false; !drawn; drawn = !slices.ContainsFunc(widened, immoderate) {
			_, _ = source.Read(block)
			d.Weights.Widen(widened, block)
		}
	}
	uploader := Uploader{Device: dev}
	m, err := uploader.Matrix(t.Context(), c, rows, columns, func(first int, dst []byte) error {
		copy(dst, data[c.Bytes(first*columns):])
		return nil
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, CloseAll(m.Parts)) })
	return m, values
}

func TestEveryCodecWidensAsItsReference(t *testing.T) {
	const rows = 10
	dev := enginetest.Device(t)
	fast, err := kernel.FastUnpack(dev)
	require.NoError(t, err)
	for _, c := range codec.Where(codec.Codec.HoldsWeights) {
		columns := 3 * max(c.Definition().BlockElements, 56)
		columns = kernel.RoundUp(columns, c.Definition().BlockElements)
		matrix, weights := randomMatrix(t, dev, c, rows, columns)
		unpackings := slices.Compact([]bool{false, fast})
		if testing.Short() && c.Quantized() { // only their scales are unpacked
			unpackings = []bool{fast}
		}
		for _, fastUnpack := range unpackings {
			t.Run(fmt.Sprintf("%v, fast unpack %v", c, fastUnpack), func(t *testing.T) {
				tiling := tilingFor(kernel.Profile(dev))
				tiling.fastUnpack = fastUnpack
				p, l := newTestPass(t, dev, tiling), &Linear{Matrix: matrix}
				in, x := random(t, dev, engine.F32, 1, columns)
				found, out := p.Floats(2, columns), p.Floats(1, rows)
				p.LookUp(matrix, p.Rec.Input(&Indices{rows - 1, 0}), found)
				p.Apply(l, in, out)
				require.NoError(t, p.Rec.Submit(t.Context()))
				assert.Equal(t, slices.Concat(weights[(rows-1)*columns:], weights[:columns]), enginetest.Floats(t, found))
				assert.InDeltaSlice(t, (&reference.Linear{Weights: weights}).Apply(x, make([]float32, rows)), enginetest.Floats(t, out), 1e-3)
			})
		}
	}
}

func TestMatrixThatNoKernelReadsIsRefused(t *testing.T) {
	dev := enginetest.Device(t)
	uploader := Uploader{Device: dev}
	_, err := uploader.Matrix(t.Context(), codec.E4M3, 8, 8, nil)
	require.ErrorIs(t, err, engine.ErrUnsupported)
	_, err = uploader.Matrix(t.Context(), codec.F16, 8, 12, nil)
	require.ErrorIs(t, err, engine.ErrUnsupported)

	p := newTestPass(t, dev, portableTiling())
	p.LookUp(Matrix{Parts: []*engine.Tensor{p.Floats(1, 8)}, Rows: 1, Columns: 8}, p.Rec.Input(&Indices{0}), p.Floats(1, 8))
	assert.ErrorIs(t, p.Rec.Err(), engine.ErrUnsupported)
}

func TestCodecsMixInOneLayer(t *testing.T) {
	const columns, tokens = 256, 2
	dev := enginetest.Device(t)
	chooser, err := NewChooser(dev, false)
	require.NoError(t, err)
	p := NewPass(chooser, testEpsilon)
	defer func() { assert.NoError(t, p.Close()) }()
	first, ofFirst := randomMatrix(t, dev, codec.Q4_K, 11, columns)
	second, ofSecond := randomMatrix(t, dev, codec.Q6_K, 11, columns)
	biases, ofBiases := random(t, dev, engine.F32, 22)
	in, x := random(t, dev, engine.F32, tokens, columns)
	stacked, gated := p.Floats(tokens, 22), p.Floats(tokens, 11)
	p.Apply(&Linear{Matrix: Stack(first, second), Biases: biases}, in, stacked)
	p.Apply(&Linear{Matrix: second, Gate: &Linear{Matrix: first, Biases: biases}}, in, gated)
	require.NoError(t, p.Rec.Submit(t.Context()))
	require.NoError(t, chooser.Warning())

	var wantStacked, wantGated []float64
	for token := range slices.Chunk(x, columns) {
		both := (&reference.Linear{Weights: slices.Concat(ofFirst, ofSecond), Biases: ofBiases}).Apply(token, make([]float32, 22))
		wantStacked = append(wantStacked, both...)
		for row := range 11 {
			wantGated = append(wantGated, both[row]*(both[11+row]-float64(ofBiases[11+row])))
		}
	}
	assert.InDeltaSlice(t, wantStacked, enginetest.Floats(t, stacked), 1e-3)
	for i, got := range enginetest.Floats(t, gated) {
		assert.InEpsilon(t, wantGated[i], got, 1e-3)
	}
}

func TestAStacksPartsRunSideBySideForOneToken(t *testing.T) {
	dev := enginetest.Device(t)
	part, weights := randomMatrix(t, dev, codec.Q4_K, 5, 256)
	in, x := random(t, dev, engine.F32, 1, 256)
	p := newTestPass(t, dev, tilingFor(kernel.Profile(dev)))
	out := p.Floats(1, 10)
	p.Apply(&Linear{Matrix: Stack(part, part)}, in, out)
	before := dev.Stats().Barriers
	require.NoError(t, p.Rec.Submit(t.Context()))
	assert.Equal(t, before, dev.Stats().Barriers)
	want := (&reference.Linear{Weights: weights}).Apply(x, make([]float32, 5))
	assert.InDeltaSlice(t, slices.Concat(want, want), enginetest.Floats(t, out), 1e-3)
}
