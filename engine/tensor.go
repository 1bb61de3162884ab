package engine

import (
	"fmt"
	"math"
	"slices"
)

// Tensor is a dense row-major array in device memory, or a view of part of one. Its type and
// shape never change, and goroutines may share it. A nil Tensor has no type and no memory.
type Tensor struct {
	dtype DType
	shape []int
	bytes Range
	view  bool
}

// NewTensor allocates a tensor in device-local memory, with undefined contents. Sizes may be
// zero. It may be larger than [Limits.BindingBytes], up to [Limits.AllocationBytes].
func (d *Device) NewTensor(t DType, shape ...int) (*Tensor, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.leave()
	size, err := byteSize(t, shape)
	if err != nil {
		return nil, err
	}
	if limit := d.info.Limits.AllocationBytes; size > limit {
		return nil, fmt.Errorf("%w: tensor %v%v has %d bytes and AllocationBytes is %d", ErrLimit, t, slices.Clone(shape), size, limit)
	}
	s, err := d.memory.allocate(forShaders, size)
	if err != nil {
		return nil, fmt.Errorf("tensor %v%v: %w", t, slices.Clone(shape), err)
	}
	d.live.Add(s.size)
	return &Tensor{dtype: t, shape: slices.Clone(shape), bytes: Range{storage: s, size: size}}, nil
}

func byteSize(t DType, shape []int) (int64, error) {
	size := int64(t.Size())
	if size == 0 {
		return 0, fmt.Errorf("%w: tensor type is %v", ErrInvalid, t)
	}
	for _, n := range shape {
		if n < 0 {
			return 0, fmt.Errorf("%w: shape %v has a negative size", ErrInvalid, slices.Clone(shape))
		}
		if n > 0 && size > math.MaxInt64/2/int64(n) {
			return 0, fmt.Errorf("%w: shape %v has more bytes than any device", ErrLimit, slices.Clone(shape))
		}
		size *= int64(max(n, 1))
	}
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	return size, nil
}

// Type returns the type of the elements.
func (t *Tensor) Type() DType {
	if t == nil {
		return 0
	}
	return t.dtype
}

func (t *Tensor) dims() []int {
	if t == nil {
		return nil
	}
	return t.shape
}

// Shape returns a copy of the sizes of the axes.
func (t *Tensor) Shape() []int { return slices.Clone(t.dims()) }

// Rank returns the number of axes.
func (t *Tensor) Rank() int { return len(t.dims()) }

// Dim returns the size of axis i, or 0 if there is no such axis.
func (t *Tensor) Dim(i int) int {
	if i < 0 || i >= t.Rank() {
		return 0
	}
	return t.shape[i]
}

// Len returns the number of elements.
func (t *Tensor) Len() int { return int(t.Bytes() / int64(max(t.Type().Size(), 1))) }

// Bytes returns the size of the elements together.
func (t *Tensor) Bytes() int64 { return t.Range().size }

// Range returns the memory of the elements.
func (t *Tensor) Range() Range {
	if t == nil {
		return Range{}
	}
	return t.bytes
}

// Device returns the device that holds the tensor.
func (t *Tensor) Device() *Device {
	if s := t.Range().storage; s != nil {
		return s.dev
	}
	return nil
}

// String returns the type and the shape, such as "f16[3 4]".
func (t *Tensor) String() string {
	if t == nil {
		return "nil"
	}
	return fmt.Sprintf("%v%v", t.dtype, t.shape)
}

// Err returns nil if the tensor can be used, else why not: it is nil or closed, or its device
// is closed or lost.
func (t *Tensor) Err() error {
	d := t.Device()
	if err := t.Range().usableOn(d); err != nil {
		return err
	}
	return d.Err()
}

// Slice returns a view of rows from up to to of axis 0. It may start at any byte.
func (t *Tensor) Slice(from, to int) (*Tensor, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	if t.Rank() == 0 || from < 0 || from > to || to > t.shape[0] {
		return nil, fmt.Errorf("%w: rows [%d, %d) are not in tensor %v", ErrInvalid, from, to, t)
	}
	row := t.bytes.size / int64(max(t.shape[0], 1))
	shape := t.Shape()
	shape[0] = to - from
	return &Tensor{t.dtype, shape, t.bytes.Sub(int64(from)*row, int64(to-from)*row), true}, nil
}

// Reshape returns a view of the same elements with another shape.
func (t *Tensor) Reshape(shape ...int) (*Tensor, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	size, err := byteSize(t.dtype, shape)
	if err != nil {
		return nil, err
	}
	shape = slices.Clone(shape)
	if size != t.bytes.size {
		return nil, fmt.Errorf("%w: shape %v does not hold the %d elements of tensor %v", ErrInvalid, shape, t.Len(), t)
	}
	return &Tensor{t.dtype, shape, t.bytes, true}, nil
}

// Close frees the tensor and so ends its views. The memory is reused only when the work in
// flight that touches it is done; a later Submit that names it fails with [ErrClosed].
// Closing a view, or closing again, does nothing.
func (t *Tensor) Close() error {
	d := t.Device()
	if d == nil || t.view || !d.enterToFree() {
		return nil
	}
	defer d.leave()
	if s := t.bytes.storage; d.memory.release(s) && s.block != nil {
		d.live.Add(-s.size)
	}
	return nil
}
