package engine

import (
	"context"
	"fmt"

	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/watch"
)

// Recording is a list of commands that can be submitted any number of times. It places the
// barriers that its commands need, and sees the writes of all work submitted before it.
//
// The methods that record return nothing: the first error sticks, and Submit returns it.
// One goroutine may use a Recording at a time.
type Recording struct {
	dev       *Device
	err       error
	*recorder // nil once closed
}

// recorder is the reusable part of a Recording. Commands are kept as Go values and reach
// Vulkan when it runs.
type recorder struct {
	device *Device
	call   *vk.Caller

	commands    []command
	descriptors []vk.DescriptorBufferInfo // of all dispatches, in order
	texels      []texelBinding            // likewise
	pushes      []uint32                  // likewise
	hosts       []func(context.Context) error
	marks       []string

	hazards      hazards
	accesses     []access // of the command being recorded
	placeholders int64

	named  []Range // one for each storage in use
	names  map[*storage]struct{}
	arenas [purposes]arena

	sources
	downloads []download
	leases    []Lease
	held      map[any]Lease
	watchers  watchers

	objects
	run
}

type opcode uint8

const (
	opDispatch opcode = iota
	opCopy
	opFill
	opMark
	opHost
)

func (op opcode) stage() stages {
	switch op {
	case opDispatch:
		return compute
	case opCopy, opFill:
		return transfer
	default:
		return 0
	}
}

type command struct {
	op       opcode
	after    stages // a barrier before the command waits for these
	work     int64
	pipeline *Pipeline
	groups   [3]uint32
	set      vk.Handle // chosen at encoding
	push     int       // index of the first word in pushes
	dst, src span
	word     uint32 // to fill with, or the number of a mark or of a host function
}

var errRecordingClosed = fmt.Errorf("%w: the recording is closed", ErrClosed)

// Device returns the device that the recording runs on.
func (r *Recording) Device() *Device {
	if r == nil {
		return nil
	}
	return r.dev
}

// Err returns the first error of the recording, or of its device.
func (r *Recording) Err() error {
	switch {
	case r == nil:
		return fmt.Errorf("%w: the recording is nil", ErrInvalid)
	case r.err != nil:
		return r.err
	}
	return r.dev.Err()
}

// Fail makes err the recording's error, unless err is nil or there is one already.
func (r *Recording) Fail(err error) {
	if r != nil && r.err == nil {
		r.err = err
	}
}

// open reports whether commands may be added.
func (r *Recording) open() bool {
	if r.Err() != nil {
		return false
	}
	if r.state == running || r.state == hosted {
		r.err = fmt.Errorf("%w: a command was added to a recording that is still running", ErrInvalid)
		return false
	}
	return true
}

// name keeps the memory of a range alive through each run.
func (r *recorder) name(memory Range) error {
	if err := memory.usableOn(r.device); err != nil {
		return err
	}
	if _, ok := r.names[memory.storage]; !ok {
		r.names[memory.storage] = struct{}{}
		r.named = append(r.named, memory)
	}
	return nil
}

// use notes how the next command uses a range.
func (r *recorder) use(memory Range, mode mode) error {
	if err := r.name(memory); err != nil || memory.size == 0 {
		return err
	}
	r.accesses = append(r.accesses, access{memory.span(), mode})
	if mode != reading && memory.watcher != nil {
		r.watch(memory.watcher)
	}
	if mode != reading && memory.storage.pooled && r.mirrored.overlaps(memory.span()) {
		r.mirrorsWritten = true
	}
	return nil
}

// add appends a command with the accesses noted by use.
func (r *recorder) add(c command, work int64) {
	c.work = min(max(work, 0), maxWork)
	if stage := c.op.stage(); stage != 0 {
		c.after = r.hazards.admit(stage, r.accesses)
	}
	r.accesses = r.accesses[:0]
	r.commands = append(r.commands, c)
	r.encoded = false
}

// Host runs f at each run, after the commands before it have finished and their
// downloads are filled, and before the later ones start. f may upload and download tensors.
// Its error ends that run. It must not close the device or use this recording.
func (r *Recording) Host(f func(ctx context.Context) error) {
	if !r.open() {
		return
	}
	if f == nil {
		r.Fail(fmt.Errorf("%w: Host got a nil function", ErrInvalid))
		return
	}
	r.add(command{op: opHost, word: uint32(len(r.hosts))}, 0)
	r.hosts = append(r.hosts, f)
	r.hazards.clear() // the next submission begins with a barrier
}

// Lease is something that a recording keeps for as long as it may run. Release is called
// once, by the goroutine that uses the recording.
type Lease interface{ Release() }

// Hold keeps l until Reset or Close, and releases it then, when no work is in flight.
// On a closed recording it is released at once. The key must be comparable.
func (r *Recording) Hold(key any, l Lease) {
	switch {
	case l == nil:
		r.Fail(fmt.Errorf("%w: Hold got a nil lease", ErrInvalid))
	case r == nil || r.recorder == nil:
		l.Release()
	case !isKey(key):
		r.leases = append(r.leases, l)
		r.Fail(fmt.Errorf("%w: Hold got a key of type %T, which is not comparable", ErrInvalid, key))
	default:
		r.leases = append(r.leases, l)
		r.held[key] = l
		if w, ok := l.(watch.Watcher); ok {
			r.watch(w)
		}
	}
}

// Held returns the last lease that Hold got for key, or nil.
func (r *Recording) Held(key any) Lease {
	if r == nil || r.recorder == nil || !isKey(key) {
		return nil
	}
	return r.held[key]
}

// Reset waits for the recording's work in flight, then forgets its commands and its error and
// releases its scratch, inputs and leases.
func (r *Recording) Reset() {
	if r == nil || r.recorder == nil {
		return
	}
	r.err = nil
	if r.dev.enterToFree() {
		r.reset()
		r.dev.leave()
	} else if len(r.leases) > 0 && r.pinned > 0 {
		<-r.dev.destroyed // Device.Close is waiting for the work that the leases protect
	}
	for i, l := range r.leases {
		r.leases[i] = nil
		l.Release()
	}
	r.leases, r.watchers = r.leases[:0], watchers{list: emptied(r.watchers.list)}
	clear(r.held)
}

func (r *recorder) reset() {
	r.abandon()
	r.drain()
	r.unpin()
	r.device.live.Add(-r.arenas[forShaders].used)
	for i := range r.arenas {
		r.arenas[i].reset(r.device)
	}
	r.commands, r.hosts, r.marks = emptied(r.commands), emptied(r.hosts), emptied(r.marks)
	r.named, r.downloads, r.texels = emptied(r.named), emptied(r.downloads), emptied(r.texels)
	r.descriptors, r.pushes, r.submissions = r.descriptors[:0], r.pushes[:0], r.submissions[:0]
	r.accesses = r.accesses[:0]
	clear(r.names)
	r.forgetSources()
	r.hazards.clear()
	r.placeholders, r.encoded, r.state, r.failure = 0, false, idle, nil
}

// emptied keeps the capacity of s and lets go of what it pointed to.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// Close is Reset, after which the recording cannot be used. Closing again does nothing.
func (r *Recording) Close() error {
	r.release()
	return nil
}

func (r *Recording) release() {
	if r == nil || r.recorder == nil {
		return
	}
	r.Reset()
	if r.dev.enterToFree() {
		r.dev.pool.put(r.recorder)
		r.dev.leave()
	}
	r.recorder, r.err = nil, errRecordingClosed
}
