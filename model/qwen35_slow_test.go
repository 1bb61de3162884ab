//go:build slow

package model_test

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

func TestQwen35MatchesTransformersInEverySearch(t *testing.T) {
	for _, name := range []string{"qwen35", "qwen35-vision"} {
		t.Run(name, func(t *testing.T) {
			g, examples := tiny(t, name, model.GeneratorConfig{Blocks: 256, States: 64})
			checkBatched(t, g, examples, tinyTokens)
			checkAlone(t, g, examples, tinyTokens)
			checkScores(t, g, examples)
			assert.Positive(t, g.Stats().Cache.Hit)

			g, _ = tiny(t, name, model.GeneratorConfig{Blocks: 26, States: 40, StepTokens: 14})
			checkBatched(t, g, examples, tinyTokens)
			assert.Positive(t, g.Stats().Preemptions)

			// Requests wait for states, and snapshots go to the host and back.
			g, _ = tiny(t, name, model.GeneratorConfig{Blocks: 256, States: 8, HostBytes: 1 << 20})
			checkBatched(t, g, examples, tinyTokens)
			checkAlone(t, g, examples, tinyTokens)
			assert.Zero(t, g.Stats().Preemptions)
			assert.Positive(t, g.Stats().Cache.Reloaded)
		})
	}
	checkBatched(t, qwen35Generator(t, filepath.Join(qwen35, "model.gguf")), readExamples(t, filepath.Join(qwen35, "expected.json")), tinyTokens)
}

func TestQwen35QuantizedAndInHalfPrecision(t *testing.T) {
	check := func(options model.Options, cache engine.DType, e example, tolerance float64) {
		m, err := model.Load(t.Context(), enginetest.Device(t), qwen35, options)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, m.Close()) })
		scores, err := newGenerator(t, m, model.GeneratorConfig{CacheType: cache, BlockSize: 4}).Score(t.Context(), e.Prompt)
		require.NoError(t, err)
		assert.InDeltaSlice(t, e.Scores, scores, tolerance)
	}
	check(model.Options{Quantize: model.Q8_0}, engine.F32, readExamples(t, filepath.Join(qwen35, "q8_0.json"))[0], 1e-3)
	check(model.Options{Precision: attention.Half}, engine.F16, readExamples(t, filepath.Join(qwen35, "expected.json"))[3], 0.1)
}

// Where a state cannot go back, the conversation computes again from a snapshot.
func TestConversationsWithAState(t *testing.T) {
	g, fresh := chatGenerator(t, qwen35, 0), chatGenerator(t, qwen35, 0)
	c := converse(t, g, model.ConversationConfig{System: innkeeper, Context: 80})
	checkLastReply(t, fresh, c, say(t, c, "hi", saying("ahoy")))
	var a answer
	assert.LessOrEqual(t, computedBy(g, func() { a = say(t, c, "ale", saying("cup")) }), 15)
	checkLastReply(t, fresh, c, a)

	require.True(t, c.Undo())
	assert.LessOrEqual(t, computedBy(g, func() { a = say(t, c, "gum", saying("cup")) }), 20)
	checkLastReply(t, fresh, c, a)

	var saved bytes.Buffer
	require.NoError(t, c.Save(t.Context(), &saved))
	other := chatGenerator(t, qwen35, 0)
	restored, err := other.RestoreConversation(t.Context(), bytes.NewReader(saved.Bytes()))
	require.NoError(t, err)
	assert.LessOrEqual(t, computedBy(other, func() { a = say(t, restored, "oak", saying("cup")) }), 13)
	checkLastReply(t, fresh, restored, a)
	require.NoError(t, restored.Close())

	fork, err := c.Fork()
	require.NoError(t, err)
	for _, text := range strings.Fields("fig cod map sky") { // old turns are dropped
		checkLastReply(t, fresh, c, say(t, c, text, talkative(3)))
	}
	assert.NotEqual(t, "hi", c.Messages()[1].Content)
	say(t, fork, "no", model.Request{MaxTokens: 4, Beams: 3})
	checkLastReply(t, fresh, fork, say(t, fork, "so", talkative(3)))
}
