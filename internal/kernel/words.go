package kernel

import "unsafe"

// As views bytes as values of T, which must hold no pointer and need no more
// alignment than bytes has.
func As[T any](bytes []byte) []T {
	var value T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(bytes))), len(bytes)/int(unsafe.Sizeof(value)))
}

// Bytes is the reverse of As.
func Bytes[T any](values []T) []byte {
	var value T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(value)))
}
