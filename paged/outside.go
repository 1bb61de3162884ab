package paged

import (
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/watch"
)

// outsideWrites is what a cache knows of the writes to a layer that name no batch.
type outsideWrites struct {
	// memory follows those whose slots are unknown: through Layer.Tensors, and by WriteSlotTensor.
	memory watch.Memory
	// slots has a bit for each slot that WriteSlots has written since a batch last
	// took it. It is nil until the first such write. The cache's lock guards it.
	slots []uint64
}

func (o *outsideWrites) mark(slot int32, written bool) {
	o.slots[slot/64] &^= 1 << (slot % 64)
	if written {
		o.slots[slot/64] |= 1 << (slot % 64)
	}
}

// firstUnwritten returns the first of a sequence's positions [from, to) that
// WriteSlots has not written, or to.
func (o *outsideWrites) firstUnwritten(list *blocks.Sequence, group, from, to int) int {
	for ; from < to && o.slots != nil; from++ {
		slot := list.Slot(group, from)
		if slot >= 0 && o.slots[slot/64]>>(slot%64)&1 == 0 {
			break
		}
	}
	return from
}

// forgetSlots clears the marks of the slots that a batch has just taken. The caller
// holds the cache's lock.
func (b *Batch) forgetSlots() {
	c := b.cache
	for layer, group := range c.groupOf {
		outside := &c.outside[layer]
		if outside.slots == nil {
			continue
		}
		for i := range b.step.Len() {
			list, seen, added := b.step.Entry(i)
			for position := seen; position < seen+added; position++ {
				outside.mark(list.Slot(group, position), false)
			}
		}
		for _, shared := range b.step.Copies(group) {
			for token := range shared.Tokens {
				outside.mark(shared.To*int32(c.config.BlockSize)+int32(token), false)
			}
		}
	}
}

// A slotWrite is the list of one WriteSlots, and follows its runs.
type slotWrite struct {
	slotList
	cache *Cache
	layer int
}

// Release implements engine.Lease.
func (*slotWrite) Release() {}

// Notify implements watch.Watcher.
func (w *slotWrite) Notify(e watch.Event) {
	if e == watch.Asked || e == watch.Begun {
		return
	}
	c := w.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	outside := &c.outside[w.layer]
	if outside.slots == nil {
		outside.slots = make([]uint64, c.groups[c.groupOf[w.layer]].Blocks*c.config.BlockSize/64+1)
	}
	for _, slot := range w.slotList {
		if slot >= 0 {
			outside.mark(slot, e != watch.Abandoned)
		}
	}
}

// unknownSlots follows a WriteSlotTensor.
type unknownSlots struct{ *watch.Memory }

// Release implements engine.Lease.
func (unknownSlots) Release() {}
