//go:build viewer

package host

// #include "host.h"
import "C"

import "unsafe"

// A Frame is a swapchain image and the command buffer that will fill it. It is plain data.
type Frame struct {
	Width, Height int
	Commands      uintptr // a VkCommandBuffer that is recording
}

// WaitFrame waits until the last frame's commands have run.
func (h *Host) WaitFrame() error { return h.check(C.host_wait_frame(h.c)) }

// BeginFrame follows WaitFrame. It reports false if there is nothing to draw in just now, as
// while the window is minimised or changing size. Otherwise Present must follow.
func (h *Host) BeginFrame() (Frame, bool, error) {
	if err := h.fitWindow(); err != nil || h.stale {
		return Frame{}, false, err
	}
	result := C.host_begin_frame(h.c)
	if err := h.noteStale(result); err != nil || result == C.VK_ERROR_OUT_OF_DATE_KHR {
		return Frame{}, false, err
	}
	return Frame{int(h.c.extent.width), int(h.c.extent.height), uintptr(unsafe.Pointer(h.c.commands))}, true, nil
}

// Present ends the frame by copying pixels to the window. They are 0xAARRGGBB, row after row.
func (h *Host) Present(pixels *Buffer) error {
	h.queue.Lock()
	defer h.queue.Unlock()
	return h.noteStale(C.host_present_frame(h.c, pixels.c))
}

func (h *Host) noteStale(result C.VkResult) error {
	if result == C.VK_ERROR_OUT_OF_DATE_KHR || result == C.VK_SUBOPTIMAL_KHR {
		h.stale = true
		return nil
	}
	return h.check(result)
}

func (h *Host) fitWindow() error {
	width, height := h.window.GetFramebufferSize()
	h.stale = h.stale || h.size != [2]int{width, height}
	if !h.stale || width == 0 || height == 0 {
		return nil
	}
	if err := h.WaitIdle(); err != nil {
		return err
	}
	result := C.host_create_swapchain(h.c, C.uint32_t(width), C.uint32_t(height))
	h.size, h.stale = [2]int{width, height}, h.c.extent.width == 0
	return h.noteStale(result)
}
