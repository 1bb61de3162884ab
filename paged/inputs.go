package paged

import (
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// The types here are engine.Sources: lists of slots that a recording asks for
// again at every Submit. Their fields never change, since recordings keep them.

const slotBytes = 4

// listBytes is the size of a list of n slots. An empty list still has a place
// for one, so that its Fill runs and can refuse a Submit.
func listBytes(n int) int { return max(n, 1) * slotBytes }

func words(dst []byte) []int32 { return kernel.As[int32](dst) }

// table returns a sequence's blocks in a group.
func (c *Cache) table(list *blocks.Sequence, group int) kvstore.Table {
	first, ids := list.Table(group)
	return kvstore.Table{First: first, Blocks: ids, BlockSize: c.config.BlockSize}
}

// slotList is a list that is the same at every Submit.
type slotList []int32

func (l *slotList) Size() int { return listBytes(len(*l)) }

func (l *slotList) Fill(dst []byte) error {
	slots := words(dst)
	copied := copy(slots, *l)
	kvstore.PadSlots(slots[copied:])
	return nil
}

func (b *Batch) submittable() error {
	if err := b.cache.usable(); err != nil {
		return err
	}
	if !b.step.Open() {
		return stale("the recording's batch is not open: call its Append first")
	}
	return nil
}

// fillNewSlots writes the slot of each new token, and then padding.
func (b *Batch) fillNewSlots(slots []int32, group int) {
	for i := range b.step.Len() {
		list, seen, added := b.step.Entry(i)
		b.cache.table(list, group).FillSlots(slots[:added], seen)
		slots = slots[added:]
	}
	kvstore.PadSlots(slots)
}

// stepSlots lists the slots of a batch's new tokens.
type stepSlots struct {
	batch  *Batch
	group  int
	rows   int   // of the keys and values that were recorded
	padded bool  // any batch of at most rows tokens fits
	shape  shape // otherwise, only this one
}

func (s *stepSlots) Size() int { return listBytes(s.rows) }

func (s *stepSlots) Fill(dst []byte) error {
	b := s.batch
	if err := b.submittable(); err != nil {
		return err
	}
	if b.shape.tokens > s.rows || !s.padded && b.shape != s.shape {
		return stale("the batch's token counts have changed: it has %d new tokens, and the recording writes %d", b.shape.tokens, s.rows)
	}
	b.fillNewSlots(words(dst), s.group)
	return nil
}

// copySlots lists the slots that copy-on-write reads, then those that it
// writes. Each half has room for the most tokens that copies blocks can share.
type copySlots struct {
	batch  *Batch
	group  int
	copies int
}

func (s *copySlots) tokens() int { return s.copies * (s.batch.cache.config.BlockSize - 1) }

func (s *copySlots) Size() int { return listBytes(2 * s.tokens()) }

func (s *copySlots) Fill(dst []byte) error {
	b := s.batch
	if err := b.submittable(); err != nil {
		return err
	}
	copies := b.step.Copies(s.group)
	if len(copies) > s.copies {
		return stale("the batch must copy %d shared blocks, and the recording has room for %d", len(copies), s.copies)
	}
	kvstore.PadSlots(words(dst))
	from, to, size := words(dst), words(dst)[s.tokens():], int32(b.cache.config.BlockSize)
	for _, c := range copies {
		for token := range int32(c.Tokens) {
			from[token], to[token] = c.From*size+token, c.To*size+token
		}
		from, to = from[c.Tokens:], to[c.Tokens:]
	}
	return nil
}

// keptSlots lists the slots that Keep reads, then those that it writes.
type keptSlots struct {
	slotList
	batch  *Batch
	opened uint64
}

func (s *keptSlots) Fill(dst []byte) error {
	if err := s.batch.submittable(); err != nil {
		return err
	}
	if s.batch.opened != s.opened {
		return stale("the recording keeps a path of an earlier step")
	}
	return s.slotList.Fill(dst)
}

// reuse returns *last if it equals want, and otherwise replaces it by a copy of
// want. Recordings upload a source once however often they meet it.
func reuse[T comparable](last **T, want T) *T {
	if *last == nil || **last != want {
		*last = new(T)
		**last = want
	}
	return *last
}
