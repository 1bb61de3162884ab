package model_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/model"
)

func loadTiny(t *testing.T, name string) *model.Model {
	return load(t, enginetest.Device(t), "testdata/tiny/"+name)
}

// onlyTwoTokens leaves tokens 10 and 11. A text of those repeats itself, and goes on in both ways.
func onlyTwoTokens() map[int32]float32 { return map[int32]float32{10: 50, 11: 50} }

func TestDraftsChangeNoGreedyToken(t *testing.T) {
	names := []string{"llama", "flan-t5"}
	if !testing.Short() {
		names = append(names, "mistral", "qwen2")
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			g, examples := tiny(t, name, model.GeneratorConfig{DraftModel: loadTiny(t, name)})
			for _, e := range examples {
				before := g.Stats()
				assert.Equal(t, e.Greedy, generate(t, g, model.Request{Prompt: e.Prompt, MaxTokens: tinyTokens, Draft: model.ModelDraft}))
				if name != "qwen2" { // a draft's penalty does not see its own guesses
					assert.LessOrEqual(t, g.Stats().Steps-before.Steps, int64(5), "a model guesses its own tokens: 1, 4, 4, 2 and 1 a step")
				}

				request := model.Request{Prompt: e.Prompt, MaxTokens: 60, LogitBias: onlyTwoTokens()}
				want := generate(t, g, request)
				before, request.Draft = g.Stats(), model.NGramDraft
				assert.Equal(t, want, generate(t, g, request))
				assert.Greater(t, g.Stats().Accepted, before.Accepted)
			}
		})
	}
}

// Log-probabilities show any key that a path has left in the wrong place.
func TestDraftsChangeNoSeededToken(t *testing.T) {
	drafters := map[string]string{"llama": "mistral"}
	if !testing.Short() {
		drafters["mistral"], drafters["flan-t5"] = "mistral", "t5"
	}
	for name, other := range drafters {
		t.Run(name, func(t *testing.T) {
			small := loadTiny(t, other)
			roomy, _ := tiny(t, name, model.GeneratorConfig{DraftModel: small})
			tight, _ := tiny(t, name, model.GeneratorConfig{DraftModel: small, Blocks: 22, StepTokens: 32})
			requests := rapid.SliceOfN(anyRequest, 6, 6).Example(3)
			for i := range requests {
				requests[i].MaxTokens += 30
				if i < 4 {
					requests[i].LogitBias, requests[i].StopTokens, requests[i].Temperature = onlyTwoTokens(), nil, 3
				}
			}
			want := hearAll(t, roomy, requests...)
			for i := range requests {
				requests[i].Draft = []model.Draft{model.NGramDraft, model.ModelDraft}[i%2]
			}
			hook := model.Request{Prompt: []int32{1}, MaxTokens: 9, Hook: func([]int32, []float32) error { return nil }}
			batched, preempted := hearAll(t, roomy, append(slices.Clip(requests), hook)...), hearAll(t, tight, requests...)
			for i, r := range requests {
				assertSameAnswer(t, want[i], hearAll(t, roomy, r)[0], "request %d alone", i)
				assertSameAnswer(t, want[i], batched[i], "request %d batched", i)
				assertSameAnswer(t, want[i], preempted[i], "request %d in a small pool", i)
			}
			assert.Positive(t, min(roomy.Stats().Accepted, tight.Stats().Accepted))
			assert.Zero(t, roomy.Stats().Cache.Used+tight.Stats().Cache.Used)
		})
	}
}

// The text's end went on with 10 and later with 11, which is the tree's first branch. The second wins.
func TestTheSecondBranchOfATreeIsKept(t *testing.T) {
	g, _ := tiny(t, "llama", model.GeneratorConfig{})
	request := model.Request{
		Prompt: []int32{8, 9, 4, 5, 6, 10, 10, 2, 4, 5, 6, 10, 11, 3, 4, 5, 6}, MaxTokens: 5,
		LogitBias: map[int32]float32{10: 50}, LogProbs: true, Draft: model.NGramDraft,
	}
	got := hearAll(t, g, request)[0]
	assert.EqualValues(t, 3, g.Stats().Drafted)
	assert.EqualValues(t, 1, g.Stats().Accepted)

	fresh, _ := tiny(t, "llama", model.GeneratorConfig{})
	text := slices.Concat(request.Prompt, got.ids)
	want, err := fresh.Score(t.Context(), text)
	require.NoError(t, err)
	assert.InDeltaSlice(t, want[len(request.Prompt)-1:], got.logProbs, 1e-4)
	assert.Equal(t, 1, computedBy(g, func() {
		scores, err := g.ScoreFrom(t.Context(), text, len(text)-1)
		require.NoError(t, err)
		assert.InDelta(t, want[len(want)-1], scores[0], 1e-4)
	}), "the path's blocks are offered")
}

