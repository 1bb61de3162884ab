package model_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
)

// divergence returns the mean KL divergence of a cache type from f32 on a text, and its bytes for a token.
func divergence(t *testing.T, m *model.Model, dtype engine.DType, blockSize int, texts ...[]int32) (kl float64, bytes int64) {
	blocks := kernel.CeilDiv(len(texts[0]), blockSize)
	exact := newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: blockSize, Blocks: blocks})
	g := newGenerator(t, m, model.GeneratorConfig{CacheType: dtype, BlockSize: blockSize, Blocks: blocks})
	for _, ids := range texts {
		var rows [][]float64
		_, err := exact.ScoreEach(t.Context(), ids, func(logits []float32) error {
			rows = append(rows, reference.LogSoftmax(logits))
			return nil
		})
		require.NoError(t, err)
		_, err = g.ScoreEach(t.Context(), ids, func(logits []float32) error {
			for id, got := range reference.LogSoftmax(logits) {
				kl += math.Exp(rows[0][id]) * (rows[0][id] - got) / float64(len(texts)*(len(ids)-1))
			}
			rows = rows[1:]
			return nil
		})
		require.NoError(t, err)
		require.Empty(t, rows)
	}
	return kl, g.Stats().Cache.TotalBytes / int64(blocks*blockSize)
}

// withKeyBias loads the tiny Qwen2, with one element of each head's key bias in its first layer.
// Of its RoPE pairs, the first turns by a radian a token, and the last by 0.004 in the whole context.
func withKeyBias(t *testing.T, pair int, size float32) *model.Model {
	dir := variant(t, "qwen2", object{"rope_parameters": object{"rope_type": "default", "rope_theta": 1e6}})
	bias := make([]float32, 16)
	bias[pair], bias[8+4+pair] = size, -size
	replaceTensor(t, dir, "model.layers.0.self_attn.k_proj.bias", stored{safetensors.F32, []int{16}, kernel.Bytes(bias)})
	return load(t, enginetest.Device(t), dir)
}

func TestHugeKeyBiasRuinsNoIntegerCache(t *testing.T) {
	ids := make([]int32, 128)
	for i := range ids {
		ids[i] = int32(i * i % 73)
	}
	types := []engine.DType{engine.Int4, engine.Int8, engine.KeysAndValues(engine.Int8, engine.Int4)}
	if testing.Short() {
		types = types[:1]
	}
	for _, dtype := range types {
		usual, usualBytes := divergence(t, withKeyBias(t, 0, 0), dtype, 4, ids)
		slow, slowBytes := divergence(t, withKeyBias(t, 3, 300), dtype, 4, ids)
		fast, fastBytes := divergence(t, withKeyBias(t, 0, 300), dtype, 4, ids)
		t.Log(dtype, usual, slow, fast)
		assert.Less(t, slow, 3*usual, dtype)
		assert.Less(t, fast, 3*usual, dtype)
		assert.Equal(t, usualBytes, slowBytes, "a slow pair needs only a centre")
		grown := map[engine.DType]int64{engine.Int4: 16 - 8, engine.Int8: 32 - 8}[dtype.Keys()]
		assert.Equal(t, usualBytes+2*grown, fastBytes, "a fast one makes the keys of that layer's two heads f16 for int4, and f32 for int8")
	}
}

func TestScoreEachFailsWithItsCallback(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{Blocks: 32})
	refusal := errors.New("enough")
	_, err := g.ScoreEach(t.Context(), examples[2].Prompt, func([]float32) error { return refusal })
	require.ErrorIs(t, err, refusal)
	_, err = g.ScoreEach(t.Context(), examples[2].Prompt, func([]float32) error { panic("no") })
	require.ErrorIs(t, err, model.ErrHook)
	assert.Zero(t, g.Stats().Cache.Used)
}
