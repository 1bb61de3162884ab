package engine

import (
	"math/bits"
	"slices"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

const (
	minChunk = 64 << 10
	// keptStaging is the most staging memory of each direction that an idle recording keeps.
	keptStaging = 2 * transferBytes
)

// arena hands out a recording's memory of one purpose, and takes it all back at once.
// It keeps its chunks, so a workload that repeats stops allocating.
type arena struct {
	chunks []chunk
	used   int64 // bytes handed out
	grew   bool  // since the last reset
}

type chunk struct {
	*storage
	used int64
}

// take returns size bytes, aligned and padded to a granule. The caller has entered d.
func (a *arena) take(d *Device, p purpose, size int64) (Range, error) {
	padded := roundUp(max(size, 1), granule)
	i := slices.IndexFunc(a.chunks, func(c chunk) bool { return c.size-c.used >= padded })
	if i < 0 {
		// Room to spare, up to a quarter, lets a context grow for a while without a new chunk.
		want := max(padded, min(a.used, minBlock), minChunk)
		want = min(roundUp(want, 1<<(bits.Len64(uint64(want))-3)), d.info.Limits.AllocationBytes)
		s, err := d.memory.allocate(p, want)
		if err != nil {
			return Range{}, err
		}
		s.pooled = true
		i, a.grew = len(a.chunks), true
		a.chunks = append(a.chunks, chunk{storage: s})
	}
	c := &a.chunks[i]
	r := Range{storage: c.storage, offset: c.used, size: size, generation: c.generation.Load()}
	c.used += padded
	a.used += padded
	return r, nil
}

// reset takes everything back. Chunks that the workload has outgrown are freed.
func (a *arena) reset(d *Device) {
	if a.grew {
		a.chunks = slices.DeleteFunc(a.chunks, func(c chunk) bool { return c.used == 0 && d.memory.release(c.storage) })
	}
	for i := range a.chunks {
		a.chunks[i].used = 0
		a.chunks[i].generation.Add(1)
	}
	a.used, a.grew = 0, false
}

// trim frees the chunks of a reset arena beyond the first keep bytes.
func (a *arena) trim(d *Device, keep int64) {
	a.chunks = slices.DeleteFunc(a.chunks, func(c chunk) bool {
		keep -= c.size
		return keep < 0 && d.memory.release(c.storage)
	})
}

// sync flushes or invalidates the used part of each non-coherent chunk.
func (a *arena) sync(d *Device, call *vk.Caller, c vk.Command) error {
	for _, chunk := range a.chunks {
		if chunk.used == 0 || chunk.block.flags&vk.MemoryPropertyHostCoherentBit != 0 {
			continue
		}
		if err := d.check(c, call.SyncMapping(c, chunk.block.memory, chunk.offset, chunk.used)); err != nil {
			return err
		}
	}
	return nil
}
