package network

import (
	"context"
	"errors"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/ops"
)

// keptSteps bounds a runner's recordings. Two of one shape take turns while steps
// overlap, and each size of draft has its own.
const keptSteps = 8

// A Step is a recorded forward pass, with the results of its last run. They last until the
// runner's next Record after Wait. The recording serves all steps of its shape.
type Step struct {
	ops.Choices
	shape shape
	busy  bool  // it was started, and has not been waited for
	err   error // of its last run

	forward *ops.Pass
	logits  *engine.Tensor
	rows    []hostRow // for each row of logits; nil unless it is downloaded

	// A step that chooses late does so in a second recording.
	choice      *ops.Pass
	choiceShape ops.SamplingShape
}

// A shape is what a recording depends on, apart from what attention checks itself.
type shape struct {
	layout                     string
	sequences                  int
	sampling                   ops.SamplingShape
	long, feeds, late, decodes bool
}

// A hostRow is a row of logits on the host, as an [engine.Source].
type hostRow []byte

func (h *hostRow) Size() int { return len(*h) }

func (h *hostRow) Fill(dst []byte) error {
	copy(dst, *h)
	return nil
}

// Record returns the recording for the open step. With late, it ends at the logits, so
// that the host can work on samplers or on downloaded logits before [Runner.Choose].
func (r *Runner) Record(late bool) *Step {
	now := shape{
		layout: string(r.layout), sequences: len(r.extents), sampling: r.samplers.Shape(),
		long: r.long, feeds: len(r.pending) > 0, late: late, decodes: r.longest <= decodeTokens,
	}
	s := r.take(now)
	if s.shape != now {
		s.shape = now
		r.record(s)
	}
	return s
}

// take returns an idle step of that shape, or else the one that is least likely to serve again.
func (r *Runner) take(now shape) *Step {
	idle := func(test func(shape) bool) int {
		return slices.IndexFunc(r.steps, func(s *Step) bool { return !s.busy && test(s.shape) })
	}
	i := idle(func(old shape) bool { return old == now })
	if i < 0 {
		i = idle(func(old shape) bool { return !old.decodes || old.sequences != now.sequences })
	}
	if i < 0 && len(r.steps) >= keptSteps {
		i = idle(func(shape) bool { return true })
	}
	if i < 0 {
		i = len(r.steps)
		r.steps = append(r.steps, &Step{forward: r.network.newPass(), choice: r.network.newPass()})
	}
	s := r.steps[i]
	r.steps = append(slices.Delete(r.steps, i, i+1), s)
	return s
}

func (r *Runner) record(s *Step) {
	n := r.network
	s.reset()
	f := r.newForward(s.forward, len(r.ids), r.self, r.cross)
	f.long, f.decodes = r.long, s.shape.decodes
	if slices.ContainsFunc(r.trees, func(t attention.Tree) bool { return t.Parents != nil }) {
		f.trees = r.trees
	}
	var ids engine.Range
	if s.shape.feeds {
		ids = f.Feed(&r.ids, f.chosen)
	} else {
		ids = f.Rec.Input(&r.ids)
	}
	n.decoder.record(f, ids)
	if len(r.wanted) == 0 || f.Rec.Err() != nil {
		return
	}

	states := f.hidden
	if len(r.wanted) < len(r.ids) {
		states = f.matrix(f.wanted, len(r.wanted), n.Hidden)
		f.LookUp(ops.MatrixOf(f.hidden), f.Rec.Input(&r.wanted), states)
	}
	s.logits = f.matrix(f.logits, len(r.wanted), n.Vocabulary)
	f.Apply(n.output, states, s.logits)
	if n.LogitCap != 0 {
		f.SoftCap(s.logits, n.LogitCap)
	}
	s.rows = make([]hostRow, len(r.wanted))
	for _, row := range r.downloads {
		s.rows[row] = make(hostRow, 4*n.Vocabulary)
		f.Rec.Download(s.rows[row], s.deviceRow(row))
	}
	if !s.shape.late {
		s.Choices = f.Sample(s.logits, &r.samplers, f.chosen)
	}
}

func (s *Step) deviceRow(row int) engine.Range {
	size := int64(len(s.rows[row]))
	return s.logits.Range().Sub(int64(row)*size, size)
}

// reset waits for the step's work, and empties its recordings.
func (s *Step) reset() {
	s.forward.Reset()
	s.choice.Reset()
	s.choiceShape, s.busy = ops.SamplingShape{}, false
}

// fail gives up the step if err is not nil. It waits, so that no work writes to blocks that are given back.
func (s *Step) fail(err error) error {
	if err != nil {
		s.reset()
		s.shape, s.err = shape{}, err
	}
	return err
}

func (s *Step) close() error { return errors.Join(s.forward.Close(), s.choice.Close()) }

// Long reports whether the step exceeds the work budget of one submission. Such a step is not
// queued at once, so that the device's other users get their turns: Start waits for it.
func (s *Step) Long() bool { return s.forward.Rec.Pieces() > 1 }

// Start queues the open step. After an error it is aborted.
func (r *Runner) Start(ctx context.Context, s *Step) error {
	err := s.start(ctx)
	if errors.Is(err, engine.ErrStale) {
		r.record(s)
		err = s.start(ctx)
	}
	s.busy, s.err, r.started = true, nil, true
	if s.fail(err) != nil {
		r.Abort()
	}
	return err
}

func (s *Step) start(ctx context.Context) error {
	if s.Long() {
		return s.forward.Rec.Submit(ctx)
	}
	return s.forward.Rec.Start(ctx, engine.Sync{})
}

// WaitForLogits waits until [Step.Logits] works, in a step that chooses late.
func (s *Step) WaitForLogits(ctx context.Context) error { return s.fail(s.forward.Rec.Wait(ctx)) }

// Logits returns a row that was downloaded. The caller may change it, and Choose then takes it so.
func (s *Step) Logits(row int) []float32 { return kernel.As[float32](s.rows[row]) }

// Choose queues the choice of tokens, for the last step that was started, which chooses late.
// If that downloads any logits, it waits for them, and sends them back.
func (r *Runner) Choose(ctx context.Context, s *Step) error {
	if len(r.downloads) > 0 {
		if err := s.WaitForLogits(ctx); err != nil {
			return err
		}
	}
	if now := r.samplers.Shape(); s.choiceShape != now {
		s.choiceShape = now
		s.choice.Reset()
		for _, row := range r.downloads {
			s.choice.Rec.Feed(s.deviceRow(row), &s.rows[row])
		}
		s.Choices = s.choice.Sample(s.logits, &r.samplers, r.activations.chosen)
	}
	return s.fail(s.choice.Rec.Start(ctx, engine.Sync{}))
}

// Wait waits for the step's results. Waiting again gives the same outcome.
func (s *Step) Wait(ctx context.Context) error {
	if !s.busy {
		return s.err
	}
	err := s.forward.Rec.Wait(ctx)
	if err == nil && s.shape.late {
		err = s.choice.Rec.Wait(ctx)
	}
	s.busy = false
	return s.fail(err)
}
