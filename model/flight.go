package model

import (
	"context"
	"slices"

	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/model/internal/draft"
	"github.com/vkattn/vkattn/model/internal/network"
)

// The device should not wait for the host between steps. So while one step is in flight, the
// next is filled and queued behind it, and takes the first one's tokens on the device:
//
//	host     queue 2 | wait 1, read 1 | queue 3 | wait 2, read 2 | ...
//	device   --- step 1 ---|-------- step 2 --------|-------- step 3 ---
//
// A job that turns out to have ended wastes its row of the next step. Penalties and constraints
// need the token that is being chosen, so their step chooses late: its layers are queued
// at once, and its choice when the step before has been read, while the layers still run.
// The device waits for a hook, and after beams and drafts, whose next steps depend on the results.

// A flight is a step with the jobs that it is for.
type flight struct {
	step   *network.Step
	shares []share
}

// A share is one job's part of a step.
type share struct {
	job                      *job
	firstSequence, sequences int
	firstRow, rows           int        // of logits
	position                 int        // of the token that follows the job's own in the step
	tree                     draft.Tree // if it has guesses, each node has a row
	pending                  bool       // its token was still being chosen

	accepted int // of the guesses
	done     bool
	err      error
}

func (s share) hooked() bool  { return s.job.Hook != nil && s.rows > 0 }
func (s share) drafted() bool { return s.tree.Guesses() > 0 }
func (s share) late() bool    { return s.hooked() || s.pending && s.job.needsTokens() }

// runStep queues a step, and reads the one before it.
func (g *Generator) runStep(ctx context.Context) {
	if g.inFlight != nil && slices.ContainsFunc(g.running, func(j *job) bool { return g.draftSize(j) > 0 }) {
		g.land(ctx)
	}
	if g.inFlight == nil {
		g.propose(ctx)
	}
	f, err := g.reserve(ctx)
	g.dropDrafts()
	if err != nil || len(f.shares) == 0 {
		g.land(ctx)
		g.fail(ctx, f, err)
		return
	}

	late := slices.ContainsFunc(f.shares, share.late)
	if !late {
		g.describe(f)
	}
	f.step = g.runner.Record(late)
	long := f.step.Long()
	if long && g.inFlight != nil { // the tokens in flight should not wait for it
		g.runner.Abort()
		g.land(ctx)
		return
	}
	g.noteStep(f)
	err = g.launch(ctx, f, late)
	if err != nil {
		g.fail(ctx, f, err)
		return
	}

	g.inFlight = f
	for _, s := range f.shares {
		if s.rows > 0 && s.job.targets == nil {
			s.job.awaited = ops.Pending(s.firstRow)
		}
	}
	if long || slices.ContainsFunc(f.shares, func(s share) bool { return s.drafted() || s.job.search != nil }) {
		g.land(ctx)
	}
}

// launch queues all of an open step, and lands the one in flight meanwhile. It
// commits the step, unless that has drafts, of which some will be taken back.
func (g *Generator) launch(ctx context.Context, f *flight, late bool) error {
	err := g.runner.Start(ctx, f.step)
	before := g.inFlight
	if err == nil && before != nil {
		err = before.step.Wait(ctx)
	}
	if err == nil && before != nil {
		err = g.runner.Resolve(before.step)
	}
	if err == nil && !slices.ContainsFunc(f.shares, share.drafted) {
		err = g.runner.Commit(ctx)
	}
	if err != nil {
		g.runner.Abort()
	}
	g.land(ctx)
	if err != nil || !late {
		return err
	}

	err = g.runHooks(ctx, f)
	if err == nil {
		g.describe(f)
		err = g.runner.Choose(ctx, f.step)
	}
	if err != nil {
		g.runner.Abort()
	}
	return err
}

func (g *Generator) describe(f *flight) {
	for i := range f.shares {
		f.shares[i].describe(g.runner)
	}
}

// runHooks waits for a step's logits if any job has a hook, and lets the hooks change theirs.
func (g *Generator) runHooks(ctx context.Context, f *flight) error {
	for i := range f.shares {
		s := &f.shares[i]
		if !s.hooked() || s.job.ended {
			continue
		}
		if err := f.step.WaitForLogits(ctx); err != nil {
			return err
		}
		s.err = s.job.runHook(f.step.Logits(s.firstRow))
	}
	return nil
}

// land waits for the step in flight, if there is one, and gives its jobs their tokens.
func (g *Generator) land(ctx context.Context) {
	f := g.inFlight
	if f == nil {
		return
	}
	g.inFlight = nil
	err := f.step.Wait(ctx)
	// A step with drafts is open until its paths are known. Other jobs need it committed.
	if slices.ContainsFunc(f.shares, share.drafted) {
		if err == nil {
			g.read(f, true)
			err = g.runner.Commit(ctx)
		}
		g.runner.Abort()
	}
	if err != nil {
		g.fail(ctx, f, err)
		return
	}
	g.read(f, false)
	g.deliver(f)
}

// read takes the rows of the shares that have drafts, or else of those that have none.
func (g *Generator) read(f *flight, drafted bool) {
	for i := range f.shares {
		s := &f.shares[i]
		if s.drafted() == drafted && !s.job.ended {
			s.job.awaited = 0
			s.done, s.err = s.read(g.runner, f.step)
		}
	}
}

// deliver gives the readers their events, and finishes the jobs that are over.
func (g *Generator) deliver(f *flight) {
	g.mu.Lock()
	for _, s := range f.shares {
		g.stats.Generated += int64(len(s.job.fresh))
		g.stats.Drafted += int64(s.tree.Guesses())
		g.stats.Accepted += int64(s.accepted)
	}
	g.mu.Unlock()
	for _, s := range f.shares {
		if s.done || s.err != nil {
			g.finish(s.job, s.err)
		} else {
			s.job.emit(s.job.fresh)
		}
		s.job.fresh = s.job.fresh[:0]
	}
}

// fail finishes the jobs of a step that went wrong.
func (g *Generator) fail(ctx context.Context, f *flight, err error) {
	for _, s := range f.shares {
		g.finish(s.job, causeOf(ctx, err))
	}
}

// noteStep updates the statistics and the holdings from the open step.
func (g *Generator) noteStep(f *flight) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stats.Steps++
	g.stats.PeakBlocks = max(g.stats.PeakBlocks, g.cache.Stats().Used)
	g.stats.Computed += int64(g.runner.Tokens())
	for _, share := range f.shares {
		held := &share.job.held
		held.Tokens, held.Blocks = g.runner.Held(share.firstSequence, share.sequences, held.Blocks[:0])
	}
}
