package live

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

type request struct {
	scene.Request
	promptTokens int
	given        int                // the prompt, and what a fork inherits
	cancel       context.CancelFunc // nil until it starts

	mu    sync.Mutex // guards what read changes
	ids   []int32
	ended bool
	err   error
}

// read runs on a goroutine of its own.
func (q *request) read(tokens iter.Seq2[int32, error]) {
	for id, err := range tokens {
		q.mu.Lock()
		if q.err = err; err == nil {
			q.ids = append(q.ids, id)
		}
		q.mu.Unlock()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ended = true
}

func (q *request) progress() (ids []int32, ended bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.ids), q.ended, q.err
}

func (q *request) describe(tok *tokenizer.Tokenizer, held model.Holding) scene.Request {
	ids, ended, _ := q.progress()
	d := q.Request
	d.Output, d.Tokens, d.Blocks = tok.Decode(ids[q.promptTokens:], tokenizer.WithoutSpecial), held.Tokens, held.Blocks
	switch {
	case ended:
		d.Phase = scene.Done
	case held.Tokens == 0:
		d.Phase = scene.Waiting
	case len(ids) == q.given:
		d.Phase = scene.Prefill
	default:
		d.Phase = scene.Decode
	}
	return d
}
