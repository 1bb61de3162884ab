package model_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

func TestScoreReusesPrefixes(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{Blocks: 24, StepTokens: 14})
	e := examples[3] // of 41 tokens
	check := func(tokens, first int) int {
		return computedBy(g, func() {
			scores, err := g.ScoreFrom(t.Context(), e.Prompt[:tokens], first)
			require.NoError(t, err)
			assert.InDeltaSlice(t, e.Scores[first-1:tokens-1], scores, 1e-4)
			assert.Len(t, scores, tokens-first)
			clear(scores) // they are the caller's
		})
	}
	assert.Equal(t, 22, check(23, 20), "nothing is cached")
	assert.Equal(t, 22-16, check(23, 20), "the blocks before the first score are")
	assert.Equal(t, 22, check(23, 1), "their scores are not known")
	assert.Equal(t, 40-20, check(41, 1), "now they are")
	assert.Equal(t, 40-36, check(41, 1))

	generate(t, g, model.Request{Prompt: slices.Repeat([]int32{1}, 96), MaxTokens: 1})
	assert.Equal(t, 40, check(41, 1), "the scores are known, and the blocks are gone")

	for _, first := range []int{0, 42} {
		_, err := g.ScoreFrom(t.Context(), e.Prompt, first)
		assert.ErrorIs(t, err, engine.ErrInvalid)
	}
}

// The penalty makes the steps choose late, which sends downloaded logits back to the device.
func TestScoreEachBesideARequestWithAPenalty(t *testing.T) {
	dir := variant(t, "llama", object{"max_position_embeddings": 1 << 20})
	g := newGenerator(t, load(t, enginetest.Device(t), dir), model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 1 << 15, StepTokens: 14})
	_, err := g.Submit(t.Context(), model.Request{Prompt: []int32{1}, PresencePenalty: 1})
	require.NoError(t, err)
	e := readExamples(t, dir+"/expected.json")[3]
	scores, err := g.ScoreEach(t.Context(), e.Prompt, func([]float32) error { return nil })
	require.NoError(t, err)
	assert.InDeltaSlice(t, e.Scores, scores, 1e-4)
}
