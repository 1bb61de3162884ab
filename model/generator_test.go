package model_test

import (
	"context"
	"encoding/json"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/paged"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

// An example is what transformers makes of a prompt.
type example struct {
	Text   string    `json:"prompt"`
	Prompt []int32   `json:"prompt_ids"`
	Greedy []int32   `json:"greedy"`
	Beams  []int32   `json:"beams"`
	Scores []float64 `json:"scores"`
}

const tinyTokens = 12

func readExamples(t testing.TB, path string) (examples []example) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &examples))
	require.NotEmpty(t, examples)
	return examples
}

func load(t testing.TB, dev *engine.Device, dir string) *model.Model {
	t.Helper()
	m, err := model.Load(t.Context(), dev, dir, model.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func newGenerator(t testing.TB, m *model.Model, config model.GeneratorConfig) *model.Generator {
	t.Helper()
	g, err := m.NewGenerator(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, g.Close()) })
	return g
}

// tiny returns a generator for a tiny model, with an f32 cache in blocks of 4.
func tiny(t *testing.T, name string, config model.GeneratorConfig) (*model.Generator, []example) {
	t.Helper()
	dir := filepath.Join("testdata/tiny", name)
	config.CacheType, config.BlockSize = engine.F32, 4
	return newGenerator(t, load(t, enginetest.Device(t), dir), config), readExamples(t, filepath.Join(dir, "expected.json"))
}

func collect(stream iter.Seq2[int32, error]) (ids []int32, err error) {
	for id, err := range stream {
		if err != nil {
			return ids, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func generate(t testing.TB, g *model.Generator, r model.Request) []int32 {
	t.Helper()
	ids, err := collect(g.Generate(t.Context(), r))
	require.NoError(t, err)
	return ids
}

func checkAlone(t *testing.T, g *model.Generator, examples []example, tokens int) {
	t.Helper()
	for i, e := range examples {
		assert.Equal(t, e.Greedy, generate(t, g, model.Request{Prompt: e.Prompt, MaxTokens: tokens}), "greedy %d", i)
		assert.Equal(t, e.Beams, generate(t, g, model.Request{Prompt: e.Prompt, MaxTokens: tokens, Beams: 4}), "beams %d", i)
	}
}

// checkBatched runs every example's greedy and beam search in one batch.
func checkBatched(t *testing.T, g *model.Generator, examples []example, tokens int) {
	t.Helper()
	var requests []model.Request
	var want [][]int32
	for _, e := range examples {
		requests = append(requests, model.Request{Prompt: e.Prompt, MaxTokens: tokens}, model.Request{Prompt: e.Prompt, MaxTokens: tokens, Beams: 4})
		want = append(want, e.Greedy, e.Beams)
	}
	streams, err := g.Start(t.Context(), requests...)
	require.NoError(t, err)
	for i, stream := range streams {
		ids, err := collect(stream)
		require.NoError(t, err)
		assert.Equal(t, want[i], ids, "request %d", i)
	}
	assert.Zero(t, g.Stats().Cache.Used)
}

func checkScores(t *testing.T, g *model.Generator, examples []example) {
	t.Helper()
	for _, e := range examples[1:] {
		scores, err := g.Score(t.Context(), e.Prompt)
		if e.Scores == nil {
			require.ErrorIs(t, err, model.ErrUnsupported)
			continue
		}
		require.NoError(t, err)
		assert.InDeltaSlice(t, e.Scores, scores, 1e-4)
	}
}

// A long prompt and then single tokens need few pipelines, which is what CI can
// afford as each card: their tiles take long to compile on a CPU driver.
func TestBriefly(t *testing.T) {
	g, examples := tiny(t, "qwen3", model.GeneratorConfig{Blocks: 32})
	e := examples[3]
	assert.Equal(t, e.Greedy, generate(t, g, model.Request{Prompt: e.Prompt, MaxTokens: tinyTokens}))
}

func TestArchitecturesMatchTransformers(t *testing.T) {
	for _, name := range []string{"llama", "llama3", "mistral", "qwen2", "qwen3", "smollm3", "t5", "flan-t5"} {
		t.Run(name, func(t *testing.T) {
			g, examples := tiny(t, name, model.GeneratorConfig{Blocks: 256})
			checkBatched(t, g, examples, tinyTokens)
			checkAlone(t, g, examples, tinyTokens)
			checkScores(t, g, examples)
		})
	}
}

func TestChunksAndPreemptionChangeNothing(t *testing.T) {
	for name, blocks := range map[string]int{"llama": 26, "mistral": 18, "qwen2": 26, "flan-t5": 26} {
		t.Run(name, func(t *testing.T) {
			g, examples := tiny(t, name, model.GeneratorConfig{Blocks: blocks, StepTokens: 14})
			checkBatched(t, g, examples, tinyTokens)
			assert.Positive(t, g.Stats().Preemptions)
		})
	}
}

func TestWindowLetsAPromptExceedThePool(t *testing.T) {
	g, examples := tiny(t, "mistral", model.GeneratorConfig{Blocks: 6})
	assert.Equal(t, examples[3].Greedy, generate(t, g, model.Request{Prompt: examples[3].Prompt, MaxTokens: tinyTokens}))
}

func TestRequestThatOutgrowsThePoolFails(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{Blocks: 6})
	_, err := collect(g.Generate(t.Context(), model.Request{Prompt: examples[3].Prompt}))
	assert.ErrorContains(t, err, "41 tokens, and the whole cache holds 24")

	ids, err := collect(g.Generate(t.Context(), model.Request{Prompt: examples[2].Prompt}))
	require.ErrorIs(t, err, paged.ErrOutOfBlocks)
	assert.Equal(t, examples[2].Greedy[:24-19+1], ids)
	assert.Zero(t, g.Stats().Cache.Used)
}

func TestPrefixIsReused(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{})
	request := model.Request{Prompt: examples[3].Prompt, MaxTokens: 1}
	generate(t, g, request)
	assert.Equal(t, examples[3].Greedy[:1], generate(t, g, request))
	assert.EqualValues(t, 41+1, g.Stats().Computed)
}

func TestStartSharesStepsOfOneSubmission(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{})
	checkBatched(t, g, examples, tinyTokens) // which runs the device's self-checks
	g, _ = tiny(t, "llama", model.GeneratorConfig{})
	before := enginetest.Device(t).Stats().Submissions
	checkBatched(t, g, examples, tinyTokens)
	assert.EqualValues(t, tinyTokens, g.Stats().Steps)
	assert.EqualValues(t, tinyTokens, enginetest.Device(t).Stats().Submissions-before)
	assert.EqualValues(t, 8*tinyTokens, g.Stats().Generated)
}

