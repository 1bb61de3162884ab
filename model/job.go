package model

import (
	"cmp"
	"container/list"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/model/internal/network"
)

// A constraint limits the tokens of one job. Only the scheduler calls it: Allowed at least
// once before each token, and Accept once with it. An error fails that job alone.
type constraint interface {
	// Allowed returns the tokens that may come next, as bit id%32 of word id/32. Ids past its
	// end may not. It is only read, and only until the next call of either method.
	Allowed() ([]uint32, error)
	// Accept takes the token that was chosen, and reports whether nothing may follow it.
	Accept(id int32) (complete bool, err error)
}

// A job is a request on its way. It keeps all its tokens, so it can give up its
// blocks at any time and compute them again.
type job struct {
	Request
	*Stream
	network *network.Network

	// lines holds the decoder's tokens. The first start of them were given.
	lines    lines
	start    int
	narrator *narrator
	fresh    []Event // those that the stream has yet to get

	random     *rand.Rand
	constraint constraint // may be nil
	keeper     *keeper    // if set, it lends the first sequence, and gets the last one back
	// With one of these, no token is drawn.
	search  *beamSearch
	targets []int32 // to score, one after each token of the line
	scores  []float64

	// Guarded by the generator's mutex.
	held         Holding
	place        *list.Element // in the queue, or nil
	stopWatching func() bool   // for the end of ctx while it is there
}

// newJob takes a request that has been checked. Text says whether anyone will read its events' text.
func (g *Generator) newJob(ctx context.Context, r Request, text bool) *job {
	r = r.clone()
	r.RepetitionPenalty = cmp.Or(r.RepetitionPenalty, float64(g.network.RepetitionPenalty))
	line := g.network.Opening(r.Prompt)
	j := &job{Request: r, Stream: newStream(ctx), network: g.network, lines: lines{ids: [][]int32{line}}, start: len(line)}
	j.narrator = g.newNarrator(&r, j.start, text)
	j.random = rand.New(rand.NewPCG(r.Seed, 0))
	if r.Beams > 1 {
		last := slices.Concat(j.narrator.endTokens, j.narrator.stopTokens)
		j.search = &beamSearch{width: r.Beams, start: j.start, limit: j.narrator.left, endTokens: last, scores: []float32{0}}
	}
	return j
}

// newScoringJob scores each of two or more ids but the first.
func (g *Generator) newScoringJob(ctx context.Context, ids []int32) *job {
	j := g.newJob(ctx, Request{Prompt: ids}, false)
	j.lines.ids[0], j.targets = j.Prompt[:len(ids)-1], j.Prompt[1:]
	return j
}

// generated returns the new tokens of a single line.
func (j *job) generated() []int32 { return j.lines.ids[0][j.start:] }

// acquire gives the job its first sequence, with whatever prefix the cache has.
func (j *job) acquire(ctx context.Context, runner *network.Runner) error {
	if seq := j.keeper.lend(); seq != nil {
		j.lines.begin(seq)
		return nil
	}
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
	adjusted := j.RepetitionPenalty != 1 || j.PresencePenalty != 0 || j.FrequencyPenalty != 0 || len(j.LogitBias) > 0 || j.Hook != nil || j.constraint != nil
	return j.Temperature == 0 && j.search == nil && j.targets == nil && !adjusted && !j.reports()
}

// advance takes the job's rows of a finished step.
func (j *job) advance(step *network.Runner, first, rows int) (done bool, err error) {
	for i := range rows {
		if step.Largest(first+i) < 0 {
			return true, errDamaged
		}
	}
	switch {
	case j.targets != nil:
		for i := range rows {
			logits := step.Logits(first + i)
			j.scores = append(j.scores, float64(logits[j.targets[len(j.scores)]])-logSumExp(logits))
		}
		return len(j.scores) == len(j.targets), nil
	case rows == 0:
		return false, j.lines.branch()
	case j.search != nil:
		return j.advanceBeams(step, first)
	case j.greedy():
		return j.accept(Event{Token: step.Largest(first)})
	}
	e, err := j.choose(step.Logits(first))
	if err != nil {
		return true, err
	}
	return j.accept(e)
}

func (j *job) choose(logits []float32) (e Event, err error) {
	if j.Hook != nil {
		if err := j.runHook(logits); err != nil {
			return e, err
		}
	}
	a := reference.Adjustment{
		Bias: j.LogitBias, Repetition: j.RepetitionPenalty, Given: j.lines.ids[0][:j.start], Generated: j.generated(),
		Presence: j.PresencePenalty, Frequency: j.FrequencyPenalty,
	}
	if j.constraint != nil {
		mask, err := j.constraint.Allowed()
		if err != nil {
			return e, err
		}
		a.Allowed = func(id int32) bool { return int(id/32) < len(mask) && mask[id/32]>>(id%32)&1 != 0 }
	}
	scores := a.Apply(logits)
	if slices.Max(scores) <= -math.MaxFloat32 {
		return e, ErrNoToken
	}
	e.Token = reference.Draw(reference.Sampling{Temperature: j.Temperature, TopK: j.TopK, TopP: j.TopP, MinP: j.MinP}.Chances(scores), j.random.Float64())
	if j.reports() {
		logProbs := reference.LogSoftmax(logits)
		e.LogProb = logProbs[e.Token]
		for _, id := range reference.Ranking(logProbs)[:min(j.Alternatives, len(logits))] {
			e.Alternatives = append(e.Alternatives, Alternative{id, logProbs[id]})
		}
	}
	return e, nil
}

// accept adds a token to a single line, and reports whether it is the last.
func (j *job) accept(e Event) (done bool, err error) {
	j.lines.ids[0] = append(j.lines.ids[0], e.Token)
	complete := false
	if j.constraint != nil {
		complete, err = j.constraint.Accept(e.Token)
		if err != nil {
			return true, err
		}
	}
	return j.tell(e, complete), nil
}

// tell finishes an event for the stream, and reports whether it is the last.
func (j *job) tell(e Event, complete bool) bool {
	j.narrator.tell(&e, complete)
	j.fresh = append(j.fresh, e)
	return e.Finish != ""
}

func (j *job) advanceBeams(step *network.Runner, first int) (done bool, err error) {
	logProbs := make([][]float32, len(j.lines.ids))
	for i, line := range j.lines.ids {
		logProbs[i] = step.Logits(first + i)
		logSoftmax(logProbs[i])
		penalize(logProbs[i], line, float32(j.RepetitionPenalty))
	}
	next, from := j.search.extend(j.lines.ids, logProbs)
	if next != nil {
		return false, j.lines.replace(step, next, from)
	}
	for _, id := range j.search.best() {
		if j.tell(Event{Token: id}, false) {
			break
		}
	}
	return true, nil
}

// end tells the reader that the job is over.
func (j *job) end(err error) {
	j.Stream.end(j.fresh, err)
	if j.keeper != nil {
		signal(j.keeper.ended)
	}
}
