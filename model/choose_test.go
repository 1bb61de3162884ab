package model_test

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/model"
)

const tinyVocabulary = 75

var minusInfinity = float32(math.Inf(-1))

// hearAll starts requests together.
func hearAll(t testing.TB, g *model.Generator, requests ...model.Request) (answers []answer) {
	t.Helper()
	streams, err := g.Submit(t.Context(), requests...)
	require.NoError(t, err)
	for _, s := range streams {
		answers = append(answers, hear(s))
	}
	return answers
}

// assertSameAnswer allows for the last bits of logits, which depend on a step's shape.
func assertSameAnswer(t *testing.T, want, got answer, what ...any) {
	t.Helper()
	require.NoError(t, got.err, what...)
	require.Equal(t, want.ids, got.ids, what...)
	assert.Equal(t, want.finish, got.finish, what...)
	assert.InDeltaSlice(t, want.logProbs, got.logProbs, 1e-3, what...)
}

// anyRequest draws a request with any of the options that change logits or sample.
var anyRequest = rapid.Custom(func(t *rapid.T) model.Request {
	token := rapid.Int32Range(0, tinyVocabulary-1)
	return model.Request{
		Prompt: rapid.SliceOfN(token, 1, 20).Draw(t, "prompt"), MaxTokens: rapid.IntRange(8, 24).Draw(t, "tokens"),
		Temperature:       rapid.SampledFrom([]float64{0.7, 0, 3}).Draw(t, "temperature"),
		TopK:              rapid.SampledFrom([]int{0, 3, 20}).Draw(t, "top-k"),
		TopP:              rapid.SampledFrom([]float64{0, 0.8}).Draw(t, "top-p"),
		MinP:              rapid.SampledFrom([]float64{0, 0.1}).Draw(t, "min-p"),
		RepetitionPenalty: rapid.SampledFrom([]float64{0, 0.5, 1.7}).Draw(t, "repetition"),
		PresencePenalty:   rapid.SampledFrom([]float64{0, -2, 1}).Draw(t, "presence"),
		FrequencyPenalty:  rapid.SampledFrom([]float64{0, 0.4}).Draw(t, "frequency"),
		LogitBias:         rapid.MapOfN(token, rapid.SampledFrom([]float32{3, -1, minusInfinity}), 0, 9).Draw(t, "bias"),
		StopTokens:        rapid.SliceOfN(token, 0, 3).Draw(t, "stops"),
		Seed:              rapid.Uint64().Draw(t, "seed"), LogProbs: true,
	}
})

// The ids are those of the last release, which drew on the host.
func TestSeededOutputStaysAsItWas(t *testing.T) {
	g, _ := tiny(t, "llama", model.GeneratorConfig{})
	request := model.Request{Prompt: []int32{5, 9, 33}, MaxTokens: 24, Temperature: 1, Seed: 7}
	assert.Equal(t, []int32{74, 49, 1, 12, 23, 16, 16, 34, 61, 46, 24, 59, 70, 58, 13, 61, 71, 26, 68, 1, 28, 71, 42, 24}, generate(t, g, request))
	request.Temperature, request.TopP = 3, 0.9
	assert.Equal(t, []int32{17, 68, 3, 46, 35, 32, 27, 71, 2, 51, 8, 9, 3, 45, 31, 34, 30, 65, 39, 23, 46, 49, 28, 58}, generate(t, g, request))
}

// referenceAnswer runs a request with a hook that chooses every token by the reference.
func referenceAnswer(t *testing.T, g *model.Generator, r model.Request) answer {
	random := rand.New(rand.NewPCG(r.Seed, 0))
	var logProbs []float64
	hook := func(generated []int32, logits []float32) error {
		scores := reference.Adjustment{
			Bias: r.LogitBias, Repetition: cmp.Or(r.RepetitionPenalty, 1), Given: r.Prompt, Generated: generated,
			Presence: r.PresencePenalty, Frequency: r.FrequencyPenalty,
		}.Apply(logits)
		chances := reference.Sampling{Temperature: r.Temperature, TopK: r.TopK, TopP: r.TopP, MinP: r.MinP}.Chances(scores)
		id := reference.Draw(chances, random.Float64())
		logProbs = append(logProbs, reference.LogSoftmax(logits)[id])
		logits[id] = 1000
		return nil
	}
	a := hearAll(t, g, model.Request{Prompt: r.Prompt, MaxTokens: r.MaxTokens, StopTokens: r.StopTokens, Hook: hook})[0]
	require.NoError(t, a.err)
	a.logProbs = logProbs
	return a
}

