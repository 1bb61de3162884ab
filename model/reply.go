package model

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"
	"strings"

	"github.com/vkattn/vkattn/model/tokenizer"
	"github.com/vkattn/vkattn/paged"
)

// A reply is a conversation's turn on its way. It relays a job's events to a stream of its
// own, so its text is exactly what the stream's reader gets.
type reply struct {
	*Stream
	asked tokenizer.Message
	text  strings.Builder // guarded by the stream's mutex
}

// add passes events on, and ends the stream with err if last, unless it has ended.
func (r *reply) add(events []Event, last bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended() {
		return
	}
	for _, e := range events {
		r.text.WriteString(e.Text)
	}
	r.unread, r.done, r.err = append(r.unread, events...), last, err
	signal(r.changed)
}

func (r *reply) finish(events []Event, err error) {
	r.add(events, true, err)
	r.cancel()
}

// outcome returns the messages that the turn leaves, if it has ended.
func (r *reply) outcome() (turn []tokenizer.Message, ended bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ended() {
		return nil, false
	}
	interrupted := errors.Is(r.ctx.Err(), r.err) // and not a hook's error that wraps one like it
	if r.err == nil || interrupted && r.text.Len() > 0 {
		turn = []tokenizer.Message{r.asked, {Role: roleAssistant, Content: r.text.String()}}
	}
	return turn, true
}

// answer runs the reply to the last of messages, as the conversation's task. It relays all events
// but the last.
func (c *Conversation) answer(r *reply, messages []tokenizer.Message, request Request) (last []Event, err error) {
	g := c.generator
	p, err := c.fit(messages, request.MaxTokens)
	if err != nil {
		return nil, err
	}
	request.Prompt = p.ids
	if err := g.check(&request); err != nil {
		return nil, err
	}
	constraint, err := g.newConstraint(&request)
	if err != nil {
		return nil, err
	}
	if !c.forget(r, p.messages[:len(p.messages)-1]) {
		return nil, r.ctx.Err()
	}
	c.reuse(context.WithoutCancel(r.ctx), p)

	j := g.newJob(r.ctx, request, true)
	j.constraint = constraint
	j.limitContext(c.limit() - len(p.ids) + 1)
	err = c.run(j, func(e Event) {
		if e.Finish != "" {
			last = append(last, e)
			return
		}
		r.add([]Event{e}, false, nil)
	})
	return last, err
}

// limitContext ends the request after room tokens, if nothing does so earlier.
func (j *job) limitContext(room int) {
	if room < j.narrator.left {
		j.narrator.left, j.narrator.exhausted = room, FinishContext
	}
	if j.search != nil {
		j.search.limit = j.narrator.left
	}
}

// run runs a job on the conversation's sequence, and returns when the keeper has that back.
func (c *Conversation) run(j *job, each func(Event)) error {
	j.keeper = c.keeper
	if err := c.generator.enqueue(j); err != nil {
		return err
	}
	defer func() { <-c.keeper.ended }()
	for e, err := range j.Events() {
		if err != nil {
			return err
		}
		each(e)
	}
	return nil
}

// forget keeps only these messages, if the reply is still wanted, and reports whether it is.
func (c *Conversation) forget(r *reply, kept []tokenizer.Message) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settle()
	if c.reply == r {
		c.messages = slices.Clone(kept)
	}
	return c.reply == r
}

// limit returns the most tokens that the conversation holds.
func (c *Conversation) limit() int {
	n, pool := c.generator.network, c.generator.cache.Config()
	limit := min(cmp.Or(c.context, n.Context), n.Context)
	if slices.Contains(n.Windows, 0) {
		limit = min(limit, pool.Blocks*pool.BlockSize)
	}
	return limit
}

func (c *Conversation) encode(messages []tokenizer.Message) ([]int32, error) {
	vars := map[string]any{}
	for name, value := range c.vars {
		vars[name] = value
	}
	return c.generator.words.EncodeChat(messages, vars)
}

// encodeStart returns the tokens that the next prompt starts with, whatever the user says.
func (c *Conversation) encodeStart(messages []tokenizer.Message) ([]int32, error) {
	var prompts [2][]int32
	for i, text := range []string{"a", "1"} {
		var err error
		prompts[i], err = c.encode(append(slices.Clip(messages), tokenizer.Message{Role: roleUser, Content: text}))
		if err != nil {
			return nil, err
		}
	}
	return prompts[0][:min(commonStart(prompts[0], prompts[1]), c.limit())], nil
}

func commonStart(a, b []int32) int { return firstDifference(a, b, 0, min(len(a), len(b))) }

