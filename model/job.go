package model

import (
	"cmp"
	"container/list"
	"context"
	"math/rand/v2"
	"slices"

	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/model/internal/draft"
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
	speculation

	// lines holds the decoder's tokens. The first start of them were given.
	lines    lines
	start    int
	narrator *narrator
	fresh    []Event // those that the stream has yet to get

	// awaited stands for its next token while the step in flight chooses that. Otherwise it is 0.
	awaited int32
	ended   bool

	random     *rand.Rand
	points     []float64 // the numbers that have come from it
	biases     []ops.Bias
	constraint constraint // may be nil
	keeper     *keeper    // if set, it lends the first sequence, and gets the last one back
	// With one of these, no token is drawn.
	search  *beamSearch
	targets []int32 // to score, one after each token of the line
	scores  []float64
	see     func(logits []float32) error // may be nil; it gets the row of each score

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
	j := &job{Request: r, Stream: newStream(ctx), lines: lines{ids: [][]int32{line}}, start: len(line)}
	j.narrator = g.newNarrator(&r, j.start, text)
	j.random, j.biases = rand.New(rand.NewPCG(r.Seed, 0)), biasesOf(r.LogitBias)
	if r.Draft == NGramDraft {
		j.ngrams = &draft.NGrams{}
		j.ngrams.Append(r.Prompt...)
	}
	if r.Beams > 1 {
		last := slices.Concat(j.narrator.endTokens, j.narrator.stopTokens)
		j.search = &beamSearch{width: r.Beams, start: j.start, limit: j.narrator.left, endTokens: last, scores: []float32{0}}
	}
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
	seq, err := runner.Begin(ctx, runner.Basis(j.Prompt, j.lines.ids[0]), j.lines.ids[0][:known])
	if err != nil {
		return err
	}
	j.lines.begin(seq)
	return nil
}

// renew begins the job's sequence again if the model wants that at its length, and reports
// whether the job can join a step now.
func (j *job) renew(ctx context.Context, runner *network.Runner) (ready bool, err error) {
	if j.awaited != 0 { // it begins again once it has that token
		return !runner.Outgrown(j.lines.seqs[0], j.lines.length()+1), nil
	}
	if !runner.Outgrown(j.lines.seqs[0], j.lines.length()) {
		return true, nil
	}
	j.release()
	err = j.acquire(ctx, runner)
	return err == nil, err
}

// hasWork reports whether the job has tokens for another step, beyond those in flight.
func (j *job) hasWork() bool {
	if j.awaited != 0 {
		return j.narrator.left > 1
	}
	return j.lines.computed() < j.lines.length()
}

// join adds the job's next tokens to a step, up to most for each of its sequences,
// and reports whether any fit in room tokens and rows of logits.
func (j *job) join(step *network.Runner, most, room, rows int) (s share, ok bool) {
	seen, sequences := j.lines.computed(), j.lines.sequences()
	s = share{job: j, firstSequence: step.Sequences(), sequences: sequences, firstRow: step.Rows(), position: seen + 1}
	next := network.Addition{Rows: 1, Download: j.Hook != nil || j.search != nil || j.see != nil}
	switch {
	case j.awaited != 0:
		next.IDs, s.pending, s.rows = []int32{j.awaited}, true, 1
		step.Add(j.lines.seqs[0], next)
		return s, true
	case j.tree.Guesses() > 0 && len(j.tree.Tokens) <= min(most, room, rows):
		next.IDs, next.Rows, s.tree, s.rows = j.tree.Tokens, len(j.tree.Tokens), j.tree, len(j.tree.Tokens)
		if j.tree.Branches() {
			next.Parents = j.tree.Parents
		}
		step.Add(j.lines.seqs[0], next)
		return s, true
	}

	n := min(j.lines.goal()-seen, most, room/sequences)
	if j.targets != nil {
		scored := max(len(j.scores)-seen, 0) // of the tokens that are yet to be computed
		n = min(n, scored+rows)
		next.Rows = max(n-scored, 0)
	} else if seen+n < j.lines.length() {
		next.Rows = 0
	}
	if n == 0 || next.Rows*sequences > rows {
		return s, false
	}
	for i, seq := range j.lines.seqs {
		if seq != nil {
			next.IDs = j.lines.ids[i][seen : seen+n]
			step.Add(seq, next)
		}
	}
	s.position, s.rows = seen+n, next.Rows*sequences
	return s, true
}

// release gives up the blocks, and keeps the tokens.
func (j *job) release() {
	j.lines.release()
	j.line.Release()
}

// end tells the reader that the job is over.
func (j *job) end(err error) {
	j.Stream.end(j.fresh, err)
	if j.keeper != nil {
		signal(j.keeper.ended)
	}
}
