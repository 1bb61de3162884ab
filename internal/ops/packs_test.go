package ops

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
	"github.com/vkattn/vkattn/internal/reference"
)

// gpuTiling returns a GPU's tiles at the device's own width, with dot products if asked and able.
func gpuTiling(t *testing.T, dev *engine.Device, dots bool) Tiling {
	tiling, err := defaultTiling(dev, false)
	require.NoError(t, err)
	if tiling.forCPU {
		tiling.forCPU, tiling.texels, tiling.sizes = false, false, portableTiling().sizes
	}
	tiling.dots = dots && tiling.shuffle && dev.Info().Features.IntegerDots
	return tiling
}

// passesItsCheck holds a kernel to the float64 reference, as the chooser would.
func passesItsCheck(t *testing.T, dev *engine.Device, tiling Tiling, o product) {
	pipeline, err := o.spec(tiling).pipeline(dev)
	require.NoError(t, err)
	require.NoError(t, selfCheck(dev, o, tiling, pipeline))
}

func plainProduct(c codec.Codec, tokens, columns int) product {
	return product{fusionSpec{weightsSpec: weightsSpec{Codec: c}, Residual: true}, tokens, columns}
}

// A short run on a CPU driver takes the types that differ most: each kernel takes a second to compile.
func quantizedCodecs(dev *engine.Device) []codec.Codec {
	if testing.Short() && dev.Info().Kind == engine.CPU {
		return []codec.Codec{codec.Q8_0, codec.Q4_K, codec.Q6_K, codec.IQ4_XS}
	}
	return codec.Where(codec.Codec.Quantized)
}

func TestEveryCodecMultipliesInAGPUsKernels(t *testing.T) {
	dev := enginetest.Device(t)
	matrices := gpuTiling(t, dev, false).withMatrices()
	for _, c := range quantizedCodecs(dev) {
		for name, k := range map[string]struct {
			tiling Tiling
			tokens int
		}{
			"by f32":   {gpuTiling(t, dev, false), 1},
			"by bytes": {gpuTiling(t, dev, true), 1},
			"prompts":  {gpuTiling(t, dev, false), 70},
			"in f16":   {matrices, 70},
		} {
			t.Run(fmt.Sprint(c, " ", name), func(t *testing.T) { passesItsCheck(t, dev, k.tiling, plainProduct(c, k.tokens, 512)) })
		}
	}
}

func TestQuantizedTiles(t *testing.T) {
	dev := enginetest.Device(t)
	for name, k := range map[string]struct {
		tiling Tiling
		tokens int
	}{
		"own, 3 tokens":          {tilingFor(kernel.Profile(dev)), 3},
		"own, 20 tokens":         {tilingFor(kernel.Profile(dev)), 20},
		"through shared memory":  {portableTiling(), 1},
		"teams that share rows":  {gpuTiling(t, dev, true), 1},
		"by f32, 3 tokens":       {gpuTiling(t, dev, false), 3},
		"by bytes, 11 tokens":    {gpuTiling(t, dev, true), 11},
		"more lanes than inputs": {gpuTiling(t, dev, true).with(SomeQuantized, leanSome), 11},
	} {
		fusion := fusionSpec{weightsSpec: weightsSpec{Codec: codec.Q5_0}, Norm: true, Bias: true, Activation: SiLU, Gated: true}
		t.Run(name, func(t *testing.T) { passesItsCheck(t, dev, k.tiling, product{fusion, k.tokens, 4096}) })
	}
}

func TestDefaultQuantizedTilesFitAnySharedMemory(t *testing.T) {
	for _, card := range profile.Cards() {
		for _, sharedKiB := range []int{16, 32, 48} {
			for _, shuffle := range []bool{false, true} {
				p := profile.Named(card)
				p.Limits.SharedBytes = sharedKiB << 10
				tiling := tilingFor(&p)
				tiling.shuffle = shuffle
				for load := OneQuantized; load <= SomeQuantized; load++ {
					o := plainProduct(codec.IQ4_XS, load.Tokens(), 4096)
					o.fusion.Norm = true
					for _, s := range []spec{o.spec(tiling), o.spec(tiling.withDots(&p))} {
						shared, err := kernel.SharedBytes(s)
						require.NoError(t, err)
						assert.LessOrEqual(t, shared, p.Limits.SharedBytes, "%s: %+v", card, s)
					}
				}
			}
		}
	}
}

// The self-check's inputs lose nothing as bytes. These do, and one pack is all zeros, and one token damaged.
func TestRoundingInputsToBytesCostsUnderAPercent(t *testing.T) {
	const rows, columns = 64, 512
	dev := enginetest.Device(t)
	matrix, weights := randomMatrix(t, dev, codec.Q4_K, rows, columns)
	in, x := random(t, dev, engine.F32, 1, columns)
	p := newTestPass(t, dev, gpuTiling(t, dev, true))
	apply := func() []float32 {
		require.NoError(t, in.SetFloats(t.Context(), x))
		out := enginetest.Tensor(t, dev, engine.F32, make([]float32, rows), 1, rows)
		p.Reset()
		p.Apply(&Linear{Matrix: matrix, Residual: true}, in, out)
		require.NoError(t, p.Rec.Submit(t.Context()))
		return enginetest.Floats(t, out)
	}

	clear(x[64:96])
	want := (&reference.Linear{Weights: weights}).Apply(x, make([]float32, rows))
	var miss, size float64
	for i, got := range apply() {
		miss, size = math.Hypot(miss, float64(got)-want[i]), math.Hypot(size, want[i])
	}
	assert.Less(t, miss, 0.01*size)

	x[77] = float32(math.NaN())
	assert.True(t, math.IsNaN(float64(apply()[0])))
}

// Of the drivers in CI, Lavapipe 26.2 has dot products, and can run the lanes of an Arc.
func TestInputsAreRoundedOnlyWhereThatIsAllowed(t *testing.T) {
	for _, card := range []string{"rtx4090", "a770"} {
		dev := enginetest.Open(t, engine.Options{As: card})
		for _, half := range []bool{false, true} {
			c, err := NewChooser(dev, half)
			require.NoError(t, err)
			assert.Equal(t, half && c.tiling.shuffle && kernel.Profile(dev).IntegerDots, c.tiling.dots, card)
		}
	}
}
