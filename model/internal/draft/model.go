package draft

import (
	"context"
	"errors"
	"slices"

	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/model/internal/network"
	"github.com/vkattn/vkattn/paged"
)

// A Model guesses with a smaller network, which has a cache of its own. One goroutine may use it at a time.
type Model struct {
	network    *network.Network
	cache      *paged.Cache
	runner     *network.Runner
	stepTokens int
	vocabulary int // the tokens that both networks have
}

// NewModel takes over a cache. It guesses for a network of that vocabulary,
// and for at most half as many texts at a time as a step has tokens and rows.
func NewModel(n *network.Network, cache *paged.Cache, stepTokens, rows, vocabulary int) (*Model, error) {
	runner, err := n.NewRunner(cache, stepTokens, rows)
	if err != nil {
		return nil, errors.Join(err, cache.Close())
	}
	return &Model{n, cache, runner, stepTokens, min(vocabulary, n.Vocabulary)}, nil
}

// Close frees the cache and the activations.
func (m *Model) Close() error { return errors.Join(m.runner.Close(), m.cache.Close()) }

// A Line is what a Model holds of one text between drafts. The zero value holds nothing.
type Line struct {
	seq *network.Sequence
	ids []int32 // of seq: a start of the text, and then perhaps guesses
}

// Release frees the line's blocks.
func (l *Line) Release() {
	l.seq.Free()
	*l = Line{}
}

// A Want asks for a chain of guesses.
type Want struct {
	Line         *Line
	Prompt, Text []int32 // as in [network.Runner.Begin]
	// Samplers choose one guess each. With the random numbers that the larger
	// model will get, a guess is right whenever the two nearly agree.
	Samplers []ops.Sampler

	guesses []int32
	row     int // in the last step, or -1 once it has left the steps
}

// Tree returns what Propose has guessed, which may be less than was wanted, or nothing.
func (w *Want) Tree() Tree {
	if len(w.guesses) == 0 {
		return Tree{}
	}
	return chain(w.Text[len(w.Text)-1], w.guesses)
}

// Propose guesses for all the texts together. A full cache costs only the guesses.
func (m *Model) Propose(ctx context.Context, wants []Want) error {
	var err error
	for i := 0; i < len(wants) && err == nil; i++ {
		err = m.catchUp(ctx, &wants[i])
	}
	if err == nil {
		err = m.guess(ctx, wants)
	}
	if err != nil {
		for i := range wants {
			wants[i].Line.Release()
		}
	}
	if errors.Is(err, paged.ErrOutOfBlocks) {
		return nil
	}
	return err
}

// catchUp makes the line hold all of its text but the last token or two, which the first guess takes.
func (m *Model) catchUp(ctx context.Context, w *Want) error {
	l, known := w.Line, w.Text[:len(w.Text)-1]
	common := 0
	for common < min(len(l.ids), len(known)) && l.ids[common] == known[common] {
		common++
	}
	unknown := func(id int32) bool { return int(id) >= m.vocabulary }
	tooLong := max(len(w.Prompt), len(w.Text)+len(w.Samplers)) > m.network.Context
	if tooLong || slices.ContainsFunc(w.Text[common:], unknown) || l.seq == nil && slices.ContainsFunc(w.Prompt, unknown) {
		w.row = -1
		return nil
	}
	l.ids = l.ids[:common]
	if l.seq != nil && l.seq.Truncate(common) != nil { // a window has moved past it
		l.Release()
	}
	if l.seq == nil {
		seq, err := m.runner.Begin(ctx, w.Prompt, known)
		if err != nil {
			return err
		}
		l.seq, l.ids = seq, slices.Clone(known[:seq.Len()])
	}

	for len(known)-len(l.ids) > 1 {
		m.runner.Clear()
		missing := known[len(l.ids):]
		chunk := missing[:min(len(missing), m.stepTokens, m.runner.Accepts(l.seq))]
		if len(chunk) == 0 {
			continue
		}
		m.runner.Add(l.seq, network.Addition{IDs: chunk})
		step, err := m.run(ctx, nil)
		if err == nil {
			err = step.Wait(ctx)
		}
		if err != nil {
			return err
		}
		l.ids = append(l.ids, chunk...)
	}
	return nil
}

// run starts the step that was built, and commits it once the one before it, if any, has finished.
func (m *Model) run(ctx context.Context, before *network.Step) (step *network.Step, err error) {
	defer m.runner.Abort()
	err = m.runner.Open()
	if err == nil {
		step = m.runner.Record(false)
		err = m.runner.Start(ctx, step)
	}
	if before != nil {
		err = errors.Join(err, before.Wait(ctx))
	}
	if before != nil && err == nil {
		err = m.runner.Resolve(before)
	}
	if err != nil {
		return nil, err
	}
	return step, m.runner.Commit(ctx)
}

// guess runs a step for each depth. Each takes the guesses of the one before on the device.
func (m *Model) guess(ctx context.Context, wants []Want) error {
	var before *network.Step
	var waiting []*Want // by their rows in before
	for depth := 0; ; depth++ {
		joined := m.build(wants, depth)
		var step *network.Step
		var err error
		if len(joined) > 0 {
			step, err = m.run(ctx, before)
		} else if before != nil {
			err = before.Wait(ctx)
		}
		if err != nil {
			return err
		}
		for row, w := range waiting {
			m.take(w, depth-1, before.Token(row))
		}
		if step == nil {
			return nil
		}
		before, waiting = step, joined
	}
}

// build returns the wants that it has put in the step for a depth, by their rows.
func (m *Model) build(wants []Want, depth int) (joined []*Want) {
	m.runner.Clear()
	for i := range wants {
		w := &wants[i]
		if w.row < 0 {
			continue
		}
		ids := []int32{ops.Pending(w.row)}
		if depth == 0 {
			ids = w.Text[len(w.Line.ids):]
		}
		w.row = -1
		if depth == len(w.Samplers) || m.runner.Accepts(w.Line.seq) < len(ids) {
			continue
		}
		if depth == 0 {
			w.Line.ids = append(w.Line.ids, ids...)
		}
		w.row, joined = len(joined), append(joined, w)
		m.runner.Add(w.Line.seq, network.Addition{IDs: ids, Rows: 1})
		m.runner.Sample(&w.Samplers[depth])
	}
	return joined
}

// take notes what was chosen at a depth. The guesses end at the first that the larger network could not take.
func (m *Model) take(w *Want, depth int, token int32) {
	if w.row >= 0 { // the next step has it
		w.Line.ids = append(w.Line.ids, token)
	}
	if len(w.guesses) == depth && token >= 0 && int(token) < m.vocabulary {
		w.guesses = append(w.guesses, token)
	}
}
