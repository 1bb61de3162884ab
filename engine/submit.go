package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// waitSlice is how long a fence wait blocks before the context is looked at again.
// The wait itself returns as soon as the work is done.
const waitSlice = 5 * time.Millisecond

type runState uint8

const (
	idle      runState = iota // never submitted, or the last run failed
	running                   // begun, and not yet seen to complete
	hosted                    // in a command buffer of the host's
	completed                 // the last run reached its end
)

// run is the progress of one pass over a recorder's commands.
// Its methods' callers have entered the device.
type run struct {
	state    runState
	failure  error // what ended the last run
	queued   int   // submissions handed to the queue
	settled  int   // submissions whose downloads and host function are done
	inFlight bool  // the fence will be signalled, and has not been seen to be
	unfenced bool  // submissions were queued after the last fence
	pinned   int   // how many of the named ranges are pinned
	timed    int   // marks in the last encoding

	wait, signal vk.Semaphores
}

func (r *Recording) enter() error {
	if err := r.Err(); err != nil {
		return err
	}
	return r.dev.enter()
}

// Submit runs the recording and waits for it. It may be called again, and then inputs are
// filled anew. Commands are cut into submissions of [Device.WorkLimit].
//
// If ctx ends, Submit returns its error within milliseconds and queues no further submission. What
// the commands write is then undefined, and no more downloads are filled. The submission in flight
// runs on: its tensors may be closed, and Reset, Close and Submit wait for it.
func (r *Recording) Submit(ctx context.Context) error {
	if err := r.enter(); err != nil {
		return err
	}
	defer r.dev.leave()
	if err := r.begin(ctx, Sync{}); err != nil {
		return err
	}
	return r.fail(r.finish(ctx))
}

// begin readies a run, and queues nothing.
func (r *recorder) begin(ctx context.Context, sync Sync) error {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	if err := r.encode(); err != nil {
		r.unpin()
		return err
	}
	setSemaphores(&r.wait, sync.Wait)
	setSemaphores(&r.signal, sync.Signal)
	r.state = running
	return nil
}

// prepare fills the inputs and pins the memory, once an abandoned run is out of the way.
func (r *recorder) prepare(ctx context.Context) error {
	if err := contextError(ctx); err != nil {
		return err
	}
	switch r.state {
	case running:
		return fmt.Errorf("%w: the recording is still running; call Wait first", ErrInvalid)
	case hosted:
		return fmt.Errorf("%w: the recording is in a command buffer of the host's; call Complete or Reset first", ErrInvalid)
	default:
	}
	if err := r.await(ctx); err != nil {
		return err
	}
	r.unpin()
	r.state, r.failure, r.queued, r.settled = idle, nil, 0, 0
	r.lastSubmission()
	for _, f := range r.feeds {
		if err := f.source.Fill(f.staged.mapped()); err != nil {
			return err
		}
	}
	if err := r.arenas[forUpload].sync(r.device, r.call, vk.FlushMappedMemoryRanges); err != nil {
		return err
	}
	if err := r.device.memory.pin(r.named); err != nil {
		return fmt.Errorf("a recorded command's memory: %w", err)
	}
	r.pinned = len(r.named)
	return nil
}

func (r *recorder) unpin() {
	if r.pinned > 0 {
		r.device.memory.unpin(r.named[:r.pinned]...)
		r.pinned = 0
	}
}

// finish runs the rest of a run, one submission at a time.
func (r *recorder) finish(ctx context.Context) error {
	for {
		if err := r.await(ctx); err != nil {
			return err
		}
		if err := r.settle(ctx); err != nil || r.state == completed {
			return err
		}
		if err := r.queue(ctx, r.queued+1); err != nil {
			return err
		}
	}
}

