package safetensors

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
)

// DType is an element type, spelled as in a file's header.
type DType string

// The types whose values this package can decode. Tensors of the format's
// other types can be listed, and read or written as bytes.
const (
	Bool DType = "BOOL"
	U8   DType = "U8"
	I8   DType = "I8"
	U16  DType = "U16"
	I16  DType = "I16"
	U32  DType = "U32"
	I32  DType = "I32"
	U64  DType = "U64"
	I64  DType = "I64"
	E4M3 DType = "F8_E4M3"
	E5M2 DType = "F8_E5M2"
	F16  DType = "F16"
	BF16 DType = "BF16"
	F32  DType = "F32"
	F64  DType = "F64"
)

// IsFloat reports whether Tensor.Floats can decode the type.
func (t DType) IsFloat() bool { return floatDecoder(t) != nil }

// IsInt reports whether Tensor.Ints can decode the type. That includes Bool.
func (t DType) IsInt() bool { return intDecoder(t) != nil }

// bits is the width of an element, or 0 for an unknown type.
func (t DType) bits() uint64 {
	switch t {
	case "F4":
		return 4
	case "F6_E2M3", "F6_E3M2":
		return 6
	case Bool, U8, I8, E4M3, E5M2, "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ":
		return 8
	case U16, I16, F16, BF16:
		return 16
	case U32, I32, F32:
		return 32
	case U64, I64, F64, "C64":
		return 64
	}
	return 0
}

// byteSize is the size of a tensor's data. Its element count fits an int.
func byteSize(t DType, shape []int) (int64, error) {
	if t.bits() == 0 {
		return 0, fmt.Errorf("unknown type %.40q", string(t))
	}
	if slices.ContainsFunc(shape, func(dim int) bool { return dim < 0 }) {
		return 0, fmt.Errorf("shape %v has a negative size", shape)
	}
	// Zeros are left out so that no product of a caller's choice of axes overflows.
	total := t.bits()
	for _, dim := range shape {
		high, low := bits.Mul64(total, uint64(max(dim, 1)))
		if high != 0 || low > math.MaxInt64 || low/t.bits() > math.MaxInt {
			return 0, fmt.Errorf("shape %v is too large", shape)
		}
		total = low
	}
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	if total%8 != 0 {
		return 0, errors.New("its elements do not fill whole bytes")
	}
	return int64(total / 8), nil
}
