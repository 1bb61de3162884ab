package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/watch"
)

// waitSlice is how long a fence wait blocks before the context is looked at again.
// The wait itself returns as soon as the work is done.
const waitSlice = 5 * time.Millisecond

// maxInFlight is how many submissions Submit keeps on the queue: the one that runs, and the
// next, so that the device never waits for the host between them.
const maxInFlight = 2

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
	finished int   // those of them that the device has finished
	settled  int   // those of them whose downloads and host function are done
	filled   int   // downloads that are done
	unfenced bool  // submissions were queued after the last fence
	pinned   int   // how many of the named ranges are pinned
	timed    int   // marks in the last encoding

	// The fences take turns. inFlight of them, from oldest on, will be signalled and have not
	// been seen to be; covers says how many submissions have finished by then.
	oldest, inFlight int
	covers           [maxInFlight]int

	wait, signal vk.Semaphores
}

func (r *Recording) enter() error {
	if err := r.Err(); err != nil {
		return err
	}
	return r.dev.enter()
}

// Submit runs the recording and waits for it. It may be called again, and then inputs are
// filled anew. Commands are cut into submissions that fit [Options.WorkBudget], and the next is
// queued while one runs. The cuts follow the device's measured speed, and change no result.
//
// If ctx ends, Submit returns its error within milliseconds and queues nothing further. What the
// commands write is then undefined, and no more downloads are filled. The submissions in flight,
// at most two, run on: their tensors may be closed, and Reset, Close and Submit wait for them.
func (r *Recording) Submit(ctx context.Context) error {
	if err := r.enter(); err != nil {
		return err
	}
	defer r.dev.leave()
	if err := r.begin(ctx, Sync{}); err != nil {
		return err
	}
	return r.fail(r.finish(ctx, !r.dev.pacesByTimestamps()))
}

// begin readies a run, and queues nothing.
func (r *recorder) begin(ctx context.Context, sync Sync) error {
	if err := r.prepare(ctx, false); err != nil {
		return err
	}
	err := r.startEncoding()
	if err == nil && len(r.changes) > 0 {
		err = r.rewrite(0, r.encodeChanges)
	}
	if err != nil {
		r.unpin()
		return err
	}
	r.device.setSemaphores(&r.wait, sync.Wait)
	r.device.setSemaphores(&r.signal, sync.Signal)
	r.state = running
	return nil
}

// prepare fills the inputs and pins the memory, once an abandoned run is out of the way.
// With whole, inputs are uploaded even where they have not changed.
func (r *recorder) prepare(ctx context.Context, whole bool) error {
	r.watchers.tellAll(watch.Asked)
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
	if err := r.await(ctx, 0); err != nil {
		return err
	}
	r.unpin()
	r.state, r.failure = idle, nil
	r.queued, r.finished, r.settled, r.filled = 0, 0, 0, 0
	if err := r.fill(whole); err != nil {
		return err
	}
	if err := r.arenas[forUpload].sync(r.device, r.call, vk.FlushMappedMemoryRanges); err != nil {
		return err
	}
	if err := r.device.memory.pin(r.named); err != nil {
		return fmt.Errorf("a recorded command's memory: %w", err)
	}
	r.pinned = len(r.named)
	r.watchers.begin()
	return nil
}

func (r *recorder) unpin() {
	if r.pinned > 0 {
		r.device.memory.unpin(r.named[:r.pinned]...)
		r.pinned = 0
	}
}

// finish does the rest of a run. With clock, it times each submission on the host.
func (r *recorder) finish(ctx context.Context, clock bool) error {
	for r.state != completed {
		start := time.Now()
		for r.inFlight < maxInFlight && r.mayQueue() {
			if err := r.queue(ctx, true); err != nil {
				return err
			}
		}
		waits := r.inFlight > 0
		if err := r.await(ctx, max(r.inFlight-1, 0)); err != nil {
			return err
		}
		if clock && waits && r.submissions[r.finished-1].measured {
			r.device.pace.observe(r.submissions[r.finished-1].work, time.Since(start))
		}
		if err := r.settle(ctx); err != nil {
			return err
		}
	}
	return nil
}

// mayQueue reports whether the run has another submission that waits for no host function.
func (r *recorder) mayQueue() bool {
	if r.queued == 0 {
		return true
	}
	before := &r.submissions[r.queued-1]
	return !before.last && (!before.host || r.settled == r.queued)
}