func TestOptionsGiveTheReferencesTokensAloneAndBatched(t *testing.T) {
	roomy, _ := tiny(t, "llama", model.GeneratorConfig{})
	tight, _ := tiny(t, "llama", model.GeneratorConfig{Blocks: 24, StepTokens: 14})
	requests := rapid.SliceOfN(anyRequest, 24, 24).Example(1)
	batched, preempted := hearAll(t, roomy, requests...), hearAll(t, tight, requests...)
	for i, r := range requests {
		want := referenceAnswer(t, roomy, r)
		assertSameAnswer(t, want, hearAll(t, roomy, r)[0], "request %d alone", i)
		assertSameAnswer(t, want, batched[i], "request %d batched", i)
		assertSameAnswer(t, want, preempted[i], "request %d in a small pool", i)
	}
	assert.Positive(t, tight.Stats().Preemptions)
	assert.Zero(t, roomy.Stats().Cache.Used+tight.Stats().Cache.Used)
}

func TestARequestCanTurnOffTheModelsPenalty(t *testing.T) {
	g, examples := tiny(t, "qwen2", model.GeneratorConfig{})
	request := model.Request{Prompt: examples[3].Prompt, MaxTokens: 60, RepetitionPenalty: 1}
	off := generate(t, g, request)
	assert.Equal(t, referenceAnswer(t, g, request).ids, off)
	request.RepetitionPenalty = 0
	assert.NotEqual(t, off, generate(t, g, request))
}

// The step after the stop token's is in flight before that token is read. Its
// tokens were unknown when its blocks were reserved, and are found all the same.
func TestStepsOverlapAndTheirBlocksAreReused(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{WorkBudget: time.Minute}) // so that no step is long, even on a busy machine
	for _, penalty := range []float64{0, 0.5} {
		g := newGenerator(t, load(t, dev, "testdata/tiny/llama"), model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4})
		request := model.Request{Prompt: []int32{5, 9, 33}, MaxTokens: 18, Temperature: 1, Seed: 7, PresencePenalty: penalty}
		ids := generate(t, g, request)
		assert.EqualValues(t, 18, g.Stats().Steps, "no step is queued beyond MaxTokens")

		next := model.Request{Prompt: slices.Concat(request.Prompt, ids), MaxTokens: 1}
		assert.Equal(t, 1, computedBy(g, func() { generate(t, g, next) }))

		request.StopTokens = ids[3:4]
		assert.Equal(t, len(request.Prompt)+4, computedBy(g, func() { assert.Equal(t, ids[:4], generate(t, g, request)) }))
		assert.Zero(t, g.Stats().Cache.Used)
	}
}

// With so small a budget every step is several submissions, and none overlaps another.
func TestLongStepsGiveTheSameTokens(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{WorkBudget: 2 * time.Microsecond})
	config := model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 64}
	g := newGenerator(t, load(t, dev, "testdata/tiny/llama"), config)
	usual, _ := tiny(t, "llama", config)
	requests := rapid.SliceOfN(anyRequest, 3, 3).Example(2)
	want := hearAll(t, usual, requests...)
	for i, got := range hearAll(t, g, requests...) {
		assertSameAnswer(t, want[i], got, "request %d", i)
	}
	assert.Greater(t, dev.Stats().Submissions, 2*g.Stats().Steps)
}

