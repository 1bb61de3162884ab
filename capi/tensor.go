//go:build capi

package main

// #include "bridge.h"
import "C"

import (
	"context"
	"unsafe"

	"github.com/vkattn/vkattn/engine"
)

type tensor struct{ *engine.Tensor }

func (tensor) kind() string { return "a tensor" }

// optionalTensor returns nil for a null handle.
func optionalTensor(handle C.vkattn_tensor, name string) *engine.Tensor {
	if handle == 0 {
		return nil
	}
	return lookUp[tensor](handle, name).Tensor
}

func shapeOf(shape *C.const_int64, rank C.size_t) []int { return ints(array(shape, rank, "shape")) }

//export vkattn_tensor_create
func vkattn_tensor_create(owner C.vkattn_device, dtype C.vkattn_type, shape *C.const_int64, rank C.size_t, out *C.vkattn_tensor) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		made, err := lookUp[device](owner, "device").NewTensor(enum(types, dtype, "type"), shapeOf(shape, rank)...)
		return tensor{made}, owner, err
	})
}

//export vkattn_tensor_wrap
func vkattn_tensor_wrap(
	owner C.vkattn_device, buffer *C.const_buffer, dtype C.vkattn_type, shape *C.const_int64, rank C.size_t, out *C.vkattn_tensor,
) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		d, b := lookUp[device](owner, "device"), input(buffer, "buffer")
		place := engine.Buffer{Handle: uint64(b.buffer), Offset: int64(b.offset), Size: int64(b.bytes), Address: uint64(b.address)}
		made, err := d.Wrap(place, enum(types, dtype, "type"), shapeOf(shape, rank)...)
		return tensor{made}, owner, err
	})
}

//export vkattn_tensor_view
func vkattn_tensor_view(owner C.vkattn_tensor, first C.int64_t, shape *C.const_int64, rank C.size_t, out *C.vkattn_tensor) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		view, err := lookUp[tensor](owner, "tensor").view(int(first), shapeOf(shape, rank))
		return tensor{view}, owner, err
	})
}

func (t tensor) view(first int, shape []int) (*engine.Tensor, error) {
	// Slice refuses a product that is too large, and Reshape one that has overflowed.
	elements := 1
	for _, size := range shape {
		elements *= size
	}
	flat, err := t.Reshape(t.Len())
	if err != nil {
		return nil, err
	}
	part, err := flat.Slice(first, first+elements)
	if err != nil {
		return nil, err
	}
	return part.Reshape(shape...)
}

//export vkattn_tensor_locate
func vkattn_tensor_locate(handle C.vkattn_tensor, out *C.vkattn_buffer) C.vkattn_result {
	return call(func() error {
		b, err := lookUp[tensor](handle, "tensor").Buffer()
		if err != nil {
			return err
		}
		output(out, "buffer", C.vkattn_buffer{
			buffer: C.uint64_t(b.Handle), offset: C.int64_t(b.Offset), bytes: C.int64_t(b.Size), address: C.uint64_t(b.Address),
		})
		return nil
	})
}

//export vkattn_tensor_upload
func vkattn_tensor_upload(handle C.vkattn_tensor, data C.const_data, capacity C.size_t) C.vkattn_result {
	return call(func() error {
		t := lookUp[tensor](handle, "tensor")
		return t.Upload(context.Background(), memory(unsafe.Pointer(data), capacity, t.Bytes(), "data"))
	})
}

//export vkattn_tensor_download
func vkattn_tensor_download(handle C.vkattn_tensor, data unsafe.Pointer, capacity C.size_t) C.vkattn_result {
	return call(func() error {
		t := lookUp[tensor](handle, "tensor")
		return t.Download(context.Background(), memory(data, capacity, t.Bytes(), "data"))
	})
}
