package engine

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// memoryType is an index into the adapter's memory types.
type memoryType uint32

// anyMemoryType is the memoryTypeBits that allow every type.
const anyMemoryType = ^uint32(0)

func (a *adapter) heapOf(t memoryType) uint32 { return a.memory.MemoryTypes[t].HeapIndex }

func (a *adapter) heapSize(t memoryType) int64 {
	return int64(min(a.memory.MemoryHeaps[a.heapOf(t)].Size, 1<<56))
}

// memoryTypes returns the allowed memory types that serve p, best first and one for each heap.
// With mapped, the shaders' memory should be such that the host reaches it.
func (a *adapter) memoryTypes(p purpose, allowed uint32, mapped bool) []memoryType {
	const (
		local    = vk.MemoryPropertyDeviceLocalBit
		visible  = vk.MemoryPropertyHostVisibleBit
		coherent = vk.MemoryPropertyHostCoherentBit
		cached   = vk.MemoryPropertyHostCachedBit
		ordinary = local | visible | coherent | cached // not lazy, protected or a vendor's debugging aid
	)
	type wish struct{ with, without uint32 }
	var wishes []wish
	switch {
	case p == forUpload: // the mappable window of device memory is small: leave it alone
		wishes = []wish{{visible | coherent, local}, {visible, local}, {visible | coherent, 0}, {visible, 0}}
	case p == forReadback: // uncached reads crawl
		wishes = []wish{{visible | cached | coherent, 0}, {visible | cached, 0}, {visible, local}, {visible, 0}}
	case mapped:
		wishes = []wish{{ordinary, 0}, {local, 0}, {0, 0}}
	default:
		wishes = []wish{{local, visible}, {local, 0}, {0, 0}}
	}
	var types []memoryType
	for _, w := range wishes {
		for t := range memoryType(a.memory.MemoryTypeCount) {
			f := a.memory.MemoryTypes[t].PropertyFlags
			sameHeap := func(other memoryType) bool { return a.heapOf(other) == a.heapOf(t) }
			if allowed>>t&1 != 0 && f&w.with == w.with && f&(w.without|^uint32(ordinary)) == 0 && !slices.ContainsFunc(types, sameHeap) {
				types = append(types, t)
			}
		}
	}
	if p == forShaders && !a.quirks.UnifiedMemory {
		// A card's other heaps lie across the bus, where tensors would be slow without a word.
		return types[:min(len(types), 1)]
	}
	return types
}

// room returns how many more bytes each heap can give: by the driver's budget, which knows of
// other programs, or else by its size. The caller holds a.mu.
func (a *allocator) room() (room [16]int64) {
	adapter := a.dev.adapter
	var budget vk.PhysicalDeviceMemoryBudgetPropertiesEXT
	if adapter.has("VK_EXT_memory_budget", neverCore) {
		head := vk.PhysicalDeviceMemoryProperties2{SType: vk.StructureTypePhysicalDeviceMemoryProperties2}
		vk.Chain(&head.PNext, &budget, vk.StructureTypePhysicalDeviceMemoryBudgetPropertiesEXT)
		a.dev.vk.Call(vk.GetPhysicalDeviceMemoryProperties2, adapter.handle, uintptr(unsafe.Pointer(&head)))
	}
	var used [16]uint64
	for _, blocks := range a.blocks {
		for _, b := range blocks {
			used[b.heap] += uint64(b.size)
		}
	}
	for i, heap := range adapter.memory.MemoryHeaps[:adapter.memory.MemoryHeapCount] {
		limit := min(cmp.Or(budget.HeapBudget[i], heap.Size), heap.Size, 1<<56)
		room[i] = int64(limit - min(max(budget.HeapUsage[i], used[i]), limit))
	}
	return room
}

// candidates returns the memory types to try for a block, in order. Heaps with room come first,
// since some drivers overfill a heap and then page. The caller holds a.mu.
func (a *allocator) candidates(p purpose, need *vk.MemoryRequirements) []memoryType {
	adapter := a.dev.adapter
	types := adapter.memoryTypes(p, need.MemoryTypeBits, a.unified)
	if len(types) < 2 {
		return types
	}
	room := a.room()
	var roomy, full []memoryType
	for _, t := range types {
		if uint64(room[adapter.heapOf(t)]) >= need.Size {
			roomy = append(roomy, t)
		} else {
			full = append(full, t)
		}
	}
	return append(roomy, full...)
}

// FreeMemory estimates how many more bytes of tensors fit the device now. It follows the driver's
// memory budget, which counts other programs and what the system keeps for itself; without one it
// is [Info.Memory] less what this Device holds. Allocating past it fails or makes the system page.
func (d *Device) FreeMemory() (int64, error) {
	if err := d.enter(); err != nil {
		return 0, err
	}
	defer d.leave()
	a := &d.memory
	a.mu.Lock()
	defer a.mu.Unlock()
	var free int64
	room := a.room()
	for _, t := range d.adapter.memoryTypes(forShaders, anyMemoryType, a.unified) {
		free += room[d.adapter.heapOf(t)]
	}
	for _, b := range a.blocks[forShaders] {
		free += b.size - b.used
	}
	return free, nil
}
