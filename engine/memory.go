package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

const (
	// granule aligns and sizes every suballocation. No binding alignment and no non-coherent
	// atom is larger, so neighbours never share an atom.
	granule = 256
	// padding is what a shader may touch past the end of its data: the rest of a uvec4.
	padding = 16

	// Shared blocks double from minBlock to maxBlock. Larger requests get a block of their own.
	minBlock = 4 << 20
	maxBlock = 64 << 20

	// spareAddressSpace is left to Go's heap and the driver's compiler, which end the process
	// when they get none.
	spareAddressSpace = 256 << 20
)

// purpose selects a kind of memory.
type purpose uint8

const (
	forShaders purpose = iota
	forUpload
	forReadback
	purposes
)

// block is one VkDeviceMemory under one VkBuffer.
type block struct {
	purpose        purpose
	memory, buffer vk.Handle
	size           int64
	flags          uint32 // VkMemoryPropertyFlags
	heap           uint32
	address        uint64
	mapped         []byte // nil if the host does not reach it
	free           freeList
	used           int64
}

// storage is the memory behind a tensor and its views, or behind a part of an arena.
type storage struct {
	dev     *Device
	block   *block // nil for a buffer of the host's
	buffer  vk.Handle
	offset  int64 // in buffer
	size    int64
	address uint64
	pooled  bool // part of an arena

	// generation rises when an arena is reset, which outdates the ranges cut from it.
	generation atomic.Uint32
	closed     atomic.Bool
	pins       int // runs and host copies under way; guarded by allocator.mu
}

// mapped returns the storage as the host sees it, or nil.
func (s *storage) mapped() []byte {
	if s.block == nil || s.block.mapped == nil {
		return nil
	}
	return s.block.mapped[s.offset : s.offset+s.size]
}

// allocator cuts storage from a few large blocks. Its callers have entered the device.
type allocator struct {
	dev      *Device
	unified  bool // the host shares the shaders' memory, so that it may be mapped
	reserved atomic.Int64

	mu          sync.Mutex
	blocks      [purposes][]*block
	views       map[*storage]map[extent]vk.Handle
	placeholder atomic.Pointer[storage]
}

func (a *allocator) init(d *Device) {
	a.dev, a.views = d, map[*storage]map[extent]vk.Handle{}
	a.unified = !d.baseline && d.profile.Quirks.UnifiedMemory
}

// allocate returns storage of at least size bytes, which is at most AllocationBytes.
func (a *allocator) allocate(p purpose, size int64) (*storage, error) {
	size = roundUp(max(size, 1), granule)
	s, err := a.take(p, size)
	if errors.Is(err, ErrOutOfMemory) && a.reclaim() {
		s, err = a.take(p, size)
	}
	if err != nil {
		return nil, fmt.Errorf("allocate %d bytes, with %d of %d reserved: %w", size, a.reserved.Load(), a.dev.info.Memory, err)
	}
	return s, nil
}

func (a *allocator) take(p purpose, size int64) (*storage, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	blockSize := int64(minBlock)
	for _, b := range a.blocks[p] {
		if s := a.cut(b, size); s != nil {
			return s, nil
		}
		blockSize = min(max(blockSize, 2*b.size), maxBlock)
	}
	if size > blockSize/2 {
		blockSize = size
	}
	b, err := a.newBlock(p, blockSize)
	if errors.Is(err, ErrOutOfMemory) && blockSize > size {
		b, err = a.newBlock(p, size)
	}
	if err != nil {
		return nil, err
	}
	a.blocks[p] = append(a.blocks[p], b)
	return a.cut(b, size), nil
}

func (a *allocator) cut(b *block, size int64) *storage {
	offset, ok := b.free.take(size)
	if !ok {
		return nil
	}
	b.used += size
	s := &storage{dev: a.dev, block: b, buffer: b.buffer, offset: offset, size: size}
	if b.address != 0 {
		s.address = b.address + uint64(offset)
	}
	return s
}

// reclaim gives back idle recordings and empty blocks, and reports whether there were any.
func (a *allocator) reclaim() bool {
	recordings := a.dev.pool.dropIdle()
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.reserved.Load()
	for p := range purposes {
		a.dropEmpty(p, nil)
	}
	return recordings || a.reserved.Load() < before
}

func (a *allocator) dropEmpty(p purpose, keep *block) {
	a.blocks[p] = slices.DeleteFunc(a.blocks[p], func(b *block) bool {
		if b.used > 0 || b == keep {
			return false
		}
		a.destroyBlock(b)
		return true
	})
}

func (a *allocator) newBlock(p purpose, size int64) (*block, error) {
	d := a.dev
	info := vk.BufferCreateInfo{
		SType: vk.StructureTypeBufferCreateInfo, Size: uint64(size),
		Usage: vk.BufferUsageTransferSrcBit | vk.BufferUsageTransferDstBit,
	}
	addressed := p == forShaders && d.info.Features.Addresses
	if p == forShaders {
		info.Usage |= vk.BufferUsageStorageBufferBit
	}
	if p == forShaders && d.info.Features.Texels {
		info.Usage |= vk.BufferUsageStorageTexelBufferBit
	}
	if addressed {
		info.Usage |= vk.BufferUsageShaderDeviceAddressBit
	}
	buffer, err := d.create(vk.CreateBuffer, unsafe.Pointer(&info))
	if err != nil {
		return nil, err
	}
	b := &block{purpose: p, buffer: buffer, size: size, free: freeList{{0, size}}}
	a.reserved.Add(size)
	if err := a.back(b, addressed); err != nil {
		a.destroyBlock(b)
		return nil, err
	}
	return b, nil
}

