package engine

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// Host is an application's Vulkan device, as raw handles from any binding. It is plain data.
type Host struct {
	// GetInstanceProcAddr is the application's vkGetInstanceProcAddr. If it is 0, that of the
	// system's loader is used.
	GetInstanceProcAddr uintptr
	// APIVersion is the apiVersion that Instance was created with: 1.1 or later.
	APIVersion               uint32
	Instance, PhysicalDevice uintptr

	Device uintptr
	// Enabled is what Device was created with. Vulkan cannot be asked, so the rest counts as off.
	Enabled Enabled

	Queue       uintptr
	QueueFamily int
	// QueueLock is held around each of vkattn's calls on Queue. The application holds it around
	// its own, and around vkDeviceWaitIdle, but not while it calls vkattn.
	QueueLock sync.Locker
}

// Advise returns the features and device extensions that are worth enabling for vkattn.
// Call it before creating the device: it reads the fields of h up to PhysicalDevice.
func Advise(h Host) (Enabled, error) {
	a, err := nativeSystem().hostAdapter(h)
	if err != nil {
		return Enabled{}, err
	}
	return a.worthwhile(false), nil
}

func (s system) hostAdapter(h Host) (*adapter, error) {
	switch {
	case h.Instance == 0:
		return nil, fmt.Errorf("%w: Host.Instance is null", ErrInvalid)
	case h.PhysicalDevice == 0:
		return nil, fmt.Errorf("%w: Host.PhysicalDevice is null", ErrInvalid)
	case h.APIVersion < vk.Version11:
		return nil, fmt.Errorf("%w: Host.APIVersion is %#x, and Vulkan 1.1 (%#x) or later is needed", ErrInvalid, h.APIVersion, vk.Version11)
	}
	table, err := s.table(h.GetInstanceProcAddr)
	if err != nil {
		return nil, err
	}
	table.LoadInstance(h.Instance)
	in := &instance{vk: table, handle: h.Instance, version: min(h.APIVersion, vk.Version13), borrowed: true}
	a, err := in.adapter(h.PhysicalDevice, -1)
	if err != nil {
		return nil, err
	}
	return a, a.usable()
}

// Borrow returns a Device that runs on the application's. It never destroys or idles what it
// borrowed; close it before destroying the VkDevice. o.Device and o.Validate must be unset,
// since those choices are the application's.
func Borrow(h Host, o Options) (*Device, error) { return nativeSystem().borrow(h, o) }

