// Package watch lets the cache learn from the engine what became of the work that
// writes its blocks, without any of it in the public API.
package watch

import "sync/atomic"

// An Event is a point in one run of a recording.
type Event uint8

// The events, in the order in which they can happen.
const (
	Asked     Event = iota // a run was asked for, and may be refused
	Begun                  // its inputs are filled, and commands may run from now on
	Queued                 // the watcher's commands will run, before any work that is submitted later
	Encoded                // instead of Queued: they are in a command buffer of the application's
	Abandoned              // the run failed after all
)

// A Watcher follows some commands of a recording. A lease that is also a Watcher
// follows those from its Hold up to the next host function. The watchers of a
// recording get each event in the order in which they were added, on the goroutine
// that uses the recording.
type Watcher interface{ Notify(Event) }

var clock atomic.Uint64

// Now returns a number above all that it returned before.
func Now() uint64 { return clock.Add(1) }

// A Memory knows when some tensors were last written. Goroutines may share it.
type Memory struct {
	writtenAt atomic.Uint64
	lent      atomic.Bool
}

// Attach makes m follow every write through an *engine.Tensor, and through the views
// and ranges that are taken from it afterwards. Package engine sets it.
var Attach func(tensor any, m *Memory)

// Notify follows a command that writes the memory.
func (m *Memory) Notify(e Event) {
	switch e {
	case Queued:
		m.writtenAt.Store(Now())
	case Encoded: // the application may run its command buffer any number of times
		m.Lend()
	default:
	}
}

// Lend notes that the application can write the memory unseen, from now on.
func (m *Memory) Lend() { m.lent.Store(true) }

// MayHaveChanged reports whether the memory was lent, or written after a time from Now.
func (m *Memory) MayHaveChanged(since uint64) bool {
	return m.lent.Load() || m.writtenAt.Load() > since
}
