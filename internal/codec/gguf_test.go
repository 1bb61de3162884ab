package codec_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/safetensors"
)

// vector returns the bytes of a tensor that tools/make_weight_cases.py wrote.
func vector(t *testing.T, name string) []byte {
	file, err := safetensors.Open("testdata/gguf.safetensors")
	require.NoError(t, err)
	defer func() { assert.NoError(t, file.Close()) }()
	tensor, err := file.Tensor(name)
	require.NoError(t, err)
	data, err := tensor.Bytes()
	require.NoError(t, err)
	return data
}

func TestCodecsWidenBitForBitAsGGUF(t *testing.T) {
	for _, c := range codec.Where(codec.Codec.Quantized) {
		name := strings.ToUpper(c.String())
		blocks, want := vector(t, name+".blocks"), kernel.As[uint32](vector(t, name+".widened"))
		require.EqualValues(t, len(blocks), c.Bytes(len(want)), name)
		got := make([]float32, len(want))
		c.Definition().Weights.Widen(got, blocks)
		assert.Equal(t, want, kernel.As[uint32](kernel.Bytes(got)), name)
	}
}

func quantize(c codec.Codec, values []float32) (blocks []byte, widened []float32) {
	blocks, widened = make([]byte, c.Bytes(len(values))), make([]float32, len(values))
	c.Definition().Weights.Quantize(blocks, values)
	c.Definition().Weights.Widen(widened, blocks)
	return blocks, widened
}

func TestCodecsQuantizeBitForBitAsGGUF(t *testing.T) {
	require.Equal(t, "q8_0 or q4_0", codec.Names(codec.Codec.Quantizes))
	for _, c := range codec.Where(codec.Codec.Quantizes) {
		blocks, _ := quantize(c, kernel.As[float32](vector(t, "values")))
		assert.Equal(t, vector(t, strings.ToUpper(c.String())+".quantized"), blocks, c)
	}
}

func TestQuantizingMissesByAtMostAStep(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Float32Range(-1e4, 1e4), 32, 32).Draw(t, "values")
		largest := float64(max(slices.Max(values), -slices.Min(values)))
		for c, steps := range map[codec.Codec]float64{codec.Q8_0: 127, codec.Q4_0: 8} {
			_, widened := quantize(c, values)
			const subnormalScale = 0x1p-24
			require.InDeltaSlice(t, values, widened, 1.01*largest/steps+steps*subnormalScale, c)
		}
	})
}

func TestQuantizingKeepsDamageVisible(t *testing.T) {
	for _, c := range codec.Where(codec.Codec.Quantizes) {
		for _, damage := range []float64{math.NaN(), math.Inf(-1), 1e30} {
			values := slices.Repeat([]float32{1}, 32)
			values[7] = float32(damage)
			_, widened := quantize(c, values)
			assert.True(t, math.IsNaN(float64(widened[7])), "%v makes %v of %v", c, widened[7], damage)
		}
	}
}

func TestCodecsTakeLittleMoreOnADeviceThanInAFile(t *testing.T) {
	for _, c := range codec.Where(codec.Codec.HoldsWeights) {
		for columns := 512; columns <= 16384; columns += max(c.Definition().BlockElements, 32) {
			require.LessOrEqual(t, float64(c.RowBytes(columns)), 1.1*float64(c.Bytes(columns)), "%v, %d columns", c, columns)
		}
	}
}

func BenchmarkPackRows(b *testing.B) {
	const rows, columns = 64, 4096
	for _, c := range codec.Where(codec.Codec.Quantized) {
		b.Run(c.String(), func(b *testing.B) {
			blocks, packed := make([]byte, c.Bytes(rows*columns)), make([]byte, rows*c.RowBytes(columns))
			b.SetBytes(int64(len(blocks)))
			for b.Loop() {
				c.PackRows(packed, blocks, columns)
			}
		})
	}
}
