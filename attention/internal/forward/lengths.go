package forward

import (
	"fmt"
	"math"

	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// uncachedBlockSize is that of the scratch store of a call with no cache.
const uncachedBlockSize = 16

// A placement says where sequences keep their tokens. Layers with equal
// placements share their block tables.
type placement struct {
	dense     bool
	window    int
	blockSize int
}

// lengths reads a plan's sequences for the inputs of one recording, and refuses
// once what was recorded no longer fits them.
type lengths struct {
	plan       *Plan
	generation int
	keyLimit   int // the most keys that the recorded masks and biases cover

	sequences []schedule.Sequence
	counting  []int32 // 0, 1, 2...: without a paged cache, blocks are numbered in order
}

func (l *lengths) follow(plan *Plan) {
	l.plan, l.generation, l.keyLimit = plan, plan.generation, math.MaxInt
}

// cover notes that a mask or a bias was recorded.
func (l *lengths) cover(s *Scores) {
	if s.Tensor != nil {
		l.keyLimit = min(l.keyLimit, s.Keys)
	}
}

// check returns ErrStale if what was recorded no longer fits the plan.
func (l *lengths) check() error {
	if l.generation != l.plan.generation {
		return fmt.Errorf("%w: its plan was planned anew", engine.ErrStale)
	}
	if err := l.plan.CheckBatch(); err != nil || l.keyLimit == math.MaxInt {
		return err
	}
	if keys, _ := l.plan.Longest(); keys > l.keyLimit {
		return fmt.Errorf("%w: a sequence has %d keys, and the mask or bias covers %d", engine.ErrStale, keys, l.keyLimit)
	}
	return nil
}

// A Where locates the sequences of a call: their blocks, and their rows in a tensor.
type Where struct {
	lengths   *lengths
	placement placement
	layer     int // one with that placement
	packing   Packing
}

func (w *Where) same(other *Where) bool {
	return w.placement == other.placement && w.packing.Padded == other.packing.Padded
}

// Sequences returns the sequences as they are now, valid until it is called again
// for the same recording and plan. It fails with ErrStale.
func (w *Where) Sequences() ([]schedule.Sequence, error) {
	l := w.lengths
	if err := l.check(); err != nil {
		return nil, err
	}
	l.sequences = l.sequences[:0]
	used := 0
	for i := range l.plan.Len() {
		q := l.plan.Sequence(i)
		q.Row = w.packing.Row(i)
		switch {
		case l.plan.Batch != nil:
			q.FirstBlock, q.Blocks = l.plan.Batch.Table(w.layer, i)
		case w.placement.dense:
			q.Blocks = l.count(used, 1)
		default:
			q.Blocks = l.count(used, kernel.CeilDiv(q.New, uncachedBlockSize))
		}
		l.sequences, used = append(l.sequences, q), used+len(q.Blocks)
	}
	return l.sequences, nil
}

// Table returns the blocks of one of Sequences.
func (w *Where) Table(q *schedule.Sequence) kvstore.Table {
	return kvstore.Table{First: q.FirstBlock, Blocks: q.Blocks, BlockSize: w.placement.blockSize}
}

// count returns n numbers from first on.
func (l *lengths) count(first, n int) []int32 {
	for len(l.counting) < first+n {
		l.counting = append(l.counting, int32(len(l.counting)))
	}
	return l.counting[first : first+n]
}

// Visible returns the keys that a sequence's queries reach, and the blocks that
// hold them. It fails if the cache's window has given some back.
func (w *Where) Visible(reach schedule.Reach, index int, q *schedule.Sequence) (begin, end int, blocks []int32, err error) {
	if q.Queries == 0 {
		return 0, 0, nil, nil
	}
	begin, end = q.KeyRange(reach, 0, q.Queries)
	size := w.placement.blockSize
	switch kept := q.FirstBlock * size; {
	case begin >= end:
		return begin, begin, nil, nil
	case begin < kept:
		return 0, 0, nil, fmt.Errorf("%w: the queries of sequence %d reach back to key %d, but its window has released the keys before %d",
			engine.ErrInvalid, index, begin, kept)
	}
	return begin, end, q.Blocks[begin/size-q.FirstBlock : kernel.CeilDiv(end, size)-q.FirstBlock], nil
}
