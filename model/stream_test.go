package model_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

// reciting returns a request whose hook makes the model say a text, and then say it again.
func reciting(t *testing.T, text string) model.Request {
	ids, err := chatTokenizer(t).Encode(text, tokenizer.WithoutSpecial)
	require.NoError(t, err)
	hook := func(generated []int32, logits []float32) error {
		logits[ids[len(generated)%len(ids)]] = 1000
		return nil
	}
	return model.Request{Prompt: []int32{startOfTurn}, MaxTokens: len(ids), Hook: hook}
}

func TestEventsSayWhyTheTextEnds(t *testing.T) {
	words := chatTokenizer(t)
	x, _ := words.ID("x")
	g := chatGenerator(t, variant(t, "llama", nil), 256)
	for name, c := range map[string]struct {
		recited, want string
		change        func(*model.Request)
		finish        model.FinishReason
	}{
		"length":                   {"one two", "one two", func(*model.Request) {}, model.FinishLength},
		"context":                  {"q", "qq", func(r *model.Request) { r.Prompt, r.MaxTokens = make([]int32, 127), 3 }, model.FinishContext},
		"stop token":               {"a fox", "a fo", func(r *model.Request) { r.StopTokens = []int32{x} }, model.FinishStop},
		"stop string":              {"a quiet quiz, q", "a quiet ", func(r *model.Request) { r.Stop = []string{", q", "quiz"} }, model.FinishStop},
		"stop string at the limit": {"a quiz", "a ", func(r *model.Request) { r.Stop = []string{"quiz"} }, model.FinishStop},
		"half a stop string":       {"a qui", "a qui", func(r *model.Request) { r.Stop = []string{"quiz"} }, model.FinishLength},
		"a special token's name":   {"a<|im_start|>b", "a", func(r *model.Request) { r.Stop = []string{"<|im_start|>"} }, model.FinishStop},
		"end of a turn":            {"a<|im_end|>b", "a", func(r *model.Request) { r.Chat = true }, model.FinishEnd},
		"the same outside a chat":  {"a<|im_end|>b", "ab", func(*model.Request) {}, model.FinishLength},
	} {
		request := reciting(t, c.recited)
		c.change(&request)
		a := hearAll(t, g, request)[0]
		require.NoError(t, a.err, name)
		assert.Equal(t, c.want, a.text, name)
		assert.Equal(t, c.finish, a.finish, name)
		assert.Equal(t, a.ids, generate(t, g, request), name)
	}
}

func TestBeamsEndAtStopTokensAsAtEndTokens(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{})
	request := model.Request{Prompt: examples[1].Prompt, MaxTokens: tinyTokens, Beams: 4}
	last := examples[1].Beams[4:9]
	want := hearAll(t, smallGenerator(t, variant(t, "llama", object{"eos_token_id": last})), request)[0]
	require.Equal(t, model.FinishEnd, want.finish)
	request.StopTokens = last
	got := hearAll(t, g, request)[0]
	assert.Equal(t, want.ids, got.ids)
	assert.Equal(t, model.FinishStop, got.finish)
}

func TestLogProbsAreTheModelsOwn(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{})
	e := examples[2]
	for at := 1; at < 6; at++ {
		var want []float64
		generate(t, g, model.Request{Prompt: e.Prompt[:at], MaxTokens: 1, Hook: func(_ []int32, logits []float32) error {
			want = reference.LogSoftmax(logits)
			return nil
		}})
		request := model.Request{Prompt: e.Prompt[:at], MaxTokens: 1, Temperature: 0.5, LogitBias: map[int32]float32{e.Prompt[at]: 100}, Alternatives: 7}
		for event, err := range g.Events(t.Context(), request) {
			require.NoError(t, err)
			assert.InDelta(t, e.Scores[at-1], event.LogProb, 1e-4, "as in transformers")
			require.Len(t, event.Alternatives, 7)
			for rank, id := range reference.Ranking(want)[:7] {
				assert.Equal(t, id, event.Alternatives[rank].Token)
				assert.InDelta(t, want[id], event.Alternatives[rank].LogProb, 1e-4)
			}
		}
	}
}

func TestPollNeverWaits(t *testing.T) {
	g, examples := tiny(t, "llama", model.GeneratorConfig{})
	gate := make(chan struct{})
	request := model.Request{Prompt: examples[1].Prompt, MaxTokens: tinyTokens, Hook: func([]int32, []float32) error {
		<-gate
		return nil
	}}
	streams, err := g.Submit(t.Context(), request, request)
	require.NoError(t, err)
	events, done, err := streams[0].Poll()
	assert.True(t, events == nil && !done && err == nil)
	streams[1].Cancel()
	_, done, err = streams[1].Poll()
	assert.True(t, done)
	assert.ErrorIs(t, err, context.Canceled)

	close(gate)
	var ids []int32
	require.Eventually(t, func() bool {
		events, done, err = streams[0].Poll()
		for _, e := range events {
			ids = append(ids, e.Token)
		}
		return done
	}, time.Minute, time.Millisecond)
	require.NoError(t, err)
	assert.Equal(t, examples[1].Greedy, ids)
}
