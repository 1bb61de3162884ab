//go:build capi

package main

// #include "bridge.h"
import "C"

import (
	"runtime"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/vkattn/vkattn/engine"
)

type device struct{ *engine.Device }

func (device) kind() string { return "a device" }

func deviceOptions(config *C.vkattn_device_config) engine.Options {
	c := optionalInput(config, "config")
	return engine.Options{
		Device:     optionalText(c.name),
		CacheDir:   optionalText(c.cache_dir),
		WorkBudget: time.Duration(c.work_budget_us) * time.Microsecond,
		Validate:   c.validate != 0,
	}
}

//export vkattn_device_open
func vkattn_device_open(config *C.const_device_config, out *C.vkattn_device) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		C.move_handlers_to_signal_stacks()
		opened, err := engine.Open(deviceOptions(config))
		return device{opened}, 0, err
	})
}

// featureFields gives the field of e for each bit of vkattn_host.features.
func featureFields(e *engine.Enabled) map[C.uint32_t]*bool {
	return map[C.uint32_t]*bool{
		C.VKATTN_FEATURE_SHADER_INT64:                     &e.ShaderInt64,
		C.VKATTN_FEATURE_SHADER_INT16:                     &e.ShaderInt16,
		C.VKATTN_FEATURE_STORAGE_BUFFER_16BIT_ACCESS:      &e.StorageBuffer16BitAccess,
		C.VKATTN_FEATURE_SHADER_FLOAT16:                   &e.ShaderFloat16,
		C.VKATTN_FEATURE_BUFFER_DEVICE_ADDRESS:            &e.BufferDeviceAddress,
		C.VKATTN_FEATURE_VULKAN_MEMORY_MODEL:              &e.VulkanMemoryModel,
		C.VKATTN_FEATURE_VULKAN_MEMORY_MODEL_DEVICE_SCOPE: &e.VulkanMemoryModelDeviceScope,
		C.VKATTN_FEATURE_SUBGROUP_SIZE_CONTROL:            &e.SubgroupSizeControl,
		C.VKATTN_FEATURE_COMPUTE_FULL_SUBGROUPS:           &e.ComputeFullSubgroups,
		C.VKATTN_FEATURE_SHADER_INTEGER_DOT_PRODUCT:       &e.ShaderIntegerDotProduct,
		C.VKATTN_FEATURE_COOPERATIVE_MATRIX:               &e.CooperativeMatrix,
	}
}

// hostInstance returns the part of a host that exists before its device.
func hostInstance(h *C.vkattn_host) engine.Host {
	return engine.Host{
		GetInstanceProcAddr: uintptr(word(&h.get_instance_proc_addr)),
		APIVersion:          uint32(h.api_version),
		Instance:            uintptr(word(&h.instance)),
		PhysicalDevice:      uintptr(word(&h.physical_device)),
	}
}

// wholeHost is input for a host, which must have all the fields that advising writes.
func wholeHost(host *C.vkattn_host) *C.vkattn_host {
	const firstSize = unsafe.Offsetof(host.user) + unsafe.Sizeof(host.user)
	size := len(structBytes(host, "host"))
	if size < int(firstSize) {
		refuse(errShort, "host->struct_size is %d, and %d is the least", size, firstSize)
	}
	return input(host, "host")
}

//export vkattn_device_advise
func vkattn_device_advise(host *C.vkattn_host) C.vkattn_result {
	return call(func() error {
		advice, err := engine.Advise(hostInstance(wholeHost(host)))
		if err != nil {
			return err
		}
		host.features = 0
		for bit, advised := range featureFields(&advice) {
			if *advised {
				host.features |= bit
			}
		}
		host.extensions = lastingList(advice.Extensions)
		host.extension_count = C.uint32_t(len(advice.Extensions))
		return nil
	})
}

// lastingLists has one copy of each list that was advised.
var lastingLists = struct {
	sync.Mutex
	byNames map[string]**C.char
}{byNames: map[string]**C.char{}}

// lastingList returns names in C memory that is never freed.
func lastingList(names []string) **C.char {
	lastingLists.Lock()
	defer lastingLists.Unlock()
	key := strings.Join(names, " ")
	list := lastingLists.byNames[key]
	if list == nil {
		list = (**C.char)(C.calloc(C.size_t(len(names)+1), C.size_t(unsafe.Sizeof(list))))
		for i, name := range names {
			unsafe.Slice(list, len(names))[i] = C.CString(name)
		}
		lastingLists.byNames[key] = list
	}
	return list
}

// A hostLock is the host's lock on its queue. A mutex of C or C++ must be released by
// the thread that took it, so the goroutine stays on its thread in between.
type hostLock struct{ lock, unlock, user C.uintptr_t }

func (l hostLock) Lock() {
	runtime.LockOSThread()
	C.call_queue_lock(l.lock, l.user)
}

func (l hostLock) Unlock() {
	C.call_queue_lock(l.unlock, l.user)
	runtime.UnlockOSThread()
}

func queueLock(h *C.vkattn_host) sync.Locker {
	l := hostLock{lock: word(&h.lock_queue), unlock: word(&h.unlock_queue), user: word(&h.user)}
	if (l.lock == 0) != (l.unlock == 0) {
		refuse(engine.ErrInvalid, "host has only one of lock_queue and unlock_queue")
	}
	if l.lock == 0 {
		return new(sync.Mutex)
	}
	return l
}

//export vkattn_device_borrow
func vkattn_device_borrow(host *C.const_host, config *C.const_device_config, out *C.vkattn_device) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		C.move_handlers_to_signal_stacks()
		h := wholeHost(host)
		lent := hostInstance(h)
		lent.Device, lent.Queue = uintptr(word(&h.device)), uintptr(word(&h.queue))
		lent.QueueFamily, lent.QueueLock = int(h.queue_family), queueLock(h)
		lent.Enabled.Extensions = texts(h.extensions, C.size_t(h.extension_count), "extensions")
		for bit, enabled := range featureFields(&lent.Enabled) {
			*enabled = h.features&bit != 0
		}
		borrowed, err := engine.Borrow(lent, deviceOptions(config))
		return device{borrowed}, 0, err
	})
}

//export vkattn_device_describe
func vkattn_device_describe(handle C.vkattn_device, out *C.vkattn_device_info) C.vkattn_result {
	return call(func() error {
		d := lookUp[device](handle, "device")
		free, err := d.FreeMemory()
		if err != nil {
			return err
		}
		const leastAlignment = 16
		info := C.vkattn_device_info{
			buffer_alignment: C.int64_t(max(leastAlignment, d.Info().Limits.BindingAlignment)),
			used_bytes:       C.int64_t(d.Stats().LiveBytes),
			free_bytes:       C.int64_t(free),
		}
		copy(bytesOf(&info.name)[:len(info.name)-1], d.Info().Name)
		output(out, "info", info)
		return nil
	})
}
