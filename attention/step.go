package attention

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// uncachedBlockSize is that of the scratch store of a call with no cache.
const uncachedBlockSize = 16

// A step is what one recording keeps for one plan: the inputs that it uploads
// at each submission, which its layers share. Steps are recycled, so that
// recording allocates nothing once warm.
type step struct {
	attn       *Attention
	plan       *Plan
	generation int
	keyLimit   int // the most keys that the recorded masks and biases cover

	slots     recycled[slotList]
	angles    recycled[angleTable]
	schedules recycled[schedule]
	addresses recycled[kvstore.AddressTable]
	uncached  recycled[kvstore.Store]
	dense     kvstore.Store

	// Without a paged cache, the blocks are numbered in order.
	counting       []int32
	uncachedStarts []int
}

// recycled is a list whose elements keep their addresses and their memory.
type recycled[T any] struct{ items []*T }

// add returns the next element, as its last user left it.
func (r *recycled[T]) add() *T {
	r.items = slices.Grow(r.items, 1)[:len(r.items)+1]
	last := &r.items[len(r.items)-1]
	if *last == nil {
		*last = new(T)
	}
	return *last
}

func (r *recycled[T]) clear() { r.items = r.items[:0] }

// beginCall checks a Forward call, and records the storing of its new tokens.
// It returns the store that the queries attend to, which is valid until the next call.
func beginCall(rec *engine.Recording, c *call, plan *Plan, args Args) (*step, *kvstore.Store, error) {
	s, err := stepOf(rec, plan)
	if err != nil {
		return nil, nil, err
	}
	if err := c.check(plan, args); err != nil {
		return nil, nil, err
	}
	if c.queries.tokens() > 0 {
		s.keyLimit = min(s.keyLimit, c.keyLimit())
	}
	store, err := s.store(rec, c)
	if err != nil {
		return nil, nil, err
	}
	if c.fresh.tokens() > 0 {
		if plan.batch != nil {
			c.Layer.CopyShared(rec, plan.batch)
		}
		store.Scatter(rec, rec.Input(s.slotList(c.placement(store), c.fresh)), c.k, c.v, s.rotation(rec, c, c.fresh))
	}
	return s, store, nil
}

func stepOf(rec *engine.Recording, plan *Plan) (*step, error) {
	if s, ok := rec.Held(plan).(*step); ok {
		return s, s.checkPlan()
	}
	a := plan.attn
	a.mu.Lock()
	var s *step
	if last := len(a.spare) - 1; last >= 0 {
		s, a.spare = a.spare[last], a.spare[:last]
	} else {
		s = &step{attn: a}
	}
	a.mu.Unlock()
	s.plan, s.generation, s.keyLimit = plan, plan.generation, maxTokens
	rec.Hold(plan, s)
	return s, s.checkPlan()
}

// Release implements engine.Lease.
func (s *step) Release() {
	s.plan, s.uncachedStarts = nil, s.uncachedStarts[:0]
	s.slots.clear()
	s.angles.clear()
	s.schedules.clear()
	s.addresses.clear()
	s.uncached.clear()
	s.attn.mu.Lock()
	defer s.attn.mu.Unlock()
	s.attn.spare = append(s.attn.spare, s)
}

// checkPlan returns ErrStale if what was recorded no longer fits the plan.
func (s *step) checkPlan() error {
	if s.generation != s.plan.generation {
		return fmt.Errorf("%w: its plan was planned anew", engine.ErrStale)
	}
	if err := s.plan.checkBatch(); err != nil || s.keyLimit == maxTokens {
		return err
	}
	if keys, _ := s.plan.longest(); keys > s.keyLimit {
		return fmt.Errorf("%w: a sequence has %d keys, and the mask or bias covers %d", engine.ErrStale, keys, s.keyLimit)
	}
	return nil
}

func (s *step) store(rec *engine.Recording, c *call) (*kvstore.Store, error) {
	switch {
	case s.plan.batch != nil:
		return storeOf(c.Layer), nil
	case c.Dense != nil:
		s.countTo(s.plan.Len())
		return &s.dense, s.dense.BorrowDense(c.Dense, c.DenseStride)
	}
	format := kvstore.Format{
		Codec: codec.F32, BlockSize: uncachedBlockSize,
		Heads: c.config.KVHeads, KeyDim: c.config.HeadDim, ValueDim: c.config.ValueDim,
	}
	if c.k.Type == c.v.Type && c.k.Type != 0 && !c.config.rotates() { // else it would round them
		format.Codec = codec.Codec(c.k.Type)
	}
	for _, store := range s.uncached.items {
		if store.Format() == format {
			return store, nil
		}
	}
	s.uncachedStarts = append(s.uncachedStarts[:0], 0)
	for i, e := range s.plan.entries {
		s.uncachedStarts = append(s.uncachedStarts, s.uncachedStarts[i]+kernel.CeilDiv(e.New, uncachedBlockSize))
	}
	blocks := max(s.uncachedStarts[s.plan.Len()], 1)
	s.countTo(blocks)
	store := s.uncached.add()
	return store, store.BorrowScratch(rec, format, blocks)
}

