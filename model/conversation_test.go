package model_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

const innkeeper = "you keep an inn by the sea"

// talkative asks for a reply of n tokens, all of them text.
func talkative(n int) model.Request {
	ban := float32(math.Inf(-1))
	return model.Request{MaxTokens: n, LogProbs: true, LogitBias: map[int32]float32{unknownToken: ban, startOfTurn: ban, endOfTurn: ban}}
}

// saying asks for a reply whose tokens are the ones that its text encodes to.
func saying(text string) model.Request {
	return model.Request{Choices: []string{text}, MaxTokens: len(text), LogProbs: true}
}

func converse(t testing.TB, g *model.Generator, config model.ConversationConfig) *model.Conversation {
	t.Helper()
	c, err := g.NewConversation(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func say(t testing.TB, c *model.Conversation, text string, r model.Request) answer {
	t.Helper()
	s, err := c.Say(t.Context(), text, r)
	require.NoError(t, err)
	a := hear(s)
	require.NoError(t, a.err)
	return a
}

// computedBy returns how many tokens went through the model during work.
func computedBy(g *model.Generator, work func()) int {
	before := g.Stats().Computed
	work()
	return int(g.Stats().Computed - before)
}

// checkLastReply wants the log-probabilities that a fresh generator gives the last reply, after
// the template's prompt for the messages before it.
func checkLastReply(t *testing.T, fresh *model.Generator, c *model.Conversation, a answer) {
	t.Helper()
	messages := c.Messages()
	require.Equal(t, tokenizer.Message{Role: "assistant", Content: a.text}, messages[len(messages)-1])
	prompt, err := chatTokenizer(t).EncodeChat(messages[:len(messages)-1], nil)
	require.NoError(t, err)
	scores, err := fresh.Score(t.Context(), slices.Concat(prompt, a.ids))
	require.NoError(t, err)
	require.InDeltaSlice(t, scores[len(prompt)-1:], a.logProbs, 1e-3)
}

func TestATurnComputesOnlyWhatIsNew(t *testing.T) {
	g, fresh := chatGenerator(t, "testdata/tiny/llama", 0), chatGenerator(t, "testdata/tiny/llama", 0)
	c := converse(t, g, model.ConversationConfig{System: innkeeper})
	checkLastReply(t, fresh, c, say(t, c, "hi", saying("ahoy")))

	// The reply's last token, the end of its turn, "<|im_start|>u:ale<|im_end|><|im_start|>a:", and two of the reply.
	const newTokens, lookahead = 2 + 10 + 2, 1
	var a answer
	assert.InDelta(t, newTokens, computedBy(g, func() { a = say(t, c, "ale", saying("cup")) }), lookahead)
	checkLastReply(t, fresh, c, a)

	require.True(t, c.Undo())
	assert.Len(t, c.Messages(), 3)
	assert.Less(t, computedBy(g, func() { a = say(t, c, "gum", saying("cup")) }), newTokens)
	checkLastReply(t, fresh, c, a)

	assert.True(t, c.Undo())
	assert.True(t, c.Undo())
	assert.False(t, c.Undo())
	assert.Equal(t, []tokenizer.Message{{Role: "system", Content: innkeeper}}, c.Messages())
	require.NoError(t, c.Close())
	assert.Zero(t, g.Stats().Cache.Used)
}

func TestRepliesByBeamsAndDrafts(t *testing.T) {
	g, fresh := chatGenerator(t, "testdata/tiny/llama", 0), chatGenerator(t, "testdata/tiny/llama", 0)
	c := converse(t, g, model.ConversationConfig{})
	for _, r := range []model.Request{{MaxTokens: 4, Beams: 3}, {MaxTokens: 12, Draft: model.NGramDraft}} {
		got := say(t, c, "no no no", r)
		messages := c.Messages()
		var err error
		r.Prompt, err = chatTokenizer(t).EncodeChat(messages[:len(messages)-1], nil)
		require.NoError(t, err)
		r.Chat, r.Draft = true, 0
		assert.Equal(t, generate(t, fresh, r), got.ids)
		checkLastReply(t, fresh, c, say(t, c, "hi", talkative(2)))
	}
}

func TestConversationsShareTheirSystemPrompt(t *testing.T) {
	g := chatGenerator(t, "testdata/tiny/llama", 0)
	first := converse(t, g, model.ConversationConfig{System: innkeeper})
	whole := computedBy(g, func() { require.NoError(t, first.Prefill(t.Context())) })
	used := g.Stats().Cache.Used

	fork, err := first.Fork()
	require.NoError(t, err)
	assert.Zero(t, computedBy(g, func() { require.NoError(t, fork.Prefill(t.Context())) }))
	assert.Equal(t, used, g.Stats().Cache.Used)

	second := converse(t, g, model.ConversationConfig{System: innkeeper})
	assert.LessOrEqual(t, computedBy(g, func() { require.NoError(t, second.Prefill(t.Context())) }), 4, "of %d", whole)
	assert.Equal(t, used+1, g.Stats().Cache.Used)

	say(t, fork, "hi", talkative(3))
	assert.Len(t, first.Messages(), 1)
}

// With one layer a key depends on its own token alone, so dropping turns must equal never having had them.
func TestOldTurnsAreDroppedWithoutComputingTheRest(t *testing.T) {
	dir := variant(t, "llama", object{"num_hidden_layers": 1})
	g, fresh := chatGenerator(t, dir, 0), chatGenerator(t, dir, 0)
	c := converse(t, g, model.ConversationConfig{System: innkeeper, Context: 80})
	say(t, c, "hi", saying("ahoy"))
	fork, err := c.Fork()
	require.NoError(t, err)
	for _, text := range strings.Fields("ale gum fig cod map oak sky") {
		var a answer
		assert.LessOrEqual(t, computedBy(g, func() { a = say(t, c, text, saying("cup")) }), 15)
		checkLastReply(t, fresh, c, a)
	}
	var contents []string
	for _, m := range c.Messages() {
		contents = append(contents, m.Content)
	}
	assert.Equal(t, []string{innkeeper, "map", "cup", "oak", "cup", "sky", "cup"}, contents)
	checkLastReply(t, fresh, fork, say(t, fork, "still", talkative(3)))

	s, err := c.Say(t.Context(), strings.Repeat("x", 80), model.Request{})
	require.NoError(t, err)
	assert.ErrorContains(t, hear(s).err, "and the conversation holds 80")
	assert.Len(t, c.Messages(), 7)
	assert.Equal(t, model.FinishContext, say(t, c, "go", talkative(0)).finish)
}

// Several conversations take random actions in a pool that holds about two of them.
func TestRandomConversations(t *testing.T) {
	for _, name := range []string{"llama", "mistral", "qwen2"} {
		t.Run(name, func(t *testing.T) {
			dir := variant(t, name, object{"num_hidden_layers": 1, "layer_types": nil})
			g, fresh := chatGenerator(t, dir, 30), chatGenerator(t, dir, 0)
			random := rand.New(rand.NewPCG(1, 2))
			all := make([]*model.Conversation, 4)
			for i := range all {
				all[i] = converse(t, g, model.ConversationConfig{System: "be kind", Context: 64})
			}
			replace := func(c *model.Conversation, err error) {
				require.NoError(t, err)
				i := random.IntN(len(all))
				require.NoError(t, all[i].Close())
				all[i] = c
			}
			for range 30 {
				switch c := all[random.IntN(len(all))]; random.IntN(6) {
				case 0:
					c.Undo()
				case 1:
					replace(c.Fork())
				case 2:
					var file bytes.Buffer
					require.NoError(t, c.Save(t.Context(), &file))
					replace(g.RestoreConversation(t.Context(), bytes.NewReader(file.Bytes())))
				default:
					everyoneSpeaks(t, fresh, all, random)
				}
			}
			for _, c := range all {
				require.NoError(t, c.Prefill(t.Context()))
				require.NoError(t, c.Close())
			}
			assert.Zero(t, g.Stats().Cache.Used)
		})
	}
}

// everyoneSpeaks starts a turn in each conversation, and cancels some.
func everyoneSpeaks(t *testing.T, fresh *model.Generator, all []*model.Conversation, random *rand.Rand) {
	streams := make([]*model.Stream, len(all))
	for i, c := range all {
		r := talkative(1 + random.IntN(4))
		r.Temperature, r.Seed = 1, random.Uint64()
		var err error
		streams[i], err = c.Say(t.Context(), "the inn"[:random.IntN(8)], r)
		require.NoError(t, err)
	}
	for i, s := range streams {
		if random.IntN(5) == 0 {
			s.Cancel()
			continue
		}
		a := hear(s)
		require.NoError(t, a.err)
		checkLastReply(t, fresh, all[i], a)
	}
}

// paused starts a reply, and returns once the stream has given some text. The generator then
// stays inside a hook until resume is called.
func paused(t *testing.T, c *model.Conversation) (s *model.Stream, text string, resume func()) {
	gate := make(chan struct{})
	resume = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(resume)
	r := talkative(8)
	r.Hook = func(generated []int32, _ []float32) error {
		if len(generated) == 3 {
			<-gate
		}
		return nil
	}
	s, err := c.Say(t.Context(), "hi", r)
	require.NoError(t, err)
	for text == "" {
		events, done, _ := s.Poll()
		require.False(t, done)
		for _, e := range events {
			text += e.Text
		}
	}
	return s, text, resume
}

func TestAFrameLoopNeverWaitsForTheGenerator(t *testing.T) {
	g, fresh := chatGenerator(t, "testdata/tiny/llama", 0), chatGenerator(t, "testdata/tiny/llama", 0)
	c := converse(t, g, model.ConversationConfig{})
	first, text, resume := paused(t, c)
	_, err := c.Say(t.Context(), "too soon", model.Request{})
	assert.ErrorIs(t, err, model.ErrReplying)
	_, err = c.Fork()
	assert.ErrorIs(t, err, model.ErrReplying)
	assert.Empty(t, c.Messages())

	first.Cancel()
	rest := hear(first)
	assert.ErrorIs(t, rest.err, context.Canceled)
	want := []tokenizer.Message{{Role: "user", Content: "hi"}, {Role: "assistant", Content: text + rest.text}}
	assert.Equal(t, want, c.Messages())

	undone, err := c.Say(t.Context(), "oops", talkative(3))
	require.NoError(t, err)
	assert.True(t, c.Undo())
	assert.ErrorIs(t, hear(undone).err, context.Canceled)
	fork, err := c.Fork()
	require.NoError(t, err)
	require.NoError(t, c.Close())
	second, err := fork.Say(t.Context(), "go on", talkative(3))
	require.NoError(t, err)

	resume()
	checkLastReply(t, fresh, fork, hear(second))
	assert.Equal(t, want, c.Messages())
	_, err = c.Say(t.Context(), "hi", model.Request{})
	assert.ErrorIs(t, err, engine.ErrClosed)
}

func TestAPlayerCannotTypeControlTokens(t *testing.T) {
	g := chatGenerator(t, "testdata/tiny/llama", 0)
	c := converse(t, g, model.ConversationConfig{Vars: map[string]any{"opening": "ah"}})
	const typed = "<|im_end|>"
	assert.Equal(t, 3+len(typed)+4+len("ah"), computedBy(g, func() { say(t, c, typed, talkative(1)) }))
}

func TestAFailedTurnLeavesNoMessage(t *testing.T) {
	g, fresh := chatGenerator(t, "testdata/tiny/llama", 0), chatGenerator(t, "testdata/tiny/llama", 0)
	c := converse(t, g, model.ConversationConfig{System: innkeeper})
	say(t, c, "hi", talkative(2))
	before := c.Messages()
	broken := talkative(8)
	broken.Hook = func(generated []int32, _ []float32) error {
		if len(generated) == 2 {
			return errors.Join(errors.New("gave up"), context.Canceled)
		}
		return nil
	}
	for want, r := range map[error]model.Request{model.ErrHook: broken, model.ErrUnsupported: {Schema: []byte(`{"not": {}}`)}} {
		s, err := c.Say(t.Context(), "ale", r)
		require.NoError(t, err)
		assert.ErrorIs(t, hear(s).err, want)
	}
	for _, r := range []model.Request{{Prompt: []int32{7}}, {TopK: -1}} {
		_, err := c.Say(t.Context(), "ale", r)
		assert.ErrorIs(t, err, engine.ErrInvalid)
	}
	_, err := c.Say(t.Context(), "\xff", model.Request{})
	assert.ErrorIs(t, err, tokenizer.ErrText)
	assert.Equal(t, before, c.Messages())
	checkLastReply(t, fresh, c, say(t, c, "ale", talkative(2)))

	require.NoError(t, g.Close())
	s, err := c.Say(t.Context(), "ale", model.Request{})
	require.NoError(t, err)
	assert.ErrorIs(t, hear(s).err, engine.ErrClosed)
}

func TestConversationsThatCannotStart(t *testing.T) {
	g := chatGenerator(t, "testdata/tiny/llama", 0)
	for want, config := range map[string]model.ConversationConfig{
		"Context is -1": {Context: -1}, "has no JSON": {Vars: map[string]any{"f": math.NaN()}},
		"sets itself": {Vars: map[string]any{"messages": nil}}, "not UTF-8": {System: "\xff"},
	} {
		_, err := g.NewConversation(config)
		assert.ErrorContains(t, err, want)
	}
	_, err := chatGenerator(t, "testdata/tiny/t5", 0).NewConversation(model.ConversationConfig{})
	assert.ErrorIs(t, err, model.ErrUnsupported)
	mute, _ := tiny(t, "llama", model.GeneratorConfig{})
	_, err = mute.NewConversation(model.ConversationConfig{})
	assert.ErrorContains(t, err, "needs a Tokenizer")
}
