package gguf

import (
	"fmt"
	"math"
	"reflect"
)

// Metadata holds a file's values in the Go types of their own: a uint32, a string, a []float32.
// An array of arrays is a []any.
type Metadata map[string]any

// A valueKind is the number that a file gives a type of value.
type valueKind uint32

const (
	textKind  valueKind = 8
	arrayKind valueKind = 9
)

type numberKind struct {
	goKind reflect.Kind
	read   func(p *parser, array bool) any
}

func numberKindOf[T any]() numberKind { return numberKind{reflect.TypeFor[T]().Kind(), numbers[T]} }

var numberKinds = map[valueKind]numberKind{
	0: numberKindOf[uint8](), 1: numberKindOf[int8](), 2: numberKindOf[uint16](), 3: numberKindOf[int16](),
	4: numberKindOf[uint32](), 5: numberKindOf[int32](), 6: numberKindOf[float32](), 7: numberKindOf[bool](),
	10: numberKindOf[uint64](), 11: numberKindOf[int64](), 12: numberKindOf[float64](),
}

// Int returns a whole number of any width, and whether key has one.
func (m Metadata) Int(key string) (int64, bool) {
	switch v := reflect.ValueOf(m[key]); {
	case v.CanInt():
		return v.Int(), true
	case v.CanUint():
		return int64(min(v.Uint(), math.MaxInt64)), true
	}
	return 0, false
}

// Settings returns the metadata without the vocabulary and other long values.
func (m Metadata) Settings() map[string]any {
	const long = 4096 // a list may have an item for each layer
	settings := map[string]any{}
	for key, value := range m {
		v := reflect.ValueOf(value)
		if v.Kind() != reflect.Slice && v.Kind() != reflect.String || v.Len() <= long {
			settings[key] = value
		}
	}
	return settings
}

func (m Metadata) alignment() (int64, error) {
	const key = "general.alignment"
	if m[key] == nil {
		return defaultAlignment, nil
	}
	n, _ := m.Int(key)
	if n < 1 || n > 1<<31 || n&(n-1) != 0 {
		return 0, fmt.Errorf("%s is %.40s, want a power of two: the file is damaged", key, fmt.Sprint(m[key]))
	}
	return n, nil
}
