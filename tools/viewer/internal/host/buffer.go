//go:build viewer

package host

// #include "host.h"
import "C"

import (
	"unsafe"

	"github.com/vkattn/vkattn/engine"
)

// A Buffer is a VkBuffer of the host's, in memory that the CPU can read and write.
type Buffer struct {
	host *Host
	c    *C.MappedBuffer
	size int64
}

// NewBuffer creates a buffer of 32-bit words, padded to 16 bytes as [engine.Device.Wrap] asks.
func (h *Host) NewBuffer(words int) (*Buffer, error) {
	b := &Buffer{h, (*C.MappedBuffer)(C.calloc(1, C.sizeof_MappedBuffer)), int64(words+3) / 4 * 16}
	if err := h.check(C.host_create_buffer(h.c, C.VkDeviceSize(b.size), b.c)); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Range returns the whole buffer, for [engine.Device.Wrap].
func (b *Buffer) Range() engine.Buffer {
	return engine.Buffer{Handle: uint64(C.buffer_handle(b.c)), Size: b.size}
}

// Words returns the buffer's memory.
func (b *Buffer) Words() []uint32 { return unsafe.Slice((*uint32)(b.c.data), b.size/4) }

// Floats returns the buffer's memory.
func (b *Buffer) Floats() []float32 { return unsafe.Slice((*float32)(b.c.data), b.size/4) }

// Close destroys the buffer, which the device must have finished with. It accepts nil.
func (b *Buffer) Close() {
	if b != nil {
		C.host_destroy_buffer(b.host.c, b.c)
		C.free(unsafe.Pointer(b.c))
	}
}
