package safetensors

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/vkattn/vkattn/internal/floats"
)

// chunkBytes bounds the raw bytes held while values are decoded or encoded.
const chunkBytes = 256 << 10

// Tensor is a tensor in a File, valid until that is closed. Each method that
// returns data reads it anew. Goroutines may share a Tensor.
type Tensor struct {
	name         string
	dtype        DType
	shape        []int
	source       io.ReaderAt
	offset, size int64
}

// Name returns the tensor's name in the file.
func (t *Tensor) Name() string { return t.name }

// Type returns the element type.
func (t *Tensor) Type() DType { return t.dtype }

// Shape returns a copy of the shape. A scalar's is empty.
func (t *Tensor) Shape() []int { return slices.Clone(t.shape) }

// Len returns the number of elements.
func (t *Tensor) Len() int { return int(uint64(t.size) * 8 / t.dtype.bits()) }

// Size returns the number of bytes.
func (t *Tensor) Size() int64 { return t.size }

// String gives the type and shape, as in "F16[3 4]".
func (t *Tensor) String() string { return fmt.Sprintf("%s%v", t.dtype, t.shape) }

// Reader returns a new reader of the raw bytes, for tensors too large to hold.
func (t *Tensor) Reader() *io.SectionReader { return io.NewSectionReader(t.source, t.offset, t.size) }

// Bytes reads the raw bytes.
func (t *Tensor) Bytes() ([]byte, error) {
	data := make([]byte, t.size)
	if err := t.read(data, 0); err != nil {
		return nil, err
	}
	return data, nil
}

// Floats reads a floating-point tensor. F64 is rounded; the rest are exact.
func (t *Tensor) Floats() ([]float32, error) {
	if !t.dtype.IsFloat() {
		return nil, fmt.Errorf("%w: %q is %s, want F64, F32, F16, BF16, F8_E4M3 or F8_E5M2", ErrType, t.name, t.dtype)
	}
	return decode(t, floatDecoder(t.dtype))
}

// Ints reads an integer tensor, or a BOOL tensor as zeros and ones.
func (t *Tensor) Ints() ([]int64, error) {
	if !t.dtype.IsInt() {
		return nil, fmt.Errorf("%w: %q is %s, want an integer type or BOOL", ErrType, t.name, t.dtype)
	}
	values, err := decode(t, intDecoder(t.dtype))
	if t.dtype == U64 {
		if i := slices.IndexFunc(values, func(v int64) bool { return v < 0 }); i >= 0 {
			return nil, fmt.Errorf("%w: element %d of %q is %d, more than an int64 holds", ErrType, i, t.name, uint64(values[i]))
		}
	}
	return values, err
}

func (t *Tensor) read(data []byte, offset int64) error {
	if err := readAt(t.source, data, t.offset+offset); err != nil {
		return fmt.Errorf("reading tensor %q: %w", t.name, err)
	}
	return nil
}

func decode[T any](t *Tensor, element func([]byte) T) ([]T, error) {
	width := int(t.dtype.bits() / 8)
	values := make([]T, t.Len())
	buffer := make([]byte, min(t.size, chunkBytes))
	var offset int64
	for part := range slices.Chunk(values, chunkBytes/width) {
		data := buffer[:len(part)*width]
		if err := t.read(data, offset); err != nil {
			return nil, err
		}
		for i := range part {
			part[i] = element(data[i*width:])
		}
		offset += int64(len(data))
	}
	return values, nil
}

func floatDecoder(t DType) func([]byte) float32 {
	le := binary.LittleEndian
	switch t {
	case E4M3:
		return func(b []byte) float32 { return floats.FromE4M3(b[0]) }
	case E5M2:
		return func(b []byte) float32 { return floats.FromE5M2(b[0]) }
	case F16:
		return func(b []byte) float32 { return floats.FromF16(le.Uint16(b)) }
	case BF16:
		return func(b []byte) float32 { return floats.FromBF16(le.Uint16(b)) }
	case F32:
		return func(b []byte) float32 { return math.Float32frombits(le.Uint32(b)) }
	case F64:
		return func(b []byte) float32 { return float32(math.Float64frombits(le.Uint64(b))) }
	default:
		return nil
	}
}

func intDecoder(t DType) func([]byte) int64 {
	le := binary.LittleEndian
	switch t {
	case Bool:
		return func(b []byte) int64 { return int64(min(b[0], 1)) }
	case U8:
		return func(b []byte) int64 { return int64(b[0]) }
	case I8:
		return func(b []byte) int64 { return int64(int8(b[0])) }
	case U16:
		return func(b []byte) int64 { return int64(le.Uint16(b)) }
	case I16:
		return func(b []byte) int64 { return int64(int16(le.Uint16(b))) }
	case U32:
		return func(b []byte) int64 { return int64(le.Uint32(b)) }
	case I32:
		return func(b []byte) int64 { return int64(int32(le.Uint32(b))) }
	case U64, I64:
		return func(b []byte) int64 { return int64(le.Uint64(b)) }
	default:
		return nil
	}
}
