//go:build capi

package main

// #include "bridge.h"
import "C"

import (
	"slices"
	"unsafe"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
)

// The limits keep a wild count from exhausting memory, which Go cannot survive.
const (
	maxEntries     = 1 << 24
	maxStructBytes = 4096
)

func required[T any](p *T, name string) *T {
	if p == nil {
		refuse(engine.ErrInvalid, "%s is NULL", name)
	}
	return p
}

// structBytes returns as many bytes of a struct as its struct_size says.
func structBytes[T any](p *T, name string) []byte {
	size := *(*C.size_t)(unsafe.Pointer(required(p, name)))
	if size == 0 || size%8 != 0 || size > maxStructBytes {
		refuse(engine.ErrInvalid, "%s->struct_size is %d; set it to the struct's sizeof", name, size)
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(p)), size)
}

func bytesOf[T any](p *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(*p)) }

// input returns a struct as this release declares it. The fields that an older header lacks are zero.
func input[T any](p *T, name string) *T {
	given, known := structBytes(p, name), int(unsafe.Sizeof(*p))
	if len(given) < known {
		whole := new(T)
		copy(bytesOf(whole), given)
		return whole
	}
	if slices.ContainsFunc(given[known:], func(b byte) bool { return b != 0 }) {
		refuse(engine.ErrUnsupported, "%s sets a field that version %d of the library lacks", name, C.VKATTN_VERSION)
	}
	return p
}

// optionalInput is input, with all defaults for NULL.
func optionalInput[T any](p *T, name string) *T {
	if p == nil {
		return new(T)
	}
	return input(p, name)
}

// output fills as much of the host's struct as it has, and zeroes the fields of a newer header.
func output[T any](p *T, name string, value T) {
	const sizeField = unsafe.Sizeof(C.size_t(0))
	fields := structBytes(p, name)[sizeField:]
	clear(fields)
	copy(fields, bytesOf(&value)[sizeField:])
}

// array returns the host's own memory, which must not be kept after the call.
func array[T any](p *T, count C.size_t, name string) []T {
	if count == 0 {
		return nil
	}
	if count > maxEntries {
		refuse(engine.ErrLimit, "%s has %d entries, and the most is %d", name, count, maxEntries)
	}
	return unsafe.Slice(required(p, name), count)
}

// int32s is array for any of the names that cgo gives that type.
func int32s[T ~int32](p *T, count C.size_t, name string) []int32 {
	return array((*int32)(unsafe.Pointer(p)), count, name)
}

// optionalInt32s is int32s, or fallback for NULL.
func optionalInt32s[T ~int32](p *T, count C.size_t, name string, fallback []int32) []int32 {
	if p == nil {
		return fallback
	}
	return int32s(p, count, name)
}

func ints[T ~int32 | ~int64](values []T) []int {
	var converted []int
	for _, value := range values {
		converted = append(converted, int(value))
	}
	return converted
}

// memory returns the first bytes of a buffer of the host's, which must not be kept after the call.
func memory(p unsafe.Pointer, capacity C.size_t, bytes int64, name string) []byte {
	if uint64(capacity) < uint64(bytes) {
		refuse(errShort, "%s has room for %d bytes, and %d are needed", name, capacity, bytes)
	}
	if bytes == 0 {
		return nil
	}
	return unsafe.Slice(required((*byte)(p), name), bytes)
}

// optionalText copies a string. NULL is empty.
func optionalText(p *C.char) string { return C.GoString(p) }

func text(p *C.const_char, name string) string {
	return C.GoString((*C.char)(unsafe.Pointer(required(p, name))))
}

func texts(p **C.char, count C.size_t, name string) []string {
	var all []string
	for _, entry := range array(p, count, name) {
		all = append(all, C.GoString(required(entry, "an entry of "+name)))
	}
	return all
}

// word reads a field that holds a pointer as an integer: see call_queue_lock.
func word[T any](field *T) C.uintptr_t { return *(*C.uintptr_t)(unsafe.Pointer(field)) }

// enum translates a constant of the header, whose numbers owe nothing to Go's.
func enum[K ~int32, V any](values map[K]V, key K, name string) V {
	value, known := values[key]
	if !known {
		refuse(engine.ErrInvalid, "%s is %d, which is none of its constants", name, key)
	}
	return value
}

var types = map[C.vkattn_type]engine.DType{
	C.VKATTN_TYPE_F32:  engine.F32,
	C.VKATTN_TYPE_F16:  engine.F16,
	C.VKATTN_TYPE_BF16: engine.BF16,
	C.VKATTN_TYPE_E4M3: engine.E4M3,
	C.VKATTN_TYPE_E5M2: engine.E5M2,
	C.VKATTN_TYPE_I32:  engine.I32,
	C.VKATTN_TYPE_U8:   engine.U8,
	C.VKATTN_TYPE_INT8: engine.Int8,
	C.VKATTN_TYPE_INT4: engine.Int4,
}

var precisions = map[C.vkattn_precision]attention.Precision{
	C.VKATTN_PRECISION_AS_STORED: attention.AsStored,
	C.VKATTN_PRECISION_FULL:      attention.Full,
	C.VKATTN_PRECISION_HALF:      attention.Half,
}

func cacheType(keys, values C.vkattn_type) engine.DType {
	if keys == 0 {
		keys = C.VKATTN_TYPE_F16
	}
	if values == 0 {
		values = keys
	}
	k, v := enum(types, keys, "key_type"), enum(types, values, "value_type")
	both := engine.KeysAndValues(k, v)
	if both.Keys() != k || both.Values() != v {
		refuse(engine.ErrInvalid, "a cache cannot hold keys of %v and values of %v", k, v)
	}
	return both
}
