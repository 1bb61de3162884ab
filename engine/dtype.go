package engine

import (
	"fmt"
	"strings"
)

// DType is the type of a tensor's elements. Zero means unset. Shaders use the same numbers.
type DType uint8

// The element types. E4M3 and E5M2 are the two FP8 formats.
const (
	F32 DType = iota + 1
	F16
	BF16
	E4M3
	E5M2
	I32
	U32
	U8
)

var dtypeNames = [...]string{"unset", "f32", "f16", "bf16", "e4m3", "e5m2", "i32", "u32", "u8"}

// Size returns the bytes of one element, or 0 if t is not a type.
func (t DType) Size() int {
	switch t {
	case F32, I32, U32:
		return 4
	case F16, BF16:
		return 2
	case E4M3, E5M2, U8:
		return 1
	default:
		return 0
	}
}

// IsFloat reports whether t is a floating-point type.
func (t DType) IsFloat() bool { return t >= F32 && t <= E5M2 }

// String returns the name that [ParseDType] reads.
func (t DType) String() string {
	if int(t) < len(dtypeNames) {
		return dtypeNames[t]
	}
	return fmt.Sprintf("DType(%d)", uint8(t))
}

// ParseDType reads a name such as "f16" or "e4m3", in either case.
func ParseDType(name string) (DType, error) {
	for t := F32; t <= U8; t++ {
		if strings.EqualFold(name, dtypeNames[t]) {
			return t, nil
		}
	}
	return 0, fmt.Errorf("%w: type %q is not one of %s", ErrInvalid, name, strings.Join(dtypeNames[F32:], ", "))
}

// MarshalText returns the type's name. The unset type is empty.
func (t DType) MarshalText() ([]byte, error) {
	switch {
	case t == 0:
		return []byte{}, nil
	case t.Size() == 0:
		return nil, fmt.Errorf("%w: %v is not a type", ErrInvalid, t)
	}
	return []byte(t.String()), nil
}

// UnmarshalText reads what MarshalText wrote.
func (t *DType) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*t = 0
		return nil
	}
	parsed, err := ParseDType(string(text))
	if err == nil {
		*t = parsed
	}
	return err
}
