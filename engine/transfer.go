package engine

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/floats"
	"github.com/vkattn/vkattn/internal/watch"
)

// transferBytes bounds the staging memory of one upload or download.
const transferBytes = 8 << 20

// Upload replaces the tensor's bytes, after all work submitted so far, and waits. Bytes beside a
// view are untouched. If ctx ends part of the way, the contents are undefined.
func (t *Tensor) Upload(ctx context.Context, data []byte) error {
	if err := t.checkCount("Upload", len(data), int(t.Bytes()), "bytes"); err != nil {
		return err
	}
	return t.transfer(ctx, forUpload, func(memory []byte, at int) { copy(memory, data[at:]) })
}

// Download copies the tensor's bytes into data, after all work submitted so far.
func (t *Tensor) Download(ctx context.Context, data []byte) error {
	if err := t.checkCount("Download", len(data), int(t.Bytes()), "bytes"); err != nil {
		return err
	}
	return t.transfer(ctx, forReadback, func(memory []byte, at int) { copy(data[at:], memory) })
}

// SetFloats uploads values to a floating-point tensor, rounding to nearest even.
// F16 and the FP8 types saturate.
func (t *Tensor) SetFloats(ctx context.Context, values []float32) error {
	if err := t.checkCount("SetFloats", len(values), t.Len(), "values"); err != nil {
		return err
	}
	if !t.dtype.IsFloat() {
		return fmt.Errorf("%w: SetFloats on tensor %v, which holds integers", ErrInvalid, t)
	}
	return t.transfer(ctx, forUpload, func(memory []byte, at int) {
		values := values[at/t.dtype.Size():]
		switch t.dtype {
		case F16:
			convert(elements[uint16](memory), values, floats.F16)
		case BF16:
			convert(elements[uint16](memory), values, floats.BF16)
		case E4M3:
			convert(memory, values, floats.E4M3)
		case E5M2:
			convert(memory, values, floats.E5M2)
		default:
			copy(elements[float32](memory), values)
		}
	})
}

// Floats downloads a floating-point tensor.
func (t *Tensor) Floats(ctx context.Context) ([]float32, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	if !t.dtype.IsFloat() {
		return nil, fmt.Errorf("%w: Floats on tensor %v, which holds integers", ErrInvalid, t)
	}
	values := make([]float32, t.Len())
	err := t.transfer(ctx, forReadback, func(memory []byte, at int) {
		values := values[at/t.dtype.Size():]
		switch t.dtype {
		case F16:
			convert(values, elements[uint16](memory), floats.FromF16)
		case BF16:
			convert(values, elements[uint16](memory), floats.FromBF16)
		case E4M3:
			convert(values, memory, floats.FromE4M3)
		case E5M2:
			convert(values, memory, floats.FromE5M2)
		default:
			copy(values, elements[float32](memory))
		}
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// SetInts uploads values to an integer tensor. U32 takes their bits; U8 takes 0 to 255.
func (t *Tensor) SetInts(ctx context.Context, values []int32) error {
	if err := t.checkCount("SetInts", len(values), t.Len(), "values"); err != nil {
		return err
	}
	if t.dtype.IsFloat() {
		return fmt.Errorf("%w: SetInts on tensor %v, which holds floats", ErrInvalid, t)
	}
	if t.dtype != U8 {
		return t.transfer(ctx, forUpload, func(memory []byte, at int) { copy(elements[int32](memory), values[at/4:]) })
	}
	for i, v := range values {
		if v < 0 || v > 255 {
			return fmt.Errorf("%w: SetInts on tensor %v: value %d is %d, outside 0 to 255", ErrInvalid, t, i, v)
		}
	}
	return t.transfer(ctx, forUpload, func(memory []byte, at int) {
		convert(memory, values[at:], func(v int32) byte { return byte(v) })
	})
}

// Ints downloads an integer tensor. U32 gives its bits.
func (t *Tensor) Ints(ctx context.Context) ([]int32, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	if t.dtype.IsFloat() {
		return nil, fmt.Errorf("%w: Ints on tensor %v, which holds floats", ErrInvalid, t)
	}
	values := make([]int32, t.Len())
	err := t.transfer(ctx, forReadback, func(memory []byte, at int) {
		if t.dtype == U8 {
			convert(values[at:], memory, func(v byte) int32 { return int32(v) })
		} else {
			copy(values[at/4:], elements[int32](memory))
		}
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

func (t *Tensor) checkCount(method string, got, want int, unit string) error {
	if err := t.Err(); err != nil {
		return err
	}
	if got != want {
		return fmt.Errorf("%w: %s got %d %s and tensor %v has %d", ErrInvalid, method, got, unit, t, want)
	}
	return nil
}

// elements views aligned memory as values. Vulkan gives host and device one byte order.
func elements[T uint16 | int32 | float32](memory []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/int(unsafe.Sizeof(T(0))))
}

func convert[From, To any](dst []To, src []From, f func(From) To) {
	for i := range min(len(dst), len(src)) {
		dst[i] = f(src[i])
	}
}

// transfer has visit write (forUpload) or read (forReadback) the tensor's bytes, in parts that
// start at byte at.
func (t *Tensor) transfer(ctx context.Context, direction purpose, visit func(memory []byte, at int)) error {
	if err := contextError(ctx); err != nil || t.bytes.size == 0 {
		return err
	}
	d := t.Device()
	if err := d.enter(); err != nil {
		return err
	}
	defer d.leave()
	if t.direct(direction) && d.memory.pinIdle(t.bytes) {
		defer d.memory.unpin(t.bytes)
		visit(t.bytes.mapped(), 0)
		if direction == forUpload && t.bytes.watcher != nil {
			t.bytes.watcher.Notify(watch.Queued)
		}
		return nil
	}
	rec := d.Record()
	defer rec.release()
	for at := int64(0); at < t.bytes.size; at += transferBytes {
		rec.Reset()
		part := t.bytes.Sub(at, min(transferBytes, t.bytes.size-at))
		staged := rec.reserve(direction, part.size)
		if err := rec.Err(); err != nil {
			return err
		}
		if direction == forUpload {
			visit(staged.mapped(), int(at))
			rec.Copy(part, staged)
		} else {
			rec.Copy(staged, part)
		}
		if err := rec.Submit(ctx); err != nil {
			return err
		}
		if direction == forReadback {
			visit(staged.mapped(), int(at))
		}
	}
	return nil
}

// direct reports whether the host can reach the tensor without staging. On a borrowed device
// it never does, because the host's own commands may be using the tensor.
func (t *Tensor) direct(direction purpose) bool {
	s := t.bytes.storage
	if s.mapped() == nil || s.dev.adapter.in.borrowed {
		return false
	}
	return direction == forUpload || s.block.flags&vk.MemoryPropertyHostCachedBit != 0
}

func contextError(ctx context.Context) error {
	if ctx == nil {
		return fmt.Errorf("%w: the context is nil", ErrInvalid)
	}
	return ctx.Err()
}
