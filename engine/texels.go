package engine

import (
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// texelBytes is the size of an rgba32ui texel.
const texelBytes = 16

// texelsCoverBindings reports whether any storage binding could be a texel buffer instead.
func (a *adapter) texelsCoverBindings() bool {
	limits := &a.properties.Limits
	return limits.MinTexelBufferOffsetAlignment <= limits.MinStorageBufferOffsetAlignment &&
		int64(limits.MaxTexelBufferElements)*texelBytes >= int64(limits.MaxStorageBufferRange)
}

// view returns the VkBufferView of a pinned range. It is kept until the storage is freed, so
// that a steady workload creates none.
func (a *allocator) view(r Range) (vk.Handle, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := extent{r.offset, r.size}
	if view, ok := a.views[r.storage][key]; ok {
		return view, nil
	}
	view, err := a.dev.create(vk.CreateBufferView, unsafe.Pointer(&vk.BufferViewCreateInfo{
		SType: vk.StructureTypeBufferViewCreateInfo, Buffer: r.storage.buffer, Format: vk.FormatR32G32B32A32Uint,
		Offset: uint64(r.start()), Range: uint64(roundUp(r.size, texelBytes)),
	}))
	if err != nil {
		return 0, err
	}
	if a.views[r.storage] == nil {
		a.views[r.storage] = map[extent]vk.Handle{}
	}
	a.views[r.storage][key] = view
	return view, nil
}

// destroyViews is for a caller that holds a.mu.
func (a *allocator) destroyViews(s *storage) {
	for _, view := range a.views[s] {
		a.dev.destroy(vk.DestroyBufferView, view)
	}
	delete(a.views, s)
}

// A texelBinding is a range that a dispatch reads as texels.
type texelBinding struct {
	memory Range
	view   vk.Handle // found at encoding
}
