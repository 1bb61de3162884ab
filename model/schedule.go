package model

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/paged"
)

// schedule runs steps until ctx ends or one panics, and then ends every job.
func (g *Generator) schedule(ctx context.Context) {
	defer close(g.stopped)
	_ = g.guard(func() { g.runSteps(ctx) }) // a panic ends ctx, as its cause
	g.mu.Lock()
	defer g.mu.Unlock()
	// Only a panic leaves jobs running. Freeing their blocks might panic again, so that is left to Close.
	for _, j := range g.running {
		j.end(context.Cause(ctx))
	}
	g.running = nil
	for g.waiting.Len() > 0 {
		g.takeOldest().end(context.Cause(ctx))
	}
}

// runSteps runs steps until ctx ends. Older jobs come first: they get the tokens
// of a step, and the youngest gives way when the pool is full. It looks only at the
// running jobs and the head of the queue, so the queue's length costs nothing.
func (g *Generator) runSteps(ctx context.Context) {
	for ctx.Err() == nil {
		g.dropRunning(func(j *job) error { return j.ctx.Err() })
		if g.inFlight != nil || !g.idle() {
			g.runStep(ctx)
			continue
		}
		select {
		case <-g.wake:
		case <-ctx.Done():
		}
	}
	g.dropRunning(func(*job) error { return context.Cause(ctx) })
}

func (g *Generator) idle() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.running) == 0 && g.waiting.Len() == 0
}

// dropRunning ends each running job for which there is a reason.
func (g *Generator) dropRunning(reason func(*job) error) {
	for i := len(g.running) - 1; i >= 0; i-- {
		j := g.running[i]
		if err := reason(j); err != nil {
			g.finish(j, err)
		}
	}
}

// finish frees a running job's blocks, and then tells its reader. A step in flight
// may still have the job: later steps, which get its blocks, run after that one.
func (g *Generator) finish(j *job, err error) {
	if j.ended {
		return
	}
	j.ended = true
	j.keeper.takeBack(&j.lines)
	j.release()
	g.mu.Lock()
	g.running = slices.DeleteFunc(g.running, func(other *job) bool { return other == j })
	g.mu.Unlock()
	g.full = false
	if errors.Is(err, paged.ErrOutOfBlocks) {
		err = fmt.Errorf("the request alone outgrows the cache of %s: %w", describePool(g.cache.Config()), err)
	}
	j.end(err)
}

// wait queues a job with push. If its context ends there, it leaves by itself.
// The caller holds g.mu.
func (g *Generator) wait(j *job, push func(any) *list.Element) {
	j.place = push(j)
	j.stopWatching = context.AfterFunc(j.ctx, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if j.place != nil {
			g.leaveQueue(j)
			j.end(j.ctx.Err())
		}
	})
}

// takeOldest empties the head of the queue. The caller holds g.mu.
func (g *Generator) takeOldest() *job {
	j := g.waiting.Front().Value.(*job)
	j.stopWatching()
	g.leaveQueue(j)
	return j
}

func (g *Generator) leaveQueue(j *job) {
	g.waiting.Remove(j.place)
	j.place = nil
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
	g.running = slices.Delete(g.running, last, last+1)
	g.wait(j, g.waiting.PushFront)
}

// admit starts the oldest waiting job, and reports whether it could.
func (g *Generator) admit(ctx context.Context) bool {
	g.mu.Lock()
	if g.waiting.Len() == 0 || g.full && len(g.running) > 0 || len(g.running) >= maxLogitRows ||
		!g.statesSuffice(g.waiting.Front().Value.(*job)) {
		g.mu.Unlock()
		return false
	}
	j := g.takeOldest()
	g.running = append(g.running, j)
	g.mu.Unlock()

	err := j.ctx.Err()
	if err == nil {
		err = j.acquire(ctx, g.runner)
	}
	if errors.Is(err, paged.ErrOutOfBlocks) && len(g.running) > 1 {
		g.preempt()
	} else if err != nil {
		g.finish(j, causeOf(ctx, err))
	}
	return err == nil
}

// fill chooses up to room tokens for the next step.
func (g *Generator) fill(ctx context.Context, room int) (shares []share) {
	step := g.runner
	step.Clear()
	for i := 0; step.Tokens() < room && step.Rows() < maxLogitRows; i++ {
		if i == len(g.running) && !g.admit(ctx) {
			break
		}
		j := g.running[i]
		if !j.hasWork() {
			continue
		}
		ready, err := j.renew(ctx, step)
		if err != nil {
			g.finish(j, causeOf(ctx, err))
			break
		}
		if !ready {
			continue
		}
		most := step.Accepts(j.lines.seqs[0])
		if most == 0 {
			continue
		}
		s, ok := j.join(step, most, room-step.Tokens(), maxLogitRows-step.Rows())
		if !ok {
			break
		}
		shares = append(shares, s)
	}
	return shares
}

// reserve fills a step and opens it, making room in the pool as needed. The step may be empty.
func (g *Generator) reserve(ctx context.Context) (*flight, error) {
	step, room := g.runner, g.stepTokens
	for {
		f := &flight{shares: g.fill(ctx, room)}
		if len(f.shares) == 0 {
			return f, nil
		}
		err := step.Open()
		switch {
		case !errors.Is(err, paged.ErrOutOfBlocks):
			return f, err
		case g.inFlight != nil: // its jobs may end
			g.land(ctx)
		case g.dropDrafts():
		case g.evictKept(ctx):
		case len(g.running) > 1:
			g.preempt()
		case step.Tokens() > step.Sequences():
			// Under a sliding window, shorter chunks need fewer blocks.
			room, g.full = max(step.Tokens()/2, step.Sequences()), true
		default:
			return f, err
		}
	}
}

// evictKept takes an idle conversation's blocks, and reports whether to try the step again. A job
// that runs alone has no other way to get room, so it waits for a save, for as long as it is wanted.
func (g *Generator) evictKept(ctx context.Context) bool {
	evicted, busy := g.keepers.tryEvict()
	if busy == nil || len(g.running) > 1 {
		return evicted
	}
	j := g.running[0]
	wanted, cancel := context.WithCancel(j.ctx)
	defer cancel()
	stop := context.AfterFunc(ctx, cancel)
	defer stop()
	busy.awaitEviction(wanted)
	if err := causeOf(ctx, j.ctx.Err()); err != nil {
		g.finish(j, err)
	}
	return true
}

// causeOf returns why ctx ended if it has, and otherwise err.
func causeOf(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