// A prompt is the messages that fit a conversation's context.
type prompt struct {
	messages []tokenizer.Message
	ids      []int32
	whole    []int32 // the ids with the dropped turns too
}

// fit drops the fewest old turns that leave room for a reply to the last of messages.
func (c *Conversation) fit(messages []tokenizer.Message, maxTokens int) (p prompt, err error) {
	limit := c.limit()
	most := limit - min(cmp.Or(maxTokens, limit/4), limit/2)
	p.messages = messages
	p.whole, err = c.encode(messages)
	p.ids = p.whole
	if err != nil || len(p.ids) <= most {
		return p, err
	}

	system := messages[:slices.IndexFunc(messages, func(m tokenizer.Message) bool { return m.Role != roleSystem })]
	starts := turnStarts(messages)
	keepFrom := func(turn int) {
		p.messages = slices.Concat(system, messages[starts[turn]:])
		p.ids, err = c.encode(p.messages)
	}
	keepFrom(sort.Search(len(starts)-1, func(turn int) bool {
		keepFrom(turn)
		return err != nil || len(p.ids) <= most
	}))
	if err == nil && len(p.ids) > limit {
		err = invalid("the system prompt and the message have %d tokens, and the conversation holds %d", len(p.ids), limit)
	}
	return p, err
}

// gap returns the tokens [from, to) of p.whole that dropping turns took out. If the template
// changed other tokens too, it is empty.
func (p prompt) gap() (from, to int) {
	from = commonStart(p.whole, p.ids)
	to = from + len(p.whole) - len(p.ids)
	if to < from || !slices.Equal(p.whole[to:], p.ids[from:]) {
		return from, from
	}
	return from, to
}

// reuse makes the keeper's sequence a start of the prompt, with at least a token left to compute.
// Where the cache cannot do that, as when a sliding window has given back the tokens that it would
// need, the sequence is freed, and the job computes whatever prefix is no longer cached.
func (c *Conversation) reuse(ctx context.Context, p prompt) {
	k, n := c.keeper, c.generator.network
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.seq == nil {
		return
	}
	from, to := p.gap()
	valid := commonStart(k.ids, p.whole[:len(p.whole)-1])
	if from == to || valid <= to {
		from, to, valid = 0, 0, commonStart(k.ids, p.ids[:len(p.ids)-1])
	}

	err := n.Truncate(k.seq, valid)
	if err == nil && from < to {
		err = n.Drop(ctx, k.seq, from, to)
		for errors.Is(err, paged.ErrOutOfBlocks) && k.all.evict() {
			err = n.Drop(ctx, k.seq, from, to)
		}
	}
	if err != nil || valid == 0 {
		k.clear()
		return
	}
	k.set(k.seq, p.ids[:valid-(to-from)])
}

// withCache waits for a reply under way, computes the messages, and calls use while the keeper
// holds exactly them and is locked.
func (c *Conversation) withCache(ctx context.Context, use func([]tokenizer.Message) error) error {
	messages, task, err := c.awaitIdle(ctx)
	if err != nil {
		return err
	}
	<-task.ready
	defer close(task.done)
	ids, err := c.encodeStart(messages)
	if err != nil {
		return err
	}
	for ctx.Err() == nil { // again only if the sequence is evicted at once
		if c.lockHolding(ids) {
			defer c.keeper.mu.Unlock()
			return use(messages)
		}
		if err := c.generator.checkPrompt(ids); err != nil {
			return err
		}
		c.reuse(ctx, prompt{ids: ids, whole: ids})
		err := c.run(c.generator.newJob(ctx, Request{Prompt: ids, MaxTokens: 1}, false), func(Event) {})
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// lockHolding locks the keeper if it holds exactly ids, once any later tokens are cut off.
func (c *Conversation) lockHolding(ids []int32) bool {
	k := c.keeper
	k.mu.Lock()
	switch {
	case len(ids) == 0:
		k.clear()
	case commonStart(k.ids, ids) == len(ids) && c.generator.network.Truncate(k.seq, len(ids)) == nil:
		k.set(k.seq, ids)
	default:
		k.mu.Unlock()
		return false
	}
	return true
}

// awaitIdle waits for a reply under way, and then returns the messages and the next task.
func (c *Conversation) awaitIdle(ctx context.Context) ([]tokenizer.Message, task, error) {
	for {
		c.mu.Lock()
		err, r := c.idle(), c.reply
		if err == nil {
			defer c.mu.Unlock()
			return slices.Clone(c.messages), c.newTask(), nil
		}
		c.mu.Unlock()
		if !errors.Is(err, ErrReplying) {
			return nil, task{}, err
		}
		select {
		case <-r.ctx.Done():
		case <-ctx.Done():
			return nil, task{}, ctx.Err()
		}
	}
}