// findMemory allocates a block's memory, from the first heap that gives it.
func (a *allocator) findMemory(b *block, addressed bool) error {
	d := a.dev
	var need vk.MemoryRequirements
	d.vk.Call(vk.GetBufferMemoryRequirements, d.handle, b.buffer, uintptr(unsafe.Pointer(&need)))
	err := fmt.Errorf("%w: %s has no memory type for buffers", ErrUnsupported, d.info.Name)
	for _, t := range a.candidates(b.purpose, &need) {
		if heap := d.adapter.heapSize(t); need.Size > uint64(heap) {
			err = fmt.Errorf("%w: the heap has %d bytes", ErrOutOfMemory, heap)
			continue
		}
		info := vk.MemoryAllocateInfo{SType: vk.StructureTypeMemoryAllocateInfo, AllocationSize: need.Size, MemoryTypeIndex: uint32(t)}
		if addressed {
			vk.Chain(&info.PNext, &vk.MemoryAllocateFlagsInfo{Flags: vk.MemoryAllocateDeviceAddressBit}, vk.StructureTypeMemoryAllocateFlagsInfo)
		}
		b.flags, b.heap = d.adapter.memory.MemoryTypes[t].PropertyFlags, d.adapter.heapOf(t)
		b.memory, err = d.create(vk.AllocateMemory, unsafe.Pointer(&info))
		if !errors.Is(err, ErrOutOfMemory) {
			break
		}
	}
	return err
}

// back gives a block's buffer its memory.
func (a *allocator) back(b *block, addressed bool) error {
	d := a.dev
	if err := a.findMemory(b, addressed); err != nil {
		return err
	}
	if err := d.check(vk.BindBufferMemory, d.vk.Call(vk.BindBufferMemory, d.handle, b.buffer, b.memory, 0)); err != nil {
		return err
	}
	if addressed {
		b.address = d.vk.Address(d.handle, b.buffer)
	}
	return a.mapBlock(b)
}

// mapBlock maps a block that the host will reach, and checks that the host really gave its memory.
func (a *allocator) mapBlock(b *block) error {
	const direct = vk.MemoryPropertyHostVisibleBit | vk.MemoryPropertyHostCoherentBit
	d := a.dev
	if b.purpose == forShaders && (!d.profile.Quirks.UnifiedMemory || b.flags&direct != direct) {
		return nil
	}
	var start uintptr
	r := d.vk.Call(vk.MapMemory, d.handle, b.memory, 0, uintptr(b.size), 0, uintptr(unsafe.Pointer(&start)))
	if err := d.check(vk.MapMemory, r); err != nil {
		return err
	}
	// Lavapipe reports success even when its own allocation failed. Only the address shows it,
	// which is null or mmap's MAP_FAILED.
	if start == 0 || start == ^uintptr(0) {
		return fmt.Errorf("%w: the driver got no memory from the system", ErrOutOfMemory)
	}
	if !hasAddressSpace(spareAddressSpace) {
		return fmt.Errorf("%w: the process would have under %d MiB of address space left; see ulimit -v", ErrOutOfMemory, spareAddressSpace>>20)
	}
	if b.purpose != forShaders || a.unified {
		b.mapped = unsafe.Slice(vk.Pointer[byte](start), b.size)
	}
	return nil
}

func (a *allocator) destroyBlock(b *block) {
	a.dev.destroy(vk.DestroyBuffer, b.buffer)
	a.dev.destroy(vk.FreeMemory, b.memory)
	a.reserved.Add(-b.size)
}

// release closes s, and reports whether it was open. Its memory is freed with its last pin.
func (a *allocator) release(s *storage) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s.closed.Swap(true) {
		return false
	}
	a.collect(s)
	return true
}

// collect frees s if it is closed and unpinned. One empty block is kept, so that tensors that
// come and go do not reach the driver. The caller holds a.mu.
func (a *allocator) collect(s *storage) {
	b := s.block
	if b == nil || s.pins > 0 || !s.closed.Load() {
		return
	}
	a.destroyViews(s)
	b.free.give(extent{s.offset, s.size})
	if b.used -= s.size; b.used > 0 {
		return
	}
	if b.size > maxBlock {
		a.dropEmpty(b.purpose, nil)
	} else {
		a.dropEmpty(b.purpose, b)
	}
}

// pin keeps the memory of all the ranges from being reused until unpin, or fails and pins none.
func (a *allocator) pin(ranges []Range) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range ranges {
		if err := r.alive(); err != nil {
			return err
		}
	}
	for _, r := range ranges {
		r.storage.pins++
	}
	return nil
}

// pinIdle pins r only if it is open and nothing else has pinned it.
func (a *allocator) pinIdle(r Range) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r.storage.pins > 0 || r.storage.closed.Load() {
		return false
	}
	r.storage.pins++
	return true
}

func (a *allocator) unpin(ranges ...Range) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range ranges {
		r.storage.pins--
		a.collect(r.storage)
	}
}

func (a *allocator) destroy() {
	for s := range a.views {
		a.destroyViews(s)
	}
	for p, blocks := range a.blocks {
		for _, b := range blocks {
			a.destroyBlock(b)
		}
		a.blocks[p] = nil
	}
}
