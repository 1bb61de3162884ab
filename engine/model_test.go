package engine_test

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model"
)

// The generator submits from a goroutine of its own, so the application checks the queue's lock.
func TestModelGeneratesOnABorrowedDevice(t *testing.T) {
	const dir = "../model/testdata/tiny/llama"
	data, err := os.ReadFile(dir + "/expected.json")
	require.NoError(t, err)
	var examples []struct {
		Prompt []int32 `json:"prompt_ids"`
		Greedy []int32 `json:"greedy"`
	}
	require.NoError(t, json.Unmarshal(data, &examples))
	want := examples[0]
	require.NotEmpty(t, want.Greedy)

	app := newApplication(t, engine.Options{}, engine.Options{})
	m, err := model.Load(t.Context(), app.guest, dir, model.Options{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, m.Close()) }()
	// Steps of one token need the fewest pipelines.
	g, err := m.NewGenerator(model.GeneratorConfig{CacheType: engine.F32, Blocks: 4, StepTokens: 1})
	require.NoError(t, err)
	defer func() { assert.NoError(t, g.Close()) }()

	var got []int32
	for id, err := range g.Generate(t.Context(), model.Request{Prompt: want.Prompt, MaxTokens: len(want.Greedy)}) {
		require.NoError(t, err)
		got = append(got, id)
	}
	assert.Equal(t, want.Greedy, got)
}
