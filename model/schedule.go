package model

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/paged"
)

// A share is one job's part of a step.
type share struct {
	job       *job
	firstLine int // among the step's sequences
	firstRow  int // among the step's wanted tokens
	rows      int
}

// schedule runs steps until ctx ends. Older jobs come first: they get the tokens
// of a step, and the youngest gives way when the pool is full.
func (g *Generator) schedule(ctx context.Context) {
	defer close(g.stopped)
	for ctx.Err() == nil {
		if g.dropJobs(func(j *job) error { return j.ctx.Err() }) > 0 {
			g.runStep(ctx)
			continue
		}
		select {
		case <-g.wake:
		case <-ctx.Done():
		}
	}
	g.dropJobs(func(*job) error { return errClosed })
}

// dropJobs ends each job for which there is a reason, and returns how many remain.
func (g *Generator) dropJobs(reason func(*job) error) (remaining int) {
	g.mu.Lock()
	jobs := slices.Concat(g.running, g.waiting)
	g.mu.Unlock()
	for _, j := range jobs {
		if err := reason(j); err != nil {
			g.finish(j, err)
		} else {
			remaining++
		}
	}
	return remaining
}

// finish frees a job's blocks, and then tells its reader.
func (g *Generator) finish(j *job, err error) {
	j.release()
	g.mu.Lock()
	isJob := func(other *job) bool { return other == j }
	g.running, g.waiting = slices.DeleteFunc(g.running, isJob), slices.DeleteFunc(g.waiting, isJob)
	g.mu.Unlock()
	g.full = false
	if errors.Is(err, paged.ErrOutOfBlocks) {
		pool := g.cache.Config()
		err = fmt.Errorf("the request alone outgrows the cache of %d blocks of %d tokens: %w", pool.Blocks, pool.BlockSize, err)
	}
	j.end(err)
}

// preempt takes the youngest running job's blocks, and puts it first in the queue.
func (g *Generator) preempt() {
	last := len(g.running) - 1
	j := g.running[last]
	j.release()
	g.full = true
	g.mu.Lock()
	defer g.mu.Unlock()
	if j.held.Tokens > 0 {
		g.stats.Preemptions++
	}
	j.held = Holding{}
	g.running, g.waiting = slices.Delete(g.running, last, last+1), slices.Insert(g.waiting, 0, j)
}

// admit starts the oldest waiting job, and reports whether there was one to start.
func (g *Generator) admit(ctx context.Context) bool {
	g.mu.Lock()
	if len(g.waiting) == 0 || g.full && len(g.running) > 0 {
		g.mu.Unlock()
		return false
	}
	j := g.waiting[0]
	g.running, g.waiting = append(g.running, j), slices.Delete(g.waiting, 0, 1)
	g.mu.Unlock()

	err := j.acquire(ctx, g.cache)
	if errors.Is(err, paged.ErrOutOfBlocks) && len(g.running) > 1 {
		g.preempt()
	} else if err != nil {
		g.finish(j, causeOf(ctx, err))
	}
	return err == nil
}

// fill chooses up to room tokens for the next step.
func (g *Generator) fill(ctx context.Context, room int) {
	s := &g.step
	s.clear()
	g.shares = g.shares[:0]
	for i := 0; len(s.ids) < room && len(s.wanted) < maxLogitRows && (i < len(g.running) || g.admit(ctx)); i++ {
		share := share{job: g.running[i], firstLine: len(s.extents), firstRow: len(s.wanted)}
		if !share.job.join(s, room-len(s.ids), maxLogitRows-len(s.wanted)) {
			break
		}
		share.rows = len(s.wanted) - share.firstRow
		g.shares = append(g.shares, share)
	}
}

// reserve fills a step and opens it, making room in the pool as needed.
func (g *Generator) reserve(ctx context.Context) error {
	for room := g.stepTokens; ; {
		if g.fill(ctx, room); len(g.shares) == 0 {
			return nil
		}
		err := g.step.open()
		switch {
		case !errors.Is(err, paged.ErrOutOfBlocks):
			return err
		case len(g.running) > 1:
			g.preempt()
		case len(g.step.ids) > len(g.step.extents):
			// Under a sliding window, shorter chunks need fewer blocks.
			room, g.full = max(len(g.step.ids)/2, len(g.step.extents)), true
		default:
			return err
		}
	}
}

func (g *Generator) runStep(ctx context.Context) {
	err := g.reserve(ctx)
	if err == nil && len(g.shares) > 0 {
		g.noteStep()
		err = g.step.run(ctx)
	}
	for _, share := range g.shares {
		j := share.job
		if err != nil {
			g.finish(j, causeOf(ctx, err))
			continue
		}
		tokens, done, err := j.advance(&g.step, share.firstRow, share.rows)
		g.mu.Lock()
		g.stats.Generated += int64(len(tokens))
		g.mu.Unlock()
		if j.emit(tokens); done || err != nil {
			g.finish(j, err)
		}
	}
}

// noteStep updates the statistics and the holdings from the open step.
func (g *Generator) noteStep() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stats.Steps++
	g.stats.PeakBlocks = max(g.stats.PeakBlocks, g.cache.Stats().Used)
	g.stats.Computed += int64(len(g.step.ids))
	for _, share := range g.shares {
		held, entry := &share.job.held, g.step.self.Entry(share.firstLine)
		held.Tokens, held.Blocks = entry.Seen+entry.New, held.Blocks[:0]
		if g.step.cross != nil {
			_, blocks := g.step.cross.Table(0, share.firstLine)
			held.Blocks = append(held.Blocks, blocks...)
		}
		for i := range share.job.seqs {
			_, blocks := g.step.self.Table(0, share.firstLine+i)
			held.Blocks = append(held.Blocks, blocks...)
		}
	}
}

// causeOf returns why ctx ended if it has, and otherwise err.
func causeOf(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
