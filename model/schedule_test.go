package model_test

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

// runTogether starts requests on a new generator with a pool of that many blocks.
func runTogether(ctx context.Context, t require.TestingT, m *model.Model, config model.GeneratorConfig, requests ...model.Request) ([][]int32, model.Stats) {
	config.CacheType, config.BlockSize = engine.F32, 4
	g, err := m.NewGenerator(config)
	require.NoError(t, err)
	defer func() { require.NoError(t, g.Close()) }()
	streams, err := g.Start(ctx, requests...)
	require.NoError(t, err)
	outputs := make([][]int32, len(streams))
	for i, stream := range streams {
		outputs[i], err = collect(stream)
		require.NoError(t, err, "request %d", i)
	}
	return outputs, g.Stats()
}

func TestPreemptedBeamsFitWhereTheyFitAlone(t *testing.T) {
	m := load(t, enginetest.Device(t), "testdata/tiny/llama")
	beams := model.Request{Prompt: []int32{6, 6, 7}, MaxTokens: 40, Beams: 4}
	want, alone := runTogether(t.Context(), t, m, model.GeneratorConfig{Blocks: 64}, beams)
	for spare := range 4 {
		older := model.Request{Prompt: []int32{1}, MaxTokens: 40}
		got, stats := runTogether(t.Context(), t, m, model.GeneratorConfig{Blocks: alone.PeakBlocks + spare}, older, beams)
		assert.Equal(t, want[0], got[1])
		assert.Positive(t, stats.Preemptions)
	}
}

// The pool is exactly as large as the hungriest request needs alone.
func TestRequestsThatFitAloneFinishTogether(t *testing.T) {
	models := map[string]*model.Model{}
	names := []string{"llama", "mistral", "qwen2", "flan-t5"}
	for _, name := range names {
		models[name] = load(t, enginetest.Device(t), "testdata/tiny/"+name)
	}
	request := rapid.Custom(func(rt *rapid.T) model.Request {
		r := model.Request{
			Prompt:    rapid.SliceOfN(rapid.Int32Range(6, 9), 1, 14).Draw(rt, "prompt"),
			MaxTokens: rapid.IntRange(12, 28).Draw(rt, "tokens"),
			Beams:     rapid.SampledFrom([]int{4, 3, 0}).Draw(rt, "beams"),
		}
		if r.Beams == 0 {
			r.Temperature, r.Seed = 1, rapid.Uint64().Draw(rt, "seed")
		}
		return r
	})
	preemptions := int64(0)
	for seed := range 12 {
		m, requests := models[names[seed%len(names)]], rapid.SliceOfN(request, 3, 4).Example(seed)
		config := model.GeneratorConfig{StepTokens: []int{4, 14, 256}[seed%3]}
		var want [][]int32
		for _, r := range requests {
			alone, stats := runTogether(t.Context(), t, m, model.GeneratorConfig{Blocks: 64, StepTokens: config.StepTokens}, r)
			want, config.Blocks = append(want, alone[0]), max(config.Blocks, stats.PeakBlocks)
		}
		got, stats := runTogether(t.Context(), t, m, config, requests...)
		assert.Equal(t, want, got, "seed %d", seed)
		assert.Zero(t, stats.Cache.Used)
		preemptions += stats.Preemptions
	}
	assert.Greater(t, preemptions, int64(12))
}

func TestWaitingRequestsLeaveWithTheirContext(t *testing.T) {
	dir := variant(t, "llama", object{"max_position_embeddings": 1 << 20})
	// The first request takes every step, so the others wait.
	config := model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 1 << 15, StepTokens: 1}
	g := newGenerator(t, load(t, enginetest.Device(t), dir), config)
	start := func(ctx context.Context, n int) []iter.Seq2[int32, error] {
		streams, err := g.Start(ctx, slices.Repeat([]model.Request{{Prompt: []int32{1}}}, n)...)
		require.NoError(t, err)
		return streams
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	start(t.Context(), 1)
	cancelled, staying := start(ctx, 50), start(t.Context(), 2)

	cancel()
	require.Eventually(t, func() bool { return g.Stats().Waiting == 2 && g.Stats().Running == 1 }, time.Minute, time.Millisecond)
	_, err := collect(cancelled[49])
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, g.Close())
	_, err = collect(staying[1])
	require.ErrorIs(t, err, engine.ErrClosed)
}

// With a wide feed-forward layer or vocabulary, activations would be most of a step's memory.
func TestActivationsAreAllocatedOnce(t *testing.T) {
	const stepTokens, inner = 64, 4096
	dev, dir := enginetest.Device(t), variant(t, "llama", object{"intermediate_size": inner})
	changeWeights(t, dir, func(tensors map[string]stored) {
		for name, s := range tensors {
			if at := slices.Index(s.shape, 40); at >= 0 {
				s.shape[at] = inner
				tensors[name] = stored{s.dtype, s.shape, make([]byte, 2*24*inner)}
			}
		}
	})
	m := load(t, dev, dir)
	before := dev.Stats().LiveBytes
	g := newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 32, StepTokens: stepTokens})
	const wide = 4 * stepTokens * inner
	atStart := dev.Stats().LiveBytes
	assert.InDelta(t, wide, atStart-before-g.Stats().Cache.TotalBytes, wide/10)

	// A recording's memory lives on after its step, so this sees what each shape took.
	for i, tokens := range []int{stepTokens, 1, 41, 2 * stepTokens} {
		generate(t, g, model.Request{Prompt: slices.Repeat([]int32{int32(i)}, tokens), MaxTokens: 1})
		assert.InDelta(t, atStart, dev.Stats().LiveBytes, wide/4, "%d tokens", tokens)
	}
}

// BenchmarkQueue should give a long/short near 1: the time for a request does not depend on how many wait.
func BenchmarkQueue(b *testing.B) {
	dev, err := engine.Open(engine.Options{})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, dev.Close()) })
	g := newGenerator(b, load(b, dev, "testdata/tiny/llama"), model.GeneratorConfig{})
	microsecondsEach := func(n int) float64 {
		requests := slices.Repeat([]model.Request{{Prompt: []int32{1}, MaxTokens: 1}}, n)
		began := time.Now()
		streams, err := g.Start(b.Context(), requests...)
		require.NoError(b, err)
		_, err = collect(streams[n-1])
		require.NoError(b, err)
		return time.Since(began).Seconds() * 1e6 / float64(n)
	}
	const few, many = 1000, 100000
	microsecondsEach(few) // compiles the pipelines
	short, long := math.Inf(1), math.Inf(1)
	for b.Loop() {
		mean := 0.0
		for range many / few {
			mean += microsecondsEach(few) * few / many
		}
		short, long = min(short, mean), min(long, microsecondsEach(many))
	}
	b.ReportMetric(short, fmt.Sprint("µs-each-of-", few))
	b.ReportMetric(long, fmt.Sprint("µs-each-of-", many))
	b.ReportMetric(long/short, "long/short")
}
