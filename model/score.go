package model

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// keptTexts bounds the texts whose scores a generator remembers.
const keptTexts = 64

// Score returns the natural log-probability of each token of ids but the first,
// given those before it. The model must be a decoder alone.
//
// It does not compute again the whole blocks that ids share with a text that was scored lately,
// if the cache still has them. [Generator.ScoreFrom] can also reuse those of requests.
func (g *Generator) Score(ctx context.Context, ids []int32) ([]float64, error) {
	return g.ScoreFrom(ctx, ids, 1)
}

// ScoreFrom is [Generator.Score] for only ids[first:], where first is at least 1. Of the
// tokens before those it reuses whatever the cache has, which suits the answers to one question.
func (g *Generator) ScoreFrom(ctx context.Context, ids []int32, first int) ([]float64, error) {
	return g.score(ctx, ids, first, nil)
}

// ScoreEach is [Generator.Score], and also passes the logits that predict each token to see,
// in order. So it computes them all. They are valid only during that call, and every request
// waits for it. An error or a panic in see ends the scoring with [ErrHook].
func (g *Generator) ScoreEach(ctx context.Context, ids []int32, see func(logits []float32) error) ([]float64, error) {
	return g.score(ctx, ids, 1, see)
}

func (g *Generator) score(ctx context.Context, ids []int32, first int, see func([]float32) error) ([]float64, error) {
	if g.network.Answers() {
		return nil, fmt.Errorf("%w: scoring a text needs a decoder-only model, and this is %s", ErrUnsupported, g.network.Family)
	}
	if err := g.checkPrompt(ids); err != nil {
		return nil, err
	}
	if first < 1 || first > len(ids) {
		return nil, invalid("scoring from token %d of %d, want 1 to %d", first, len(ids), len(ids))
	}
	if first == len(ids) {
		return nil, nil
	}

	j := g.newJob(ctx, Request{Prompt: ids}, false)
	j.lines.ids[0], j.targets = j.Prompt[:len(ids)-1], j.Prompt[1:]
	long := g.network.BeginsLong(len(ids))
	j.see = see
	if see == nil {
		j.scores = g.scored.recall(ids, long)
	}
	whole := len(j.scores) >= first-1
	if !whole {
		j.scores = make([]float64, first-1) // nobody reads these
	}
	if err := g.enqueue(j); err != nil {
		return nil, err
	}
	for _, err := range j.Events() {
		return nil, err // it has no events
	}
	if whole {
		pool := g.cache.Config()
		g.scored.remember(scoredText{j.Prompt, j.scores, long}, pool.Blocks*pool.BlockSize)
	}
	return slices.Clone(j.scores[first-1:]), nil
}

// scoredTexts remember recent scores, since the cache keeps only keys and values. Goroutines may share them.
type scoredTexts struct {
	mu    sync.Mutex
	texts []scoredText // the latest first
}

type scoredText struct {
	ids    []int32
	scores []float64 // of all but the first
	long   bool      // RoPE took its other frequencies, which gives other scores
}

// recall returns the scores of the longest start that ids share with a text, but for the last
// of ids. So a job always has something to compute.
func (s *scoredTexts) recall(ids []int32, long bool) (scores []float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, text := range s.texts {
		common := firstDifference(ids, text.ids, 0, min(len(ids)-1, len(text.ids)))
		if text.long == long && common-1 > len(scores) {
			scores = text.scores[:common-1]
		}
	}
	return slices.Clone(scores)
}

// remember keeps a text, and as many earlier ones as have about that many tokens apart from their shared starts.
func (s *scoredTexts) remember(text scoredText, tokens int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := []scoredText{text}
	for _, old := range s.texts {
		newer := kept[len(kept)-1].ids
		tokens -= len(old.ids) - firstDifference(old.ids, newer, 0, min(len(old.ids), len(newer)))
		if tokens < 0 || len(kept) == keptTexts {
			break
		}
		kept = append(kept, old)
	}
	s.texts = kept
}
