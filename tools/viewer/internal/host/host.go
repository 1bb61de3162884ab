//go:build viewer

// Package host is the part of the viewer that any Vulkan application already has: an instance,
// a device, a queue with its lock, a swapchain and buffers.
package host

// #include "host.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/go-gl/glfw/v3.3/glfw"

	"github.com/vkattn/vkattn/engine"
)

// Host draws in one window. It belongs to the window's thread.
type Host struct {
	c       *C.Host
	window  *glfw.Window
	queue   sync.Mutex
	enabled engine.Enabled

	stale bool   // the swapchain must be made again
	size  [2]int // of the window when the swapchain was made
}

// Open creates a device for the window. With validate, the validation layer's messages, those
// about synchronization included, go to standard error and make Close fail.
func Open(window *glfw.Window, validate bool) (*Host, error) {
	h := &Host{c: (*C.Host)(C.calloc(1, C.sizeof_Host)), window: window, stale: true}
	err := h.createInstance(validate)
	if err == nil {
		err = h.createDevice()
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *Host) createInstance(validate bool) error {
	required := h.window.GetRequiredInstanceExtensions()
	if required == nil {
		return errors.New("no Vulkan driver here can draw in a window")
	}
	names, free := cStrings(required, 3)
	defer free()
	result := C.host_create_instance(h.c, glfw.GetVulkanGetInstanceProcAddress(), h.window.Handle(), names, C.uint32_t(len(required)), C.bool(validate))
	if result == C.VK_ERROR_LAYER_NOT_PRESENT {
		return errors.New("the Khronos validation layer is not installed")
	}
	return h.check(result)
}

// createDevice enables what vkattn advises, less what this host has no use or no headers for.
func (h *Host) createDevice() error {
	if err := h.check(C.host_choose_device(h.c)); err != nil {
		return err
	}
	e, err := engine.Advise(h.Handles())
	if err != nil {
		return err
	}
	e.PipelineExecutableInfo = false
	e.CooperativeMatrix = e.CooperativeMatrix && C.HOST_KNOWS_MATRICES != 0
	e.Extensions = slices.DeleteFunc(e.Extensions, func(name string) bool {
		return name == "VK_KHR_pipeline_executable_properties" || name == "VK_KHR_cooperative_matrix" && !e.CooperativeMatrix
	})
	e.Extensions = append(e.Extensions, "VK_KHR_swapchain")
	h.enabled = e

	names, free := cStrings(e.Extensions, 0)
	defer free()
	return h.check(C.host_create_device(h.c, names, C.uint32_t(len(e.Extensions)), C.Features{
		int64: C.bool(e.ShaderInt64), int16: C.bool(e.ShaderInt16),
		storage16: C.bool(e.StorageBuffer16BitAccess), float16: C.bool(e.ShaderFloat16),
		addresses:    C.bool(e.BufferDeviceAddress),
		memory_model: C.bool(e.VulkanMemoryModel), device_scope: C.bool(e.VulkanMemoryModelDeviceScope),
		size_control: C.bool(e.SubgroupSizeControl), full_subgroups: C.bool(e.ComputeFullSubgroups),
		dots: C.bool(e.ShaderIntegerDotProduct), matrices: C.bool(e.CooperativeMatrix),
	}))
}

// Handles returns what [engine.Borrow] needs.
func (h *Host) Handles() engine.Host {
	return engine.Host{
		GetInstanceProcAddr: uintptr(glfw.GetVulkanGetInstanceProcAddress()),
		APIVersion:          C.HOST_API_VERSION,
		Instance:            uintptr(unsafe.Pointer(h.c.instance)),
		PhysicalDevice:      uintptr(unsafe.Pointer(h.c.physical)),
		Device:              uintptr(unsafe.Pointer(h.c.device)),
		Enabled:             h.enabled,
		Queue:               uintptr(unsafe.Pointer(h.c.queue)),
		QueueFamily:         int(h.c.family),
		QueueLock:           &h.queue,
	}
}

// WaitIdle waits for everything on the queue.
func (h *Host) WaitIdle() error {
	h.queue.Lock()
	defer h.queue.Unlock()
	return h.check(C.host_wait_idle(h.c))
}

// Close destroys the device and the instance. Close the buffers and the borrower first.
func (h *Host) Close() error {
	err := h.WaitIdle()
	C.host_destroy_device(h.c)
	C.host_destroy_instance(h.c)
	C.free(unsafe.Pointer(h.c))
	if n := C.host_validation_messages(); n > 0 {
		err = errors.Join(err, fmt.Errorf("the validation layer gave %d messages", n))
	}
	return err
}

func (h *Host) check(result C.VkResult) error {
	if result >= 0 {
		return nil
	}
	call, _, _ := strings.Cut(C.GoString(h.c.failed), "(")
	call = call[strings.LastIndex(call, ">")+1:]
	return fmt.Errorf("%s failed with VkResult %d", call, result)
}

// cStrings returns a C array of the names, with spare entries after them.
func cStrings(names []string, spare int) (array **C.char, free func()) {
	list := make([]*C.char, len(names)+spare)
	for i, name := range names {
		list[i] = C.CString(name)
	}
	return &list[0], func() {
		for _, name := range list[:len(names)] {
			C.free(unsafe.Pointer(name))
		}
	}
}
