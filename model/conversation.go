package model

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model/tokenizer"
)

// ErrReplying means that a conversation's last reply is still under way. Cancel it, or wait for its end.
var ErrReplying = errors.New("model: the conversation is still replying")

var errConversationClosed = fmt.Errorf("%w: the conversation", engine.ErrClosed)

const (
	roleSystem    = "system"
	roleUser      = "user"
	roleAssistant = "assistant"
)

// ConversationConfig starts a conversation. The zero value is ready to use. It is plain data.
type ConversationConfig struct {
	// System is the system prompt. Without one, the chat template may use its own.
	System string
	// History is the messages that follow it: examples, or an earlier conversation's.
	History []tokenizer.Message
	// Context is the most tokens that the conversation holds. The model's context and the
	// generator's cache bound it too, and by default they alone do.
	Context int
	// Vars are the chat template's, as in [tokenizer.Tokenizer.RenderChat], such as enable_thinking.
	Vars map[string]any
}

// A Conversation holds the messages of a chat, and their keys and values in a generator's cache,
// so that a turn computes only what is new. A turn is a user's message and its reply.
//
// When the pool is full, the conversations that have been idle the longest give up their
// blocks, and compute them again at their next turn.
//
// Goroutines may share it. Only Prefill, Save and SaveFile wait, so a frame loop may call the rest.
type Conversation struct {
	generator *Generator
	context   int // as configured
	vars      map[string]json.RawMessage
	// The cache follows the messages: each task that uses it first cuts off what no longer agrees.
	keeper *keeper

	mu       sync.Mutex
	messages []tokenizer.Message // without the reply's turn
	reply    *reply              // nil once its outcome is in the messages
	lastTask chan struct{}       // closed when the tasks so far are done with the keeper
	closed   bool
}

// NewConversation starts a conversation, which takes no blocks yet. It needs a decoder-only model,
// and a [GeneratorConfig.Tokenizer] with a chat template.
func (g *Generator) NewConversation(config ConversationConfig) (*Conversation, error) {
	vars := map[string]json.RawMessage{}
	for name, value := range config.Vars {
		data, err := json.Marshal(value)
		if err != nil {
			return nil, invalid("the variable %s has no JSON: %w", name, err)
		}
		vars[name] = data
	}
	var system []tokenizer.Message
	if config.System != "" {
		system = append(system, tokenizer.Message{Role: roleSystem, Content: config.System})
	}
	c := g.newConversation(slices.Concat(system, config.History), config.Context, vars)
	if err := c.check(); err != nil {
		return nil, err
	}
	return c, nil
}

func (g *Generator) newConversation(messages []tokenizer.Message, context int, vars map[string]json.RawMessage) *Conversation {
	c := &Conversation{generator: g, context: context, vars: vars, keeper: g.keepers.add(), messages: messages, lastTask: make(chan struct{})}
	close(c.lastTask)
	return c
}

// check says whether a conversation that nobody has yet could take a turn.
func (c *Conversation) check() error {
	g := c.generator
	g.mu.Lock()
	closed, failure := g.closed, g.failure
	g.mu.Unlock()
	switch {
	case closed || failure != nil:
		return cmp.Or(failure, errClosed)
	case g.network.Answers():
		return fmt.Errorf("%w: a conversation needs a decoder-only model, and this is %s", ErrUnsupported, g.network.Family)
	case g.words == nil:
		return invalid("a conversation needs a Tokenizer in the GeneratorConfig")
	case c.context < 0:
		return invalid("Context is %d, want 0 or more", c.context)
	}
	for _, name := range []string{"messages", "add_generation_prompt", "continue_final_message"} {
		if c.vars[name] != nil {
			return invalid("Vars has %s, which the conversation sets itself", name)
		}
	}
	_, err := c.encodeStart(c.messages)
	return err
}

