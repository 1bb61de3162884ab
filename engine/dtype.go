package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/codec"
)

// DType is the type of a tensor's elements. Zero means unset. Shaders use the same numbers.
type DType uint8

// The element types. E4M3 and E5M2 are the two FP8 formats.
const (
	F32        = DType(codec.F32)
	F16        = DType(codec.F16)
	BF16       = DType(codec.BF16)
	E4M3       = DType(codec.E4M3)
	E5M2       = DType(codec.E5M2)
	I32  DType = 6
	U32  DType = 7
	U8   DType = 8
)

// dtypeNames has the integer types, and every type that a cache can be asked for.
var dtypeNames = func() map[DType]string {
	names := map[DType]string{I32: "i32", U32: "u32", U8: "u8"}
	for _, c := range codec.Where(codec.Codec.HoldsCache) {
		names[DType(c)] = c.String()
	}
	return names
}()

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
func (t DType) IsFloat() bool { return t == F32 || t == F16 || t == BF16 || t == E4M3 || t == E5M2 }

// String returns the name that [ParseDType] reads.
func (t DType) String() string {
	if t == 0 {
		return "unset"
	}
	if name, known := dtypeNames[t]; known {
		return name
	}
	return fmt.Sprintf("DType(%d)", uint8(t))
}

// ParseDType reads a name such as "f16" or "e4m3", in either case.
func ParseDType(name string) (DType, error) {
	var names []string
	for _, t := range slices.Sorted(maps.Keys(dtypeNames)) {
		if strings.EqualFold(name, dtypeNames[t]) {
			return t, nil
		}
		names = append(names, dtypeNames[t])
	}
	return 0, fmt.Errorf("%w: type %q is not one of %s", ErrInvalid, name, strings.Join(names, ", "))
}

// MarshalText returns the type's name. The unset type is empty.
func (t DType) MarshalText() ([]byte, error) {
	switch {
	case t == 0:
		return []byte{}, nil
	case dtypeNames[t] == "":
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