func TestGoroutinesShareAGenerator(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{Blocks: 30, StepTokens: 16})
	var group sync.WaitGroup
	for _, e := range slices.Repeat(examples, 3) {
		group.Go(func() {
			ids, err := collect(g.Generate(t.Context(), model.Request{Prompt: e.Prompt, MaxTokens: tinyTokens}))
			assert.NoError(t, err)
			assert.Equal(t, e.Greedy, ids)
			g.Holdings()
		})
	}
	group.Wait()
}

func TestGenerationStopsAtTheContextsEnd(t *testing.T) {
	g, _ := tiny(t, "llama", model.GeneratorConfig{})
	assert.Len(t, generate(t, g, model.Request{Prompt: make([]int32, 125), MaxTokens: 50}), 4)
}

// endless returns a generator whose requests run for as long as a test needs.
func endless(t *testing.T) *model.Generator {
	dir := variant(t, "llama", map[string]any{"max_position_embeddings": 1 << 20})
	return newGenerator(t, load(t, enginetest.Device(t), dir), model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 1 << 15})
}

func TestCancellingFreesOneRequest(t *testing.T) {
	g := endless(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelled, err := g.Start(ctx, model.Request{Prompt: []int32{1, 2, 3}, Label: "cancelled"})
	require.NoError(t, err)
	left, err := g.Start(t.Context(), model.Request{Prompt: []int32{4, 5, 6, 7, 8}, Label: "left"})
	require.NoError(t, err)
	step := func() { generate(t, g, model.Request{Prompt: []int32{9}, MaxTokens: 2}) }

	step()
	holdings := g.Holdings()
	require.Len(t, holdings, 2)
	for i, label := range []string{"cancelled", "left"} {
		assert.Equal(t, label, holdings[i].Label)
		assert.Len(t, holdings[i].Blocks, (holdings[i].Tokens+3)/4)
		assert.NotContains(t, holdings[1-i].Blocks, holdings[i].Blocks[0])
	}

	cancel()
	_, err = collect(cancelled[0])
	require.ErrorIs(t, err, context.Canceled)
	step()
	require.Len(t, g.Holdings(), 1)
	assert.Equal(t, "left", g.Holdings()[0].Label)

	for _, err := range left[0] {
		require.NoError(t, err)
		break
	}
	step()
	assert.Zero(t, g.Stats().Cache.Used)
}

func TestCloseEndsRequestsAndFreesMemory(t *testing.T) {
	dev := enginetest.Device(t)
	g := endless(t)
	generate(t, g, model.Request{Prompt: []int32{1}, MaxTokens: 2})
	streams, err := g.Start(t.Context(), model.Request{Prompt: []int32{1}})
	require.NoError(t, err)
	before, pool := dev.Stats().LiveBytes, g.Stats().Cache.TotalBytes
	require.NoError(t, g.Close())
	assert.LessOrEqual(t, dev.Stats().LiveBytes, before-pool)

	_, err = collect(streams[0])
	require.ErrorIs(t, err, engine.ErrClosed)
	_, err = collect(g.Generate(t.Context(), model.Request{Prompt: []int32{1}}))
	require.ErrorIs(t, err, engine.ErrClosed)
}

func TestClosedModelFailsRequests(t *testing.T) {
	for _, name := range []string{"qwen3", "t5"} {
		m := load(t, enginetest.Device(t), "testdata/tiny/"+name)
		g := newGenerator(t, m, model.GeneratorConfig{})
		require.NoError(t, m.Close())
		_, err := collect(g.Generate(t.Context(), model.Request{Prompt: []int32{1}}))
		require.ErrorIs(t, err, engine.ErrClosed)
		assert.Zero(t, g.Stats().Cache.Used)

		_, err = m.NewGenerator(model.GeneratorConfig{})
		require.ErrorIs(t, err, engine.ErrClosed)
	}
}

func TestSamplingFollowsItsSeed(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{})
	request := model.Request{Prompt: examples[1].Prompt, MaxTokens: tinyTokens, Temperature: 1, TopP: 0.9, Seed: 7}
	first := generate(t, g, request)
	assert.Equal(t, first, generate(t, g, request))
	request.Seed++
	assert.NotEqual(t, first, generate(t, g, request))
	request.TopP = 1e-9
	assert.Equal(t, examples[1].Greedy, generate(t, g, request))
}

func TestBadRequests(t *testing.T) {
	g, _ := tiny(t, "llama", model.GeneratorConfig{})
	one := []int32{1}
	for message, request := range map[string]model.Request{
		"prompt is empty": {},
		"129 tokens, and the model's context holds 128":       {Prompt: make([]int32, 129)},
		"token 2 of the prompt is 75, outside the vocabulary": {Prompt: []int32{1, 75}},
		"is -1, outside":     {Prompt: []int32{-1}},
		"MaxTokens is -1":    {Prompt: one, MaxTokens: -1},
		"Temperature is NaN": {Prompt: one, Temperature: math.NaN()},
		"TopP is 1.5":        {Prompt: one, TopP: 1.5},
		"Beams is 38":        {Prompt: one, Beams: 38},
		"does not sample":    {Prompt: one, Beams: 2, Temperature: 1},
	} {
		_, err := g.Start(t.Context(), model.Request{Prompt: one}, request)
		require.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, message)
		assert.ErrorContains(t, err, "request 2 of 2")
	}
	stats := g.Stats()
	assert.Zero(t, stats.Waiting+stats.Running+int(stats.Steps))
}