func (s *step) countTo(n int) {
	for len(s.counting) < n {
		s.counting = append(s.counting, int32(len(s.counting)))
	}
}

// A placement says where sequences keep their tokens. Layers with equal
// placements share their block tables.
type placement struct {
	dense     bool
	layer     int // the first layer that was seen with this placement
	window    int
	blockSize int
}

func (c *call) placement(store *kvstore.Store) placement {
	layer := kvstore.Layer(c.Layer)
	return placement{c.Dense != nil, layer.Index(), layer.Window(), store.Format().BlockSize}
}

func (p placement) sameTables(other placement) bool {
	other.layer = p.layer
	return p == other
}

// table returns a sequence's blocks, of which the first holds block number first.
func (s *step) table(p placement, sequence int) (first int, blocks []int32) {
	switch {
	case s.plan.batch != nil:
		return s.plan.batch.Table(p.layer, sequence)
	case p.dense:
		return 0, s.counting[sequence : sequence+1]
	default:
		return 0, s.counting[s.uncachedStarts[sequence]:s.uncachedStarts[sequence+1]]
	}
}

// blocksOf returns the blocks that hold a sequence's keys [begin, end).
func (s *step) blocksOf(p placement, sequence, begin, end int) ([]int32, error) {
	if begin >= end {
		return nil, nil
	}
	first, blocks := s.table(p, sequence)
	if kept := first * p.blockSize; begin < kept {
		return nil, invalid("the queries of sequence %d reach back to key %d, but its window has released the keys before %d", sequence, begin, kept)
	}
	return blocks[begin/p.blockSize-first : kernel.CeilDiv(end, p.blockSize)-first], nil
}

// fillSlots writes the slots of a sequence's tokens from position on.
func (s *step) fillSlots(slots []int32, p placement, sequence, position int) {
	first, blocks := s.table(p, sequence)
	for i := range slots {
		slots[i] = blocks[(position+i)/p.blockSize-first]*int32(p.blockSize) + int32((position+i)%p.blockSize)
	}
}

// A slotList uploads the slot of each row of new tokens, and -1 for padding.
type slotList struct {
	step      *step
	placement placement
	packing   packing
	rows      int
}

func (s *step) slotList(p placement, rows packing) *slotList {
	for _, list := range s.slots.items {
		if list.placement.sameTables(p) && list.packing.padded == rows.padded {
			return list
		}
	}
	list := s.slots.add()
	*list = slotList{s, p, rows, rows.rows()}
	return list
}

func (l *slotList) Size() int { return 4 * l.rows }

func (l *slotList) Fill(dst []byte) error {
	if err := l.step.checkPlan(); err != nil {
		return err
	}
	for i := range l.packing.sequences() {
		e := l.step.plan.Entry(i)
		slots := kernel.As[int32](dst)[l.packing.row(i):l.packing.row(i+1)]
		l.step.fillSlots(slots[:e.New], l.placement, i, e.Seen)
		for pad := e.New; pad < len(slots); pad++ {
			slots[pad] = -1
		}
	}
	return nil
}

// An angleTable uploads the cosines and sines of each row's position. The rows
// of a sequence are its last tokens.
type angleTable struct {
	step    *step
	packing packing
	rows    int
	given   []float32 // Args.InvFreqs, or empty
}

func (s *step) rotation(rec *engine.Recording, c *call, rows packing) kvstore.Rotation {
	if !c.config.rotates() {
		return kvstore.Rotation{}
	}
	i := slices.IndexFunc(s.angles.items, func(t *angleTable) bool {
		return t.packing.padded == rows.padded && slices.Equal(t.packing.starts, rows.starts) && slices.Equal(t.given, c.InvFreqs)
	})
	if i < 0 {
		i = len(s.angles.items)
		t := s.angles.add()
		*t = angleTable{s, rows, rows.rows(), append(t.given[:0], c.InvFreqs...)}
	}
	return kvstore.Rotation{Rotary: c.config.rotary(), Angles: rec.Input(s.angles.items[i])}
}

func (t *angleTable) Size() int { return t.rows * t.step.attn.config.rotary().RowBytes() }

func (t *angleTable) Fill(dst []byte) error {
	if err := t.step.checkPlan(); err != nil {
		return err
	}
	plan, width := t.step.plan, t.step.attn.config.rotary().RowBytes()/4
	for i := range t.packing.sequences() {
		e, tokens := plan.Entry(i), t.packing.starts[i+1]-t.packing.starts[i]
		for token := range tokens {
			position := keyCount(e) - tokens + token
			if tree := plan.tree(i); tree != nil {
				position = e.Seen + tree[token].offset
			}
			t.fillRow(kernel.As[float32](dst)[(t.packing.row(i)+token)*width:][:width], position)
		}
	}
	return nil
}

func (t *angleTable) fillRow(row []float32, position int) {
	for pair, freq := range t.step.attn.freqs {
		if len(t.given) > 0 {
			freq = float64(t.given[pair])
		}
		sin, cos := math.Sincos(float64(position) * freq)
		row[pair], row[len(row)/2+pair] = float32(cos), float32(sin)
	}
}
