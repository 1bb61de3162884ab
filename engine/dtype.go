package engine

import (
	"fmt"
	"maps"
	"math"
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

// The types that only a KV cache can have, and no tensor: see docs/cache-types.md.
const (
	Int8 = DType(codec.Int8)
	Int4 = DType(codec.Int4)
)

// KeysAndValues returns the type of a KV cache that holds its keys in one type and its
// values in another. Its name is as in "int8/int4". If a cache cannot have either of the
// two, the result is no type, and is refused wherever it is used.
func KeysAndValues(keys, values DType) DType {
	pair := codec.Pair{Keys: codec.Codec(keys), Values: codec.Codec(values)}
	if !pair.All(codec.Codec.HoldsCache) {
		return math.MaxUint8
	}
	return DType(pair.Number())
}

// Keys returns the first type of a [KeysAndValues], and any other type as it is.
func (t DType) Keys() DType { return DType(codec.PairOf(t).Keys) }

// Values returns the second type of a [KeysAndValues], and any other type as it is.
func (t DType) Values() DType { return DType(codec.PairOf(t).Values) }

// dtypeNames has the integer types, and every type that a cache can be asked for.
var dtypeNames = func() map[DType]string {
	names := map[DType]string{I32: "i32", U32: "u32", U8: "u8"}
	for _, c := range codec.Where(codec.Codec.HoldsCache) {
		for _, values := range codec.Where(codec.Codec.HoldsCache) {
			pair := codec.Pair{Keys: c, Values: values}
			names[DType(pair.Number())] = pair.String()
		}
	}
	return names
}()

// Size returns the bytes of one element, or 0 if t is not a type of tensors.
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

// ParseDType reads a name such as "f16", "e4m3" or "int8/int4", in either case.
func ParseDType(name string) (DType, error) {
	if keys, values, both := strings.Cut(name, "/"); both {
		t := KeysAndValues(DType(codec.Named(keys)), DType(codec.Named(values)))
		if dtypeNames[t] == "" {
			return 0, fmt.Errorf("%w: type %q is not KEYS/VALUES, with each %s", ErrInvalid, name, codec.Names(codec.Codec.HoldsCache))
		}
		return t, nil
	}
	var names []string
	for _, t := range slices.Sorted(maps.Keys(dtypeNames)) {
		if strings.EqualFold(name, dtypeNames[t]) {
			return t, nil
		}
		if t == t.Keys() {
			names = append(names, dtypeNames[t])
		}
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
