// Package live feeds the viewer from a real model. The generator submits from a goroutine of its
// own, one submission of the work budget at a time, and the frames go between them.
package live

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

// stepTokens is small, so that the other requests go on during a long prefill.
const stepTokens = 64

// Live is a set of requests. One goroutine may use it.
type Live struct {
	name      string
	tokenizer *tokenizer.Tokenizer
	model     *model.Model
	generator *model.Generator
	readers   sync.WaitGroup

	requests      []*request
	lastID, added int
	notice        string
}

// New loads the model in dir, and shows it under name.
func New(ctx context.Context, dev *engine.Device, name, dir string) (*Live, error) {
	l := &Live{name: name}
	var err error
	if l.tokenizer, err = tokenizer.Load(dir); err != nil {
		return nil, err
	}
	if l.model, err = model.Load(ctx, dev, dir, model.Options{}); err != nil {
		return nil, err
	}
	if l.model.Info().EncoderDecoder {
		return nil, errors.Join(fmt.Errorf("%s has an encoder, and the viewer shows only decoder-only models", name), l.model.Close())
	}
	l.generator, err = l.model.NewGenerator(model.GeneratorConfig{BlockSize: scene.BlockSize, Blocks: scene.Blocks, StepTokens: stepTokens})
	if err != nil {
		return nil, errors.Join(err, l.model.Close())
	}
	return l, nil
}

// Add queues the next question, or a long one.
func (l *Live) Add(long bool) {
	text := longQuestion()
	if !long {
		text = question(l.added)
		l.added++
	}
	ids, err := encode(l.tokenizer, text)
	if err != nil {
		l.notice = err.Error()
		return
	}
	l.enlist(&request{Request: scene.Request{Prompt: text + "\n"}, ids: ids, promptTokens: len(ids)})
}

// Fork continues a request's text with another seed. The two share its full blocks, which the
// generator finds in the cache.
func (l *Live) Fork(id int) {
	if i := l.index(id); i >= 0 {
		parent := l.requests[i]
		ids, ended, _ := parent.progress()
		if ended && len(ids) > parent.promptTokens {
			ids = ids[:(parent.promptTokens+len(ids))/2] // nothing follows an end token
		}
		l.enlist(&request{Request: scene.Request{Parent: id, Prompt: parent.Prompt}, ids: ids, promptTokens: parent.promptTokens})
	}
}

// Drop cancels a request. Its full blocks stay cached.
func (l *Live) Drop(id int) {
	if i := l.index(id); i >= 0 {
		if cancel := l.requests[i].cancel; cancel != nil {
			cancel()
		}
		l.requests, l.notice = slices.Delete(l.requests, i, i+1), ""
	}
}

func (l *Live) index(id int) int {
	return slices.IndexFunc(l.requests, func(q *request) bool { return q.ID == id })
}

func (l *Live) enlist(q *request) {
	var taken []int
	for _, other := range l.requests {
		taken = append(taken, other.Colour)
	}
	colour, ok := scene.FreeColour(taken)
	if !ok {
		l.notice = scene.NoRoom
		return
	}
	l.lastID++
	q.ID, q.Colour, q.given = l.lastID, colour, len(q.ids)
	l.requests, l.notice = append(l.requests, q), ""
}

// Tick starts a waiting request once those before it have read their prompts, so that it finds
// their blocks. A request that fails is dropped with a notice, unless the device failed.
func (l *Live) Tick(ctx context.Context) error {
	reading := false
	for _, q := range l.requests {
		ids, ended, err := q.progress()
		if err != nil {
			l.Drop(q.ID)
			l.notice = fmt.Sprintf("Request %d: %v", q.ID, err)
			return l.generator.Cache().Device().Err()
		}
		if q.cancel == nil && !reading {
			l.start(ctx, q)
		}
		reading = reading || !ended && len(ids) == q.given
	}
	return nil
}

func (l *Live) start(ctx context.Context, q *request) {
	ctx, q.cancel = context.WithCancel(ctx)
	tokens := l.generator.Generate(ctx, model.Request{
		Prompt: q.ids, MaxTokens: 200, Temperature: 0.6, TopP: 0.9, Seed: uint64(q.ID), Label: strconv.Itoa(q.ID),
	})
	l.readers.Go(func() { q.read(tokens) })
}

// Scene returns the present state.
func (l *Live) Scene() scene.Scene {
	cache, stats := l.generator.Cache(), l.generator.Stats()
	keys, _ := cache.Layer(0).Tensors()
	s := scene.Scene{
		Source: l.name + " is generating. Every request starts with the same system prompt.",
		Notice: l.notice, Generated: int(stats.Generated),
		Blocks: cache.Blocks(0), Stats: stats.Cache, Keys: keys[0],
	}
	holdings := map[string]model.Holding{}
	for _, h := range l.generator.Holdings() {
		holdings[h.Label] = h
	}
	for _, q := range l.requests {
		s.Requests = append(s.Requests, q.describe(l.tokenizer, holdings[strconv.Itoa(q.ID)]))
	}
	return s
}

// Close ends the requests and frees the model.
func (l *Live) Close() error {
	err := l.generator.Close()
	l.readers.Wait()
	return errors.Join(err, l.model.Close())
}
