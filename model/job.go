package model

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/model/internal/network"
)

// A job is a request on its way. It keeps all its tokens, so it can give up its
// blocks at any time and compute them again.
type job struct {
	Request
	network *network.Network
	ctx     context.Context
	cancel  context.CancelFunc

	// lines holds the decoder's tokens. The first start of them were given, and up
	// to limit more are generated.
	lines        lines
	start, limit int

	// At most one way of choosing tokens is set; with none it is greedy.
	sampler *sampler
	search  *beamSearch
	targets []int32 // to score, one after each token of the line
	scores  []float64

	// Guarded by the generator's mutex.
	held         Holding
	place        *list.Element // in the queue, or nil
	stopWatching func() bool   // for the end of ctx while it is there

	mu      sync.Mutex
	output  []int32
	done    bool
	err     error
	changed chan struct{}
}

func newJob(ctx context.Context, n *network.Network, r Request) *job {
	r.Prompt = slices.Clone(r.Prompt)
	line := n.Opening(r.Prompt)
	j := &job{Request: r, network: n, lines: lines{ids: [][]int32{line}}, start: len(line), changed: make(chan struct{}, 1)}
	j.ctx, j.cancel = context.WithCancel(ctx)
	room := n.Context - j.start + 1 // the last token is never fed back
	j.limit = min(cmp.Or(r.MaxTokens, room), room)
	if r.Beams > 1 {
		j.search = &beamSearch{width: r.Beams, start: j.start, limit: j.limit, endTokens: n.EndTokens, scores: []float32{0}}
	} else if r.Temperature > 0 {
		j.sampler = newSampler(r)
	}
	return j
}

// newScoringJob scores each of two or more ids but the first.
func newScoringJob(ctx context.Context, n *network.Network, ids []int32) *job {
	j := newJob(ctx, n, Request{Prompt: ids})
	j.lines.ids[0], j.targets = j.Prompt[:len(ids)-1], j.Prompt[1:]
	return j
}

// acquire gives the job its first sequence, with whatever prefix the cache has.
func (j *job) acquire(ctx context.Context, runner *network.Runner) error {
	known := j.lines.common() - 1 // one is left to compute
	if j.targets != nil {
		known = len(j.scores)
	}
	seq, err := runner.Begin(ctx, j.Prompt, j.lines.ids[0][:known])
	if err != nil {
		return err
	}
	j.lines.begin(seq)
	if j.targets != nil {
		j.scores = j.scores[:seq.Len()]
	}
	return nil
}

// join adds the job's next tokens to a step, up to most for each of its sequences,
// and reports whether any fit in room tokens and rows of logits.
func (j *job) join(step *network.Runner, most, room, rows int) bool {
	seen, sequences := j.lines.computed(), j.lines.sequences()
	n := min(j.lines.goal()-seen, most, room/sequences)
	wanted := 0 // of each line's last tokens
	if j.targets != nil {
		n = min(n, rows)
		wanted = n
	} else if seen+n == j.lines.length() {
		wanted = 1
	}
	if n == 0 || wanted*sequences > rows {
		return false
	}
	for i, seq := range j.lines.seqs {
		if seq != nil {
			step.Add(seq, j.lines.ids[i][seen:seen+n], wanted)
		}
	}
	if wanted > 0 && !j.greedy() {
		step.DownloadLogits()
	}
	return true
}

// greedy reports whether the device's largest logit is all that the job needs.
func (j *job) greedy() bool {
	return j.sampler == nil && j.search == nil && j.targets == nil && j.network.RepetitionPenalty == 1
}

// advance takes the job's rows of a finished step, and returns the tokens that are now certain.
func (j *job) advance(step *network.Runner, first, rows int) (tokens []int32, done bool, err error) {
	for i := range rows {
		if step.Largest(first+i) < 0 {
			return nil, true, fmt.Errorf("%w: some logits are not numbers, or are infinite, so the weights are probably damaged", ErrFormat)
		}
	}
	switch {
	case j.targets != nil:
		for i := range rows {
			logits := step.Logits(first + i)
			j.scores = append(j.scores, float64(logits[j.targets[len(j.scores)]])-logSumExp(logits))
		}
		return nil, len(j.scores) == len(j.targets), nil
	case rows == 0:
		return nil, false, j.lines.branch()
	case j.search != nil:
		return j.advanceBeams(step, first)
	}

	id := j.choose(step, first)
	j.lines.ids[0] = append(j.lines.ids[0], id)
	generated := j.lines.ids[0][j.start:]
	return generated[len(generated)-1:], len(generated) == j.limit || slices.Contains(j.network.EndTokens, id), nil
}

// choose returns the next token of a single line.
func (j *job) choose(step *network.Runner, row int) int32 {
	if j.greedy() {
		return step.Largest(row)
	}
	logits := step.Logits(row)
	penalize(logits, j.lines.ids[0], j.network.RepetitionPenalty)
	if j.sampler != nil {
		return j.sampler.draw(logits)
	}
	return int32(slices.Index(logits, slices.Max(logits)))
}

func (j *job) advanceBeams(step *network.Runner, first int) (tokens []int32, done bool, err error) {
	logProbs := make([][]float32, len(j.lines.ids))
	for i, line := range j.lines.ids {
		logProbs[i] = step.Logits(first + i)
		logSoftmax(logProbs[i])
		penalize(logProbs[i], line, j.network.RepetitionPenalty)
	}
	next, from := j.search.extend(j.lines.ids, logProbs)
	if next == nil {
		return j.search.best(), true, nil
	}
	return nil, false, j.lines.replace(step, next, from)
}

func (j *job) emit(tokens []int32) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.output = append(j.output, tokens...)
	signal(j.changed)
}

func (j *job) end(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.done, j.err = true, err
	j.cancel()
}

// stream yields the output as it grows.
func (j *job) stream(yield func(int32, error) bool) {
	defer j.cancel()
	for sent := 0; ; {
		j.mu.Lock()
		fresh, done, err := j.output[sent:], j.done, j.err
		if !done {
			err = j.ctx.Err()
		}
		j.mu.Unlock()
		for _, id := range fresh {
			sent++
			if !yield(id, nil) {
				return
			}
		}
		if err != nil {
			yield(0, err)
		}
		if done || err != nil {
			return
		}
		select {
		case <-j.changed:
		case <-j.ctx.Done():
		}
	}
}
