package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// Semaphore is a VkSemaphore of the device. It is plain data.
type Semaphore struct {
	Handle uint64
	Value  uint64 // of a timeline semaphore, where 0 is a value too; a binary one ignores it
}

// Sync ties a run to the application's other work. It is plain data.
type Sync struct {
	Wait   []Semaphore // before the first command starts
	Signal []Semaphore // when the last has finished
}

// setSemaphores fills dst. A value of 0 does not tell the kind of a semaphore, so the values are
// always passed to a device that knows timelines.
func (d *Device) setSemaphores(dst *vk.Semaphores, list []Semaphore) {
	*dst = vk.Semaphores{Handles: dst.Handles[:0], Values: dst.Values[:0], Stages: dst.Stages[:0]}
	for _, s := range list {
		dst.Handles = append(dst.Handles, vk.Handle(s.Handle))
		dst.Values = append(dst.Values, s.Value)
		dst.Stages = append(dst.Stages, vk.PipelineStageAllCommandsBit)
		dst.Timeline = dst.Timeline || d.timelines || s.Value != 0
	}
}

// Start queues the whole recording and returns without waiting for it; follow it with
// [Recording.Wait] or [Recording.Poll]. Many recordings may be in flight, and they run in the
// order of their Start. Only a [Recording.Host] function makes Start block, until the last one
// has run. After an error the Signal semaphores are not signalled.
func (r *Recording) Start(ctx context.Context, sync Sync) error {
	if err := r.enter(); err != nil {
		return err
	}
	defer r.dev.leave()
	null := func(s Semaphore) bool { return s.Handle == 0 }
	if slices.ContainsFunc(sync.Wait, null) || slices.ContainsFunc(sync.Signal, null) {
		return fmt.Errorf("%w: a semaphore's handle is null", ErrInvalid)
	}
	if err := r.begin(ctx, sync); err != nil {
		return err
	}
	return r.fail(r.queueAll(ctx))
}

func (r *recorder) queueAll(ctx context.Context) error {
	for r.mayQueue() {
		if err := r.queue(ctx, false); err != nil {
			return err
		}
		if !r.submissions[r.queued-1].host {
			continue
		}
		if err := r.await(ctx, 0); err != nil {
			return err
		}
		if err := r.settle(ctx); err != nil {
			return err
		}
	}
	r.watchers.queued(len(r.hosts))
	return nil
}

// Wait finishes the run that Start or Advance began, fills its downloads and returns its
// outcome. If ctx ends first, the run goes on and Wait may be called again.
func (r *Recording) Wait(ctx context.Context) error {
	if err := r.enter(); err != nil {
		return err
	}
	defer r.dev.leave()
	if r.state != running {
		return r.outcome()
	}
	if err := contextError(ctx); err != nil {
		return err
	}
	err := r.finish(ctx, false)
	if r.state == running && errors.Is(err, ctx.Err()) {
		return err
	}
	return r.fail(err)
}

func (r *recorder) outcome() error {
	if r.state == completed || r.failure != nil {
		return r.failure
	}
	return fmt.Errorf("%w: the recording was not started", ErrInvalid)
}

// Poll is Wait without blocking: it reports whether the run has completed.
// After Advance, it queues the next submission as Advance does. Unlike Wait, it gives the run
// up if ctx has ended, as Submit does.
func (r *Recording) Poll(ctx context.Context) (done bool, err error) {
	if err := r.enter(); err != nil {
		return false, err
	}
	defer r.dev.leave()
	if r.state != running {
		return r.state == completed, r.outcome()
	}
	return r.step(ctx)
}

// Advance runs the recording one submission of [Options.WorkBudget] at a time, and never waits for
// the device. Call it once a frame: it begins a run if none is running, and queues the
// next submission if the last has finished, so the frame's own work is never behind more than one.
// It reports true when the run has completed; a further call begins another. If ctx has
// ended, it gives the run up. A [Recording.Host] function runs within the call that reaches it.
//
// Other recordings run between the submissions, so they must not depend on this one until it is done.
func (r *Recording) Advance(ctx context.Context) (done bool, err error) {
	if err := r.enter(); err != nil {
		return false, err
	}
	defer r.dev.leave()
	if r.state != running {
		if free, err := r.poll(0, 0); !free {
			return false, err
		}
		if err := r.begin(ctx, Sync{}); err != nil {
			return false, err
		}
	}
	return r.step(ctx)
}

func (r *recorder) step(ctx context.Context) (done bool, err error) {
	if err := contextError(ctx); err != nil {
		return false, r.fail(err)
	}
	if free, err := r.poll(0, 0); !free {
		return false, r.fail(err)
	}
	if err := r.settle(ctx); err != nil || r.state == completed {
		return err == nil, r.fail(err)
	}
	if err := r.queue(ctx, true); err != nil {
		return false, r.fail(err)
	}
	if r.submissions[r.queued-1].last {
		r.watchers.queued(len(r.hosts))
	}
	return false, nil
}
