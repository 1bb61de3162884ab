package paged

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Tensors returns the rows' bookkeeping on the device, for kernels of your own.
// They are I32, keep their addresses until Close, and are brought up to date by
// [Rows.Sync]:
//
//   - slots, [MaxBatch*MaxLen]: the slot of each token of the open step, then -1;
//   - lengths, [MaxBatch]: each row's length, with the tokens of the open step;
//   - tables, [MaxBatch, ceil(MaxLen/BlockSize)]: each row's blocks, then -1.
func (r *Rows) Tensors() (slots, lengths, tables *engine.Tensor) { return r.slots, r.lengths, r.tables }

// Sync records the update of [Rows.Tensors] to the rows' state at each Submit.
// Update and the attention package do not need it.
func (r *Rows) Sync(rec *engine.Recording) {
	if err := r.cache.recordable(rec); err != nil {
		rec.Fail(err)
		return
	}
	// A decode step uploads one slot a row. The device writes the padding after them.
	count := len(r.rows)
	if r.batch.Open() {
		count = min(max(count, r.batch.Tokens()), r.slots.Len())
	}
	rec.Feed(part(r.slots.Range(), 0, count), reuse(&r.slotFeed, rowSlots{r, count}))
	if rest := r.slots.Len() - count; rest > 0 {
		rec.Fill(part(r.slots.Range(), count, rest), ^uint32(0))
	}
	rec.Feed(r.lengths.Range(), rowLengths{r})
	rec.Feed(r.tables.Range(), rowTables{r})
}

type rowSlots struct {
	*Rows
	count int
}

func (s *rowSlots) Size() int { return s.count * slotBytes }

func (s *rowSlots) Fill(dst []byte) error {
	switch b := s.batch; {
	case !b.Open():
		kvstore.PadSlots(words(dst))
	case b.Tokens() > s.count:
		return stale("the step has %d tokens, and the recording has room for %d slots", b.Tokens(), s.count)
	default:
		b.fillNewSlots(words(dst), 0)
	}
	return nil
}

type rowLengths struct{ *Rows }

func (s rowLengths) Size() int { return int(s.lengths.Bytes()) }

func (s rowLengths) Fill(dst []byte) error {
	for i, row := range s.rows {
		length := row.Len()
		if s.batch.Open() {
			length += s.batch.Entry(i).New
		}
		words(dst)[i] = int32(length)
	}
	return nil
}

type rowTables struct{ *Rows }

func (s rowTables) Size() int { return int(s.tables.Bytes()) }

func (s rowTables) Fill(dst []byte) error {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	kvstore.PadSlots(words(dst))
	width := s.tables.Dim(1)
	for i, row := range s.rows {
		_, table := row.list.Table(0)
		copy(words(dst)[i*width:][:width], table)
	}
	return nil
}