// Pearson's test of the first four tokens, against their exact joint distribution.
func TestDraftsKeepTheDistribution(t *testing.T) {
	const draws, tokens = 1200, 4
	const chiSquared15At999 = 37.7 // 16 outcomes; a right sampler passes for 99.9% of sets of seeds
	g, _ := tiny(t, "llama", model.GeneratorConfig{DraftModel: loadTiny(t, "mistral")})
	request := model.Request{
		Prompt: []int32{10, 10, 10, 11, 10, 11, 11, 11, 10, 10, 11, 10}, MaxTokens: tokens + 1, Temperature: 4, TopK: 2, LogitBias: onlyTwoTokens(),
	}
	expected := make([]float64, 1<<tokens)
	for outcome := range expected {
		expected[outcome] = draws
		generate(t, g, model.Request{Prompt: request.Prompt, MaxTokens: tokens, Hook: func(generated []int32, logits []float32) error {
			next := outcome >> len(generated) & 1
			expected[outcome] *= math.Exp(reference.LogSoftmax([]float32{logits[10] / 4, logits[11] / 4})[next])
			logits[10+next] = 1000
			return nil
		}})
	}
	require.Greater(t, slices.Min(expected), 5.0)

	drafts := []model.Draft{model.NGramDraft}
	if !testing.Short() {
		drafts = append(drafts, model.ModelDraft)
	}
	for _, request.Draft = range drafts {
		before, observed := g.Stats(), make([]float64, len(expected))
		for range draws / 16 {
			batch := slices.Repeat([]model.Request{request}, 16)
			for i := range batch {
				request.Seed++
				batch[i].Seed = request.Seed
			}
			for _, a := range hearAll(t, g, batch...) {
				outcome := 0
				for i, id := range a.ids[:tokens] {
					outcome |= int(id-10) << i
				}
				observed[outcome]++
			}
		}
		statistic := 0.0
		for i, want := range expected {
			statistic += (observed[i] - want) * (observed[i] - want) / want
		}
		assert.Less(t, statistic, chiSquared15At999)
		drafted, accepted := g.Stats().Drafted-before.Drafted, g.Stats().Accepted-before.Accepted
		assert.Greater(t, min(accepted, drafted-accepted), int64(draws/4), "many guesses were right, and many wrong")
	}
}

func TestDraftsThatKeepFailingBackOff(t *testing.T) {
	g, _ := tiny(t, "llama", model.GeneratorConfig{DraftModel: loadTiny(t, "mistral")})
	generate(t, g, model.Request{Prompt: []int32{1}, MaxTokens: 120, Draft: model.ModelDraft})
	assert.Positive(t, g.Stats().Drafted)
	assert.LessOrEqual(t, g.Stats().Drafted, int64(6*3), "six tries of three guesses")
}

func TestBadDraftModels(t *testing.T) {
	m, small := loadTiny(t, "llama"), loadTiny(t, "llama")
	_, err := m.NewGenerator(model.GeneratorConfig{DraftModel: loadTiny(t, "t5")})
	require.ErrorIs(t, err, engine.ErrInvalid)
	assert.ErrorContains(t, err, "both or neither must have an encoder")
	_, err = m.NewGenerator(model.GeneratorConfig{DraftModel: load(t, enginetest.Device(t), withVocabulary(t, 2000, 2))})
	assert.ErrorContains(t, err, "a vocabulary of 2000 and the model one of 75")

	g := newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, DraftModel: small})
	require.NoError(t, small.Close())
	answers := hearAll(t, g, model.Request{Prompt: []int32{1}, MaxTokens: 9, Draft: model.ModelDraft}, model.Request{Prompt: []int32{1}, MaxTokens: 9})
	require.ErrorIs(t, answers[0].err, engine.ErrClosed)
	assert.ErrorContains(t, answers[0].err, "the draft model")
	assert.Len(t, answers[1].ids, 9)
}

// Two models of one tokenizer may pad their vocabularies differently, and the smaller may have a shorter context.
func TestDraftModelsOfOtherSizes(t *testing.T) {
	padded := load(t, enginetest.Device(t), withVocabulary(t, 128, 2))
	short := load(t, enginetest.Device(t), variant(t, "llama", object{"max_position_embeddings": 16}))
	for _, pair := range [][2]*model.Model{{padded, short}, {loadTiny(t, "llama"), padded}} {
		g := newGenerator(t, pair[0], model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, DraftModel: pair[1]})
		request := model.Request{Prompt: []int32{1, 2}, MaxTokens: 40, Temperature: 2, Seed: 1}
		want := generate(t, g, request)
		request.Draft = model.ModelDraft
		assert.Equal(t, want, generate(t, g, request))
	}
}