// queue hands the next submission to the queue. It gets a fence if that is asked for, or if
// nothing can be queued straight after it.
func (r *recorder) queue(ctx context.Context, fenced bool) error {
	d := r.device
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.Err(); err != nil {
		return err
	}
	s, err := r.next()
	if err != nil {
		return err
	}
	var wait, signal vk.Semaphores
	buffers := r.buffers[1+r.queued:][:1]
	if r.queued == 0 {
		wait = r.wait
	}
	if r.queued == 0 && len(r.changes) > 0 {
		buffers = r.buffers[:2]
	}
	if s.last {
		signal = r.signal
	}
	if s.stages == 0 && len(buffers) == 1 && len(r.marks)+len(wait.Handles)+len(signal.Handles) == 0 {
		r.queued++ // it has nothing for the queue, and nothing is in flight before it
		r.finished = r.queued
		return nil
	}
	if err := r.submit(buffers, fenced || s.host || s.last, wait, signal); err != nil {
		return err
	}
	r.mirrorsSent = true
	d.submissions.Add(1)
	d.dispatches.Add(s.dispatches)
	d.barriers.Add(s.barriers)
	return nil
}

// submit is the vkQueueSubmit of the next submission or, with no buffers, of a fence alone.
func (r *recorder) submit(buffers []vk.Handle, fenced bool, wait, signal vk.Semaphores) error {
	d, turn := r.device, (r.oldest+r.inFlight)%maxInFlight
	var fence vk.Handle
	if fenced {
		fence = r.fences[turn]
		if err := d.check(vk.ResetFences, r.call.ResetFence(fence)); err != nil {
			return err
		}
	}
	d.queueLock.Lock()
	result := r.call.Submit(d.queue, buffers, fence, wait, signal)
	d.queueLock.Unlock()
	if err := d.check(vk.QueueSubmit, result); err != nil {
		return err
	}
	r.queued += min(len(buffers), 1)
	r.unfenced = !fenced
	if fenced {
		r.covers[turn] = r.queued
		r.inFlight++
	}
	return nil
}

// fenceQueued puts a fence behind the submissions that were queued before a later one failed.
// Without it nothing could tell when their memory is free.
func (r *recorder) fenceQueued() {
	if !r.unfenced {
		return
	}
	if err := r.submit(nil, true, vk.Semaphores{}, vk.Semaphores{}); err != nil {
		r.device.lose(fmt.Errorf("%w: work in flight cannot be fenced: %w", ErrDeviceLost, err))
		r.unfenced = false
	}
}

// poll reports whether at most left fences are in flight, waiting up to timeout for each other.
func (r *recorder) poll(timeout time.Duration, left int) (bool, error) {
	for r.inFlight > left {
		result := r.call.Wait(r.fences[r.oldest], int64(timeout))
		if result == vk.Success || result == vk.ErrorDeviceLost {
			r.finished = r.covers[r.oldest]
			r.oldest = (r.oldest + 1) % maxInFlight
			r.inFlight--
		}
		if result != vk.Success {
			return false, r.device.check(vk.WaitForFences, result)
		}
	}
	return true, nil
}

// await waits until at most left fences are in flight.
func (r *recorder) await(ctx context.Context, left int) error {
	for {
		if done, err := r.poll(waitSlice, left); done || err != nil {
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
	for failures := 0; r.inFlight > 0; {
		if _, err := r.poll(time.Second, 0); err != nil {
			if failures++; failures == attempts {
				r.device.lose(fmt.Errorf("%w: work in flight cannot be waited for: %w", ErrDeviceLost, err))
				r.inFlight = 0
			}
		}
	}
}

// settle fills the downloads and runs the host functions of the submissions that have finished.
func (r *recorder) settle(ctx context.Context) error {
	if lost := r.device.lost.Load(); lost != nil {
		return *lost
	}
	if r.settled < r.finished {
		if err := r.arenas[forReadback].sync(r.device, r.call, vk.InvalidateMappedMemoryRanges); err != nil {
			return err
		}
	}
	for ; r.settled < r.finished; r.settled++ {
		if err := r.readPace(r.settled); err != nil {
			return err
		}
		s := r.submissions[r.settled]
		for ; r.filled < len(r.downloads) && r.downloads[r.filled].copy < s.end; r.filled++ {
			d := &r.downloads[r.filled]
			copy(d.dst, d.staged.mapped())
		}
		if s.host {
			host := r.commands[s.end-1].word
			r.watchers.queued(int(host))
			if err := r.hosts[host](ctx); err != nil {
				return r.fail(err)
			}
		}
		if s.last {
			r.watchers.queued(len(r.hosts))
			r.state = completed
			r.unpin()
		}
	}
	return nil
}

// fail ends the run with err, unless err is nil.
func (r *recorder) fail(err error) error {
	if err != nil {
		r.abandon()
		r.watchers.abandon()
		r.failure = err
	}
	return err
}

// abandon gives up a run. Its memory stays pinned while a submission is in flight.
func (r *recorder) abandon() {
	r.state = idle
	r.fenceQueued()
	if r.inFlight == 0 {
		r.unpin()
	}
}
