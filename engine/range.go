package engine

import (
	"fmt"

	"github.com/vkattn/vkattn/internal/watch"
)

// Range is a run of bytes in device memory. It is a small comparable value that goroutines may
// share, and it does not keep the memory alive. The zero Range is none.
type Range struct {
	storage    *storage
	offset     int64 // in storage
	size       int64 // outOfBounds after a bad Sub
	generation uint32
	watcher    *watch.Memory // follows the writes through this range, if set
}

const outOfBounds = -1

// Size returns the number of bytes.
func (r Range) Size() int64 { return max(r.size, 0) }

// Sub returns size bytes from offset. If they are not all in r, the result fails any
// recording that uses it.
func (r Range) Sub(offset, size int64) Range {
	if offset < 0 || size < 0 || offset > r.size || size > r.size-offset {
		r.size = outOfBounds
		return r
	}
	r.offset, r.size = r.offset+offset, size
	return r
}

// Overlaps reports whether the ranges share a byte.
func (r Range) Overlaps(o Range) bool {
	if r.size <= 0 || o.size <= 0 {
		return false
	}
	if a, b := r.storage, o.storage; a != b && (a.dev != b.dev || a.closed.Load() || b.closed.Load()) {
		return false
	}
	return r.span().overlaps(o.span())
}

// Aligned widens r so that a shader can bind it and read it in 16-byte loads: the start goes
// down to a multiple of 16 and of [Limits.BindingAlignment], and the end up to a multiple of 16.
// The bytes of r begin skip bytes into the result.
func (r Range) Aligned() (wider Range, skip int64) {
	if r.storage == nil || r.size < 0 {
		return r, 0
	}
	skip = r.offset % r.storage.dev.alignment()
	r.offset -= skip
	r.size = roundUp(r.size+skip, padding)
	return r, skip
}

func (d *Device) alignment() int64 { return max(padding, int64(d.info.Limits.BindingAlignment)) }

// Address returns the device address of the first byte, or 0 without [Features.Addresses].
// Name the range with [Reads] or [Writes] in each dispatch that reaches it so.
func (r Range) Address() uint64 {
	if r.storage == nil || r.storage.address == 0 || r.size < 0 {
		return 0
	}
	r.lend()
	return r.storage.address + uint64(r.offset)
}

// start returns the offset of r in its VkBuffer.
func (r Range) start() int64 { return r.storage.offset + r.offset }

func (r Range) span() span { return span{r.storage.buffer, r.start(), r.start() + r.size} }

// mapped returns the bytes of a range in mapped storage.
func (r Range) mapped() []byte {
	return r.storage.mapped()[r.offset : r.offset+r.size : r.offset+r.size]
}

// usableOn says why d cannot use r, if it cannot.
func (r Range) usableOn(d *Device) error {
	switch {
	case r.size < 0:
		return fmt.Errorf("%w: the range was cut out of bounds", ErrInvalid)
	case r.storage == nil:
		return fmt.Errorf("%w: no memory: a nil tensor or the zero Range", ErrInvalid)
	case r.storage.dev != d:
		return fmt.Errorf("%w: the memory belongs to another Device (%s)", ErrWrongDevice, r.storage.dev.info.Name)
	}
	return r.alive()
}

func (r Range) alive() error {
	switch {
	case r.generation != r.storage.generation.Load():
		return fmt.Errorf("%w: the memory belonged to a recording that was reset or closed", ErrClosed)
	case r.storage.closed.Load():
		return fmt.Errorf("%w: the tensor is closed", ErrClosed)
	}
	return nil
}
