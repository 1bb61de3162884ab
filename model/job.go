package model

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/paged"
)

// A job is a request on its way. It keeps all its tokens, so it can give up its
// blocks at any time and compute them again.
type job struct {
	Request
	model  *Model
	ctx    context.Context
	cancel context.CancelFunc

	// lines holds the decoder's tokens: one list, or one of equal length for each beam.
	// The first start of them were given, and up to limit more are generated.
	lines        [][]int32
	start, limit int
	// seqs holds a sequence for each line, or just one until it has reached where the
	// lines part. With an encoder, each has its output in the same place of cross.
	seqs, cross []*paged.Sequence

	// At most one way of choosing tokens is set; with none it is greedy.
	sampler *sampler
	search  *beamSearch
	targets []int32 // to score, one after each token of the line
	scores  []float64

	held Holding // guarded by the generator's mutex

	mu      sync.Mutex
	output  []int32
	done    bool
	err     error
	changed chan struct{}
}

func newJob(ctx context.Context, m *Model, r Request) *job {
	r.Prompt = slices.Clone(r.Prompt)
	line := r.Prompt
	if m.cross != nil {
		line = []int32{m.startToken}
	}
	j := &job{Request: r, model: m, lines: [][]int32{line}, start: len(line), changed: make(chan struct{}, 1)}
	j.ctx, j.cancel = context.WithCancel(ctx)
	room := m.context - j.start + 1 // the last token is never fed back
	j.limit = min(cmp.Or(r.MaxTokens, room), room)
	if r.Beams > 1 {
		j.search = &beamSearch{width: r.Beams, start: j.start, limit: j.limit, endTokens: m.endTokens, scores: []float32{0}}
	} else if r.Temperature > 0 {
		j.sampler = newSampler(r)
	}
	return j
}

// goal returns the length that the present sequences must reach.
func (j *job) goal() int {
	n := len(j.lines[0])
	if len(j.seqs) == len(j.lines) {
		return n
	}
	for _, line := range j.lines[1:] {
		same := 0
		for same < n && line[same] == j.lines[0][same] {
			same++
		}
		n = same
	}
	return n
}

// acquire gives the job its first sequence, with whatever prefix the cache has.
func (j *job) acquire(ctx context.Context, cache *paged.Cache) error {
	switch {
	case j.model.cross != nil:
		j.seqs, j.cross = []*paged.Sequence{cache.NewSequence()}, []*paged.Sequence{cache.NewSequence()}
		return j.model.encode(ctx, cache, j.cross[0], j.Prompt)
	case j.targets != nil:
		j.seqs = []*paged.Sequence{cache.Match("", j.lines[0][:len(j.scores)])}
		j.scores = j.scores[:j.seqs[0].Len()]
	default:
		j.seqs = []*paged.Sequence{cache.Match("", j.lines[0][:j.goal()-1])}
	}
	return nil
}

func (j *job) release() {
	for _, seq := range slices.Concat(j.seqs, j.cross) {
		_ = seq.Free() // it fails only in a closed cache, which holds nothing
	}
	j.seqs, j.cross = nil, nil
}

// join adds the job's next tokens to s, and reports whether any fit in room
// tokens and rows of logits.
func (j *job) join(s *step, room, rows int) bool {
	seen := j.seqs[0].Len()
	n := min(j.goal()-seen, room/len(j.seqs))
	wanted := 0 // of each line's last tokens
	if j.targets != nil {
		n = min(n, rows)
		wanted = n
	} else if seen+n == len(j.lines[0]) {
		wanted = 1
	}
	if n == 0 || wanted*len(j.seqs) > rows {
		return false
	}
	for i, seq := range j.seqs {
		ids := j.lines[i][seen : seen+n]
		if j.cross == nil {
			s.extents = append(s.extents, seq.IDs(ids))
		} else { // the keys depend on the encoder's prompt too, so they are not offered for reuse
			s.extents, s.crossExtents = append(s.extents, seq.Tokens(n)), append(s.crossExtents, j.cross[i].Tokens(0).Queries(n))
		}
		s.ids = append(s.ids, ids...)
		for row := len(s.ids) - wanted; row < len(s.ids); row++ {
			s.wanted = append(s.wanted, int32(row))
		}
	}
	s.download = s.download || wanted > 0 && !j.greedy()
	return true
}

// greedy reports whether the device's largest logit is all that the job needs.
func (j *job) greedy() bool {
	return j.sampler == nil && j.search == nil && j.targets == nil && j.model.repetitionPenalty == 1
}

// advance takes the job's rows of a finished step, and returns the tokens that are now certain.
func (j *job) advance(s *step, first, rows int) (tokens []int32, done bool, err error) {
	for i := range rows {
		if s.largest(first+i) < 0 {
			return nil, true, fmt.Errorf("%w: the logits are not numbers, so the weights are probably damaged", ErrFormat)
		}
	}
	switch {
	case j.targets != nil:
		for i := range rows {
			logits := s.row(first + i)
			j.scores = append(j.scores, float64(logits[j.targets[len(j.scores)]])-logSumExp(logits))
		}
		return nil, len(j.scores) == len(j.targets), nil
	case rows == 0 && j.seqs[0].Len() == j.goal():
		return nil, false, j.branch()
	case rows == 0:
		return nil, false, nil
	case j.search != nil:
		return j.advanceBeams(s, first)
	}

	id := s.largest(first)
	if !j.greedy() {
		logits := s.row(first)
		if penalize(logits, j.lines[0], j.model.repetitionPenalty); j.sampler != nil {
			id = j.sampler.draw(logits)
		} else {
			id = int32(max(slices.Index(logits, slices.Max(logits)), 0))
		}
	}
	j.lines[0] = append(j.lines[0], id)
	generated := j.lines[0][j.start:]
	return generated[len(generated)-1:], len(generated) == j.limit || slices.Contains(j.model.endTokens, id), nil
}

func (j *job) advanceBeams(s *step, first int) (tokens []int32, done bool, err error) {
	logProbs := make([][]float32, len(j.lines))
	for i, line := range j.lines {
		logProbs[i] = s.row(first + i)
		logSoftmax(logProbs[i])
		penalize(logProbs[i], line, j.model.repetitionPenalty)
	}
	lines, from := j.search.extend(j.lines, logProbs)
	if lines == nil {
		return j.search.best(), true, nil
	}
	j.lines = lines
	if err := j.branch(); err != nil {
		return nil, true, err
	}
	return nil, false, s.cache.Reorder(j.seqs, from)
}

// branch forks the first sequence until there is one for each line.
func (j *job) branch() error {
	for _, seqs := range []*[]*paged.Sequence{&j.seqs, &j.cross} {
		for len(*seqs) > 0 && len(*seqs) < len(j.lines) {
			fork, err := (*seqs)[0].Fork()
			if err != nil {
				return err
			}
			*seqs = append(*seqs, fork)
		}
	}
	return nil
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
			if sent++; !yield(id, nil) {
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