func (s system) borrow(h Host, o Options) (*Device, error) {
	switch {
	case h.Device == 0:
		return nil, fmt.Errorf("%w: Host.Device is null", ErrInvalid)
	case h.Queue == 0:
		return nil, fmt.Errorf("%w: Host.Queue is null", ErrInvalid)
	case h.QueueLock == nil:
		return nil, fmt.Errorf("%w: Host.QueueLock is nil", ErrInvalid)
	case o.Device != "" || o.Validate:
		return nil, fmt.Errorf("%w: Options.Device and Options.Validate do not apply to a borrowed device", ErrInvalid)
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	a, err := s.hostAdapter(h)
	if err != nil {
		return nil, err
	}
	if h.QueueFamily < 0 || h.QueueFamily >= len(a.families) {
		return nil, fmt.Errorf("%w: Host.QueueFamily is %d and %s has %d families", ErrInvalid, h.QueueFamily, a.name, len(a.families))
	}
	if a.families[h.QueueFamily].QueueFlags&vk.QueueComputeBit == 0 {
		return nil, fmt.Errorf("%w: queue family %d of %s cannot compute; family %d can", ErrInvalid, h.QueueFamily, a.name, a.computeFamily())
	}
	if err := a.checkDeclared(h.Enabled); err != nil {
		return nil, err
	}
	if o.Baseline {
		h.Enabled = Enabled{Extensions: h.Enabled.Extensions}
	}
	d, err := newDevice(a, h.Device, h.Enabled, h.QueueFamily, o)
	if err != nil {
		return nil, err
	}
	d.queue, d.queueLock = h.Queue, h.QueueLock
	return d, nil
}

// checkDeclared refuses features that the host cannot have enabled.
func (a *adapter) checkDeclared(e Enabled) error {
	_, declared := e.groups()
	_, supported := a.supported.groups()
	for i, g := range declared {
		for j, b := range g.bits {
			switch {
			case !*b.field:
			case !*supported[i].bits[j].field:
				return fmt.Errorf("%w: Host.Enabled has %s, which %s does not support", ErrInvalid, b.name, a.name)
			case a.version < g.core && !slices.Contains(e.Extensions, g.extension):
				return fmt.Errorf("%w: Host.Enabled has %s without its extension %s", ErrInvalid, b.name, g.extension)
			}
		}
	}
	return nil
}

// Buffer is a range of a VkBuffer. It is plain data.
type Buffer struct {
	Handle       uint64
	Offset, Size int64
	// Address is the device address of the byte at Offset, or 0 if the buffer has none.
	Address uint64
}

// Wrap returns a tensor over the application's buffer, with no copy. The buffer must have memory
// bound, storage usage, and transfer usage if the tensor is copied, uploaded or downloaded.
// Offset must be a multiple of 16 and of [Limits.BindingAlignment], and Size must cover the
// elements rounded up to 16 bytes. Closing the tensor leaves the buffer alone.
func (d *Device) Wrap(b Buffer, t DType, shape ...int) (*Tensor, error) {
	if err := d.Err(); err != nil {
		return nil, err
	}
	size, err := byteSize(t, shape)
	if err != nil {
		return nil, err
	}
	shape = slices.Clone(shape)
	padded := roundUp(size, padding)
	switch {
	case b.Handle == 0:
		return nil, fmt.Errorf("%w: the buffer's handle is null", ErrInvalid)
	case b.Offset < 0 || b.Offset > 1<<48 || b.Offset%d.alignment() != 0:
		return nil, fmt.Errorf("%w: the buffer's offset %d is out of range or not a multiple of %d", ErrInvalid, b.Offset, d.alignment())
	case b.Address%padding != 0:
		return nil, fmt.Errorf("%w: the buffer's address %#x is not a multiple of %d", ErrInvalid, b.Address, padding)
	case b.Size < padded:
		return nil, fmt.Errorf("%w: the buffer has %d bytes and tensor %v%v needs %d, rounded up to %d", ErrInvalid, b.Size, t, shape, size, padded)
	}
	s := &storage{dev: d, buffer: vk.Handle(b.Handle), offset: b.Offset, size: padded}
	if d.info.Features.Addresses {
		s.address = b.Address
	}
	return &Tensor{dtype: t, shape: shape, bytes: Range{storage: s, size: size}}, nil
}

// Buffer returns where the tensor lies, for the application's own commands, until it is closed.
// A buffer of vkattn's has storage and transfer usage and holds other tensors too. Size is that
// of the elements.
func (t *Tensor) Buffer() (Buffer, error) {
	if err := t.Err(); err != nil {
		return Buffer{}, err
	}
	r := t.bytes
	r.lend()
	return Buffer{Handle: uint64(r.storage.buffer), Offset: r.start(), Size: r.size, Address: r.Address()}, nil
}

// Encode fills the recording's inputs and writes its commands into the application's
// VkCommandBuffer, which must be recording, outside a render pass, and for the device's queue.
// It changes the bound compute pipeline, descriptor set 0 and the push constants.
//
// The commands come between two barriers, so they see the writes of all earlier commands on the
// queue, and all later commands and the host see theirs. They are not cut to the work budget,
// and may not include a [Recording.Host] function.
//
// The recording keeps its tensors' memory alive. Once the command buffer has run, call
// [Recording.Complete]. Until it has run or been discarded, do not call Reset or Close, on the
// recording or on the device: only the application knows when that is.
func (r *Recording) Encode(ctx context.Context, commandBuffer uintptr) error {
	if err := r.enter(); err != nil {
		return err
	}
	defer r.dev.leave()
	if commandBuffer == 0 {
		return fmt.Errorf("%w: the command buffer is null", ErrInvalid)
	}
	if len(r.hosts) > 0 {
		return fmt.Errorf("%w: the recording has a step on the host, which a command buffer cannot hold", ErrUnsupported)
	}
	if err := r.prepare(ctx, true); err != nil {
		return err
	}
	r.encoded = false // rewriting the descriptor sets invalidates our own command buffers
	if err := r.makeResources(); err != nil {
		r.unpin()
		return err
	}
	if len(r.changes) > 0 {
		r.encodeChanges(commandBuffer)
	}
	all := r.cut(0, math.MaxInt64)
	r.encodeSubmission(commandBuffer, all)
	r.submissions = append(r.submissions[:0], encoding{submission: all})
	r.state, r.queued, r.finished = hosted, 1, 1
	r.watchers.encoded()
	return nil
}

// Complete tells the recording that the command buffer given to Encode has finished running.
// It fills the downloads, and lets the recording be timed, encoded or submitted again.
func (r *Recording) Complete(ctx context.Context) error {
	if err := r.enter(); err != nil {
		return err
	}
	defer r.dev.leave()
	if r.state != hosted {
		return fmt.Errorf("%w: Complete without Encode", ErrInvalid)
	}
	return r.fail(r.settle(ctx))
}
