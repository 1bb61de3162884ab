//go:build models

package model_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

func TestRealModelsRememberAcrossADropAndASave(t *testing.T) {
	dir := resolve(t, smolLM2)
	words, err := tokenizer.Load(dir)
	require.NoError(t, err)
	m := load(t, enginetest.Device(t), dir)
	g := newGenerator(t, m, model.GeneratorConfig{Tokenizer: words, Blocks: 4})
	c := converse(t, g, model.ConversationConfig{System: "Be brief.", Context: 88, History: []tokenizer.Message{
		{Role: "user", Content: "Tell me about the weather on the coast."}, {Role: "assistant", Content: "It rains, and the wind is cold."},
		{Role: "user", Content: "My dog is called Biscuit."}, {Role: "assistant", Content: "Biscuit is a fine name for a dog."},
	}})
	var file bytes.Buffer
	require.NoError(t, c.Save(t.Context(), &file))

	g = newGenerator(t, m, model.GeneratorConfig{Tokenizer: words, BlockSize: 16, Blocks: 8})
	c, err = g.RestoreConversation(t.Context(), bytes.NewReader(file.Bytes()))
	require.NoError(t, err)
	got := say(t, c, "What is my dog called?", model.Request{MaxTokens: 12})
	messages := c.Messages()
	assert.Equal(t, "My dog is called Biscuit.", messages[1].Content)
	assert.Less(t, g.Stats().Computed, int64(12+12), "only the question and the reply")
	assert.Contains(t, got.text, "Biscuit")
}
