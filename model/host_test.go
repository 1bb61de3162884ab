package model_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vkattn/vkattn/model"
)

func TestEvictedPromptsComeBackFromTheHost(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{Blocks: 16, HostBytes: 1 << 20})
	e := slices.MaxFunc(examples, func(a, b example) int { return len(a.Prompt) - len(b.Prompt) })
	request := model.Request{Prompt: e.Prompt, MaxTokens: tinyTokens}
	generate(t, g, request)
	generate(t, g, model.Request{Prompt: slices.Repeat([]int32{9}, 64), MaxTokens: 1}) // takes the whole pool

	before := g.Stats()
	assert.Equal(t, e.Greedy, generate(t, g, request))
	after, blocks := g.Stats(), (len(e.Prompt)-1)/4
	assert.Positive(t, blocks)
	assert.EqualValues(t, blocks, after.Cache.Reloaded-before.Cache.Reloaded)
	assert.EqualValues(t, len(e.Prompt)-4*blocks+len(e.Greedy)-1, after.Computed-before.Computed)
}