// queue hands the submissions before end to the queue, with the fence on the last.
func (r *recorder) queue(ctx context.Context, end int) error {
	d := r.device
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.Err(); err != nil {
		return err
	}
	if r.queued == end-1 && r.needless(r.queued) {
		r.queued++
		return nil
	}
	if err := d.check(vk.ResetFences, r.call.ResetFence(r.fence)); err != nil {
		return err
	}
	d.queueLock.Lock()
	defer d.queueLock.Unlock()
	for ; r.queued < end; r.queued++ {
		var (
			fence        vk.Handle
			wait, signal vk.Semaphores
		)
		if r.queued == 0 {
			wait = r.wait
		}
		if r.queued == len(r.submissions)-1 {
			signal = r.signal
		}
		if r.queued == end-1 {
			fence = r.fence
		}
		if err := d.check(vk.QueueSubmit, r.call.Submit(d.queue, r.buffers[r.queued], fence, wait, signal)); err != nil {
			r.fenceQueued()
			return err
		}
		r.inFlight, r.unfenced = fence != 0, fence == 0
		d.submissions.Add(1)
		d.dispatches.Add(r.submissions[r.queued].dispatches)
		d.barriers.Add(r.submissions[r.queued].barriers)
	}
	return nil
}

// needless reports whether submission i has nothing for the queue.
func (r *recorder) needless(i int) bool {
	start, _ := r.submissionStart(i)
	return start == r.submissions[i].end && len(r.marks)+len(r.wait.Handles)+len(r.signal.Handles) == 0
}

// fenceQueued puts the fence behind the submissions that were queued before a later one was refused.
// Without it nothing could tell when their memory is free. The caller holds the queue's lock.
func (r *recorder) fenceQueued() {
	if !r.unfenced {
		return
	}
	d := r.device
	err := d.check(vk.QueueSubmit, r.call.Call(vk.QueueSubmit, d.queue, 0, 0, r.fence))
	if err != nil {
		d.lose(fmt.Errorf("%w: work in flight cannot be fenced: %w", ErrDeviceLost, err))
	}
	r.inFlight, r.unfenced = err == nil, false
}

// poll waits up to timeout for the work in flight, and reports whether there is none.
func (r *recorder) poll(timeout time.Duration) (bool, error) {
	if !r.inFlight {
		return true, nil
	}
	result := r.call.Wait(r.fence, int64(timeout))
	r.inFlight = result != vk.Success && result != vk.ErrorDeviceLost
	return result == vk.Success, r.device.check(vk.WaitForFences, result)
}

func (r *recorder) await(ctx context.Context) error {
	for {
		if done, err := r.poll(waitSlice); done || err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := r.device.Err(); err != nil {
			return err
		}
	}
}

// drain waits for the work in flight whatever happens. A driver that keeps failing to wait is
// treated as lost, so that nothing hangs.
func (r *recorder) drain() {
	const attempts = 3
	for failures := 0; r.inFlight; {
		if _, err := r.poll(time.Second); err != nil {
			if failures++; failures == attempts {
				r.device.lose(fmt.Errorf("%w: work in flight cannot be waited for: %w", ErrDeviceLost, err))
				r.inFlight = false
			}
		}
	}
}

// settle fills the downloads and runs the host functions of the submissions that have finished.
func (r *recorder) settle(ctx context.Context) error {
	if lost := r.device.lost.Load(); lost != nil {
		return *lost
	}
	if r.settled < r.queued {
		if err := r.arenas[forReadback].sync(r.device, r.call, vk.InvalidateMappedMemoryRanges); err != nil {
			return err
		}
	}
	for ; r.settled < r.queued; r.settled++ {
		p := &r.submissions[r.settled]
		_, first := r.submissionStart(r.settled)
		for _, d := range r.downloads[first:p.downloads] {
			copy(d.dst, d.staged.mapped())
		}
		if p.host != nil {
			if err := p.host(ctx); err != nil {
				return r.fail(err)
			}
		}
	}
	if r.settled == len(r.submissions) {
		r.state = completed
		r.unpin()
	}
	return nil
}

// fail ends the run with err, unless err is nil.
func (r *recorder) fail(err error) error {
	if err != nil {
		r.abandon()
		r.failure = err
	}
	return err
}

// abandon gives up a run. Its memory stays pinned while a submission is in flight.
func (r *recorder) abandon() {
	r.state = idle
	if !r.inFlight {
		r.unpin()
	}
}