// Say adds a user's message, and starts the reply. The text stays text, whatever it spells.
// The request gives the reply's options; it has no Prompt. Say does not wait:
// a bad Schema, or a message that cannot fit the context, is the stream's error.
//
// The turn joins the messages when its stream ends. A reply that is cancelled, by
// [Stream.Cancel] or by ctx, stays as far as the stream had it, and the next turn may
// start at once. A turn that fails, or is cancelled before any text, leaves no message.
//
// If the context lacks room for MaxTokens more, the oldest turns are dropped for good, and the
// system prompt is kept. That room is at most half of the context, and a quarter without MaxTokens.
func (c *Conversation) Say(ctx context.Context, text string, request Request) (*Stream, error) {
	switch {
	case len(request.Prompt) > 0:
		return nil, invalid("a reply takes no Prompt: the messages make it")
	case !utf8.ValidString(text):
		return nil, fmt.Errorf("%w: the message is not UTF-8", tokenizer.ErrText)
	}
	request = request.clone()
	request.Prompt, request.Chat = []int32{0}, true // the real prompt is checked when it is known
	if err := c.generator.check(&request); err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.idle(); err != nil {
		return nil, err
	}
	r := &reply{Stream: newStream(ctx), asked: tokenizer.Message{Role: roleUser, Content: text}}
	c.reply = r
	messages, task := append(slices.Clip(c.messages), r.asked), c.newTask()
	go func() {
		<-task.ready
		var last []Event
		var err error
		panicked := c.generator.guard(func() { last, err = c.answer(r, messages, request) })
		close(task.done) // first, so that whoever sees the end finds the conversation idle
		r.finish(last, cmp.Or(panicked, err))
	}()
	return r.Stream, nil
}

// Messages returns the system prompt and the finished turns that have not been dropped.
func (c *Conversation) Messages() []tokenizer.Message {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settle()
	return slices.Clone(c.messages)
}

// Undo takes back the last turn, and reports whether there was one. If that turn's
// reply is under way, it is cancelled. Turns that were dropped do not come back.
func (c *Conversation) Undo() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settle()
	if c.reply != nil {
		c.reply.finish(nil, context.Canceled)
		c.reply = nil
		return true
	}
	starts := turnStarts(c.messages)
	if len(starts) == 0 {
		return false
	}
	c.messages = slices.Clip(c.messages[:starts[len(starts)-1]])
	return true
}

// Fork returns a second conversation with the same messages. The two share their blocks until they differ.
func (c *Conversation) Fork() (*Conversation, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.idle(); err != nil {
		return nil, err
	}
	fork := c.generator.newConversation(slices.Clone(c.messages), c.context, c.vars)
	filling := fork.newTask()
	c.runTask(func() {
		defer close(filling.done)
		c.keeper.copyTo(fork.keeper)
	})
	return fork, nil
}

// Prefill computes the messages now, so that the next reply starts sooner, and so that forks
// and other conversations with the same start share their blocks. It waits for a reply under way.
func (c *Conversation) Prefill(ctx context.Context) error {
	return c.withCache(ctx, func([]tokenizer.Message) error { return nil })
}

// Close cancels a reply under way, and gives the blocks back. The messages can still be read.
// Closing again does nothing.
func (c *Conversation) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reply != nil {
		c.reply.finish(nil, context.Canceled)
	}
	c.closed = true
	c.runTask(func() {
		c.keeper.mu.Lock()
		defer c.keeper.mu.Unlock()
		c.keeper.clear()
	})
	return nil
}

// settle moves a reply that has ended into the messages. The caller holds c.mu.
func (c *Conversation) settle() {
	if c.reply == nil {
		return
	}
	turn, ended := c.reply.outcome()
	if ended {
		c.messages, c.reply = append(c.messages, turn...), nil
	}
}

// idle returns why the conversation cannot start anything now, or nil. The caller holds c.mu.
func (c *Conversation) idle() error {
	c.settle()
	switch {
	case c.closed:
		return errConversationClosed
	case c.reply != nil:
		return ErrReplying
	}
	c.generator.mu.Lock()
	defer c.generator.mu.Unlock()
	return c.generator.failure
}

// A task is a place in the queue for a conversation's keeper. It may start once ready is closed, and then closes done.
type task struct{ ready, done chan struct{} }

// newTask joins the queue. The caller holds c.mu.
func (c *Conversation) newTask() task {
	t := task{ready: c.lastTask, done: make(chan struct{})}
	c.lastTask = t.done
	return t
}

// runTask does some brief work at once, or in the background if it would have to wait. The caller holds c.mu.
func (c *Conversation) runTask(work func()) {
	t := c.newTask()
	whole := func() {
		<-t.ready
		_ = c.generator.guard(work) // the next call reports a panic
		close(t.done)
	}
	select {
	case <-t.ready:
		whole()
	default:
		go whole()
	}
}

// turnStarts returns the index of each user's message.
func turnStarts(messages []tokenizer.Message) (starts []int) {
	for i, m := range messages {
		if m.Role == roleUser {
			starts = append(starts, i)
		}
	}
	return starts
}
