package model_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/paged"
)

func TestCacheShowsWhatARequestLeaves(t *testing.T) {
	g, _ := tiny(t, "llama", model.GeneratorConfig{Blocks: 3})
	generate(t, g, model.Request{Prompt: []int32{3, 4, 5, 6, 7}, MaxTokens: 1})
	assert.Equal(t, []paged.Block{{Cached: true}, {}, {}}, g.Cache().Blocks(0))
}