func TestAHookChangesLogitsBeforeTheOtherOptions(t *testing.T) {
	g, _ := tiny(t, "llama", model.GeneratorConfig{})
	var seen [][]int32
	request := model.Request{
		Prompt: []int32{1}, MaxTokens: 3, LogitBias: map[int32]float32{11: 2}, Alternatives: 5,
		Hook: func(generated []int32, logits []float32) error {
			seen = append(seen, slices.Clone(generated))
			for id := range logits {
				logits[id] = minusInfinity
			}
			logits[10+len(generated)], logits[20] = 0, 1
			return nil
		},
	}
	var ids []int32
	for e, err := range g.Events(t.Context(), request) {
		require.NoError(t, err)
		require.Len(t, e.Alternatives, 2, "banned tokens are no alternatives")
		assert.InDelta(t, -math.Log(1+math.E), e.Alternatives[1].LogProb, 1e-5)
		ids = append(ids, e.Token)
	}
	assert.Equal(t, []int32{20, 11, 20}, ids)
	assert.Equal(t, [][]int32{{}, {20}, {20, 11}}, seen)
}

func TestABadHookFailsItsRequestAlone(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{})
	e, refusal := examples[1], errors.New("no more")
	banAll := func(logits []float32) { copy(logits, slices.Repeat([]float32{minusInfinity}, len(logits))) }
	cases := []struct {
		misbehave func(logits []float32) error
		kind      error
		message   string
	}{
		{func([]float32) error { panic("out of ideas") }, model.ErrHook, "it panicked: out of ideas"},
		{func([]float32) error { runtime.Goexit(); return nil }, model.ErrHook, "Goexit"},
		{func([]float32) error { return refusal }, refusal, "hook failed: no more"},
		{func(l []float32) error { l[7] = float32(math.NaN()); return nil }, model.ErrHook, "token 7 to NaN"},
		{func(l []float32) error { l[8] = -minusInfinity; return nil }, model.ErrHook, "token 8 to +Inf"},
		{func(l []float32) error { banAll(l); return nil }, model.ErrNoToken, "every logit"},
		{func(l []float32) error { banAll(l[1:]); return nil }, model.ErrNoToken, "together ban them all"},
	}
	requests := []model.Request{{Prompt: e.Prompt, MaxTokens: tinyTokens}, {Prompt: e.Prompt, MaxTokens: tinyTokens, Beams: 4}}
	for _, c := range cases {
		hook := func(generated []int32, logits []float32) error {
			if len(generated) < 2 {
				return nil
			}
			return c.misbehave(logits)
		}
		requests = append(requests, model.Request{Prompt: e.Prompt, Hook: hook, LogitBias: map[int32]float32{0: minusInfinity}})
	}
	for _, first := range []int{0, 1} { // without beams, steps overlap
		answers := hearAll(t, g, slices.Delete(slices.Clone(requests), first, first+1)...)
		assert.Equal(t, [][]int32{e.Beams, e.Greedy}[first], answers[0].ids)
		for i, c := range cases {
			assert.Equal(t, e.Greedy[:2], answers[1+i].ids)
			require.ErrorIs(t, answers[1+i].err, c.kind)
			assert.ErrorContains(t, answers[1+i].err, c.message)
		}
		assert.Zero(t, g.Stats().Cache.Used)
	}
}

func TestBadOptions(t *testing.T) {
	g, _ := tiny(t, "llama", model.GeneratorConfig{})
	for message, request := range map[string]model.Request{
		"TopK is -1":                   {TopK: -1},
		"MinP is 1.5":                  {MinP: 1.5},
		"RepetitionPenalty is -1":      {RepetitionPenalty: -1},
		"PresencePenalty is NaN":       {PresencePenalty: math.NaN()},
		"FrequencyPenalty is +Inf":     {FrequencyPenalty: math.Inf(1)},
		"LogitBias has token 75":       {LogitBias: map[int32]float32{75: 1}},
		"LogitBias of token 3 is +Inf": {LogitBias: map[int32]float32{3: -minusInfinity}},
		"Alternatives is 33":           {Alternatives: 33},
		"StopTokens has -2":            {StopTokens: []int32{-2}},
		`Stop has ""`:                  {Stop: []string{""}},
		"need a Tokenizer":             {Stop: []string{"."}},
		"beam search takes no":         {Beams: 2, LogProbs: true},
		"Draft is 9":                   {Draft: 9},
		"needs a DraftModel":           {Draft: model.ModelDraft},
	} {
		request.Prompt = []int32{1}
		_, err := g.Submit(t.Context(), request)
		require.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, message)
	}
}
