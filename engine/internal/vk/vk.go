// Package vk binds the Vulkan commands that the engine uses, without cgo, on 64-bit systems.
//
// Structures hold ordinary Go pointers. Passing one to [Table.Call] moves it and all it points
// to onto the heap, where nothing moves, and keeps it alive for the call.
package vk

import (
	"bytes"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Handle is any Vulkan handle.
type Handle = uintptr

// Bool is VkBool32.
type Bool uint32

// BoolOf converts b.
func BoolOf(b bool) Bool {
	if b {
		return 1
	}
	return 0
}

// Result is VkResult. Negative values are failures.
type Result int32

func (r Result) String() string {
	if name, ok := resultNames[r]; ok {
		return name
	}
	return fmt.Sprintf("VkResult %d", int32(r))
}

// API versions, as VK_MAKE_API_VERSION packs them.
const (
	Version11 = 1<<22 | 1<<12
	Version12 = 1<<22 | 2<<12
	Version13 = 1<<22 | 3<<12
)

// Invoker makes the call to the entry point fn. Tests wrap [Native] to fake a driver.
type Invoker func(c Command, fn uintptr, args []uintptr) uintptr

// Native calls the driver.
func Native(_ Command, fn uintptr, args []uintptr) uintptr {
	r, _, _ := purego.SyscallN(fn, args...)
	return r
}

// Table holds the entry points of one instance and at most one device.
// Goroutines may share it once it is loaded.
type Table struct {
	invoke  Invoker
	entries [commandCount]uintptr
}

// NewTable loads the global commands through vkGetInstanceProcAddr.
func NewTable(getInstanceProcAddr uintptr, invoke Invoker) *Table {
	t := &Table{invoke: invoke}
	t.entries[GetInstanceProcAddr] = getInstanceProcAddr
	for c := GetInstanceProcAddr + 1; c < firstInstanceCommand; c++ {
		t.entries[c] = t.lookup(GetInstanceProcAddr, 0, c.String())
	}
	return t
}

// LoadInstance loads the commands of an instance.
func (t *Table) LoadInstance(instance Handle) {
	for c := firstInstanceCommand; c < firstDeviceCommand; c++ {
		t.entries[c] = t.lookup(GetInstanceProcAddr, instance, c.String())
	}
}

// LoadDevice loads the commands of a device of the given API version.
func (t *Table) LoadDevice(device Handle, version uint32) {
	for c := firstDeviceCommand; c < commandCount; c++ {
		name := c.String()
		if c == GetBufferDeviceAddress && version < Version12 {
			name += "KHR"
		}
		t.entries[c] = t.lookup(GetDeviceProcAddr, device, name)
	}
}

func (t *Table) lookup(getProcAddr Command, owner Handle, name string) uintptr {
	if !t.Has(getProcAddr) {
		return 0
	}
	return uintptr(t.call64(getProcAddr, owner, uintptr(unsafe.Pointer(CString(name)))))
}

// Has reports whether the driver provides c.
func (t *Table) Has(c Command) bool { return t.entries[c] != 0 }

// Call calls c, and allocates; [Caller] does not. Convert pointers to uintptr in the call
// expression itself. The result of a command that returns nothing is meaningless.
//
//go:uintptrescapes
func (t *Table) Call(c Command, args ...uintptr) Result { return t.call(c, args) }

func (t *Table) call(c Command, args []uintptr) Result {
	if !t.Has(c) {
		return ErrorExtensionNotPresent
	}
	return Result(int32(t.invoke(c, t.entries[c], args)))
}

// Address returns the device address of a buffer. The table must have the command.
func (t *Table) Address(device, buffer Handle) uint64 {
	info := BufferDeviceAddressInfo{SType: StructureTypeBufferDeviceAddressInfo, Buffer: buffer}
	return t.call64(GetBufferDeviceAddress, device, uintptr(unsafe.Pointer(&info)))
}

//go:uintptrescapes
func (t *Table) call64(c Command, args ...uintptr) uint64 {
	return uint64(t.invoke(c, t.entries[c], args))
}

// Enumerate runs Vulkan's count-then-fill idiom. Each element starts as blank.
func Enumerate[T any](blank T, call func(count *uint32, items *T) Result) ([]T, Result) {
	for {
		var count uint32
		if r := call(&count, nil); r < 0 || count == 0 {
			return nil, r
		}
		items := make([]T, count)
		for i := range items {
			items[i] = blank
		}
		if r := call(&count, &items[0]); r != Incomplete {
			return items[:min(int(count), len(items))], r
		}
	}
}

// Chain sets the type of the structure at next and links it into the pNext chain at head.
func Chain[T any](head *unsafe.Pointer, next *T, sType uint32) {
	type base struct {
		sType uint32
		pNext unsafe.Pointer
	}
	*(*base)(unsafe.Pointer(next)) = base{sType, *head}
	*head = unsafe.Pointer(next)
}

// Pointer reads an argument of a call or a callback as a pointer.
// Inlined, the conversion can crash the compiler's alias analysis.
//
//go:noinline
func Pointer[T any](arg uintptr) *T { return *(**T)(unsafe.Pointer(&arg)) }

// CString returns s with a terminating zero.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

// CStrings returns a C array of strings.
func CStrings(list []string) **byte {
	out := make([]*byte, len(list)+1)
	for i, s := range list {
		out[i] = CString(s)
	}
	return &out[0]
}

// String reads a zero-terminated array.
func String(b []byte) string {
	b, _, _ = bytes.Cut(b, []byte{0})
	return string(b)
}

// GoString reads a C string.
func GoString(p *byte) string {
	n := 0
	for p != nil && *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}
