package forward

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Stored is a call whose new tokens have been recorded into its cache.
type Stored struct {
	Call
	// Store is what the queries attend to. It lasts as long as the recording's commands.
	Store *kvstore.Store
	// Where locates the queries.
	Where Where

	rec   *engine.Recording
	state *state
	step  *step
	turn  kvstore.Rotation // of the queries
	spans engine.Range     // of the sequences in Pools
}

// Store records the copy of shared blocks, and the storing of a call's new keys and values.
func Store(rec *engine.Recording, c *Call) (s Stored, err error) {
	s = Stored{Call: *c, rec: rec, state: stateOf(rec)}
	s.step = s.state.step(c.Plan)
	if err := s.step.lengths.check(); err != nil {
		return s, err
	}
	s.step.lengths.cover(&c.Mask)
	s.step.lengths.cover(&c.Bias)
	if s.Store, err = s.findStore(); err != nil {
		return s, err
	}
	layer := kvstore.Layer(c.Layer)
	s.Where = Where{&s.step.lengths, placement{c.Dense != nil || c.Pools.Given(), layer.Window(), s.Store.Format().BlockSize}, layer.Index(), c.Queries}
	var slots engine.Range
	switch {
	case c.Pools.Given() && c.Plan.Len() > 0:
		found, err := s.locate()
		if err != nil {
			return s, err
		}
		slots, s.spans = found.slots, found.spans
	case c.Fresh.Tokens() > 0:
		slots = s.slots()
	}
	keyTurn, queryTurn := s.rotations()
	s.turn = queryTurn
	if c.Fresh.Tokens() > 0 {
		if c.Plan.Batch != nil {
			layer.Owner().BeginWrite(rec, layer.Index(), c.Plan.Batch)
		}
		s.Store.Scatter(rec, slots, c.K, c.V, keyTurn)
	}
	return s, nil
}

func (s *Stored) findStore() (*kvstore.Store, error) {
	switch {
	case s.Plan.Batch != nil:
		return kvstore.Layer(s.Layer).Store(), nil
	case s.Dense != nil:
		store := s.step.dense.add()
		return store, store.BorrowDense(s.Dense, s.DenseStride)
	case s.Pools.Given():
		store := s.step.dense.add()
		return store, store.BorrowPools(s.Pools.Keys, s.Pools.Values, s.Pools.Layout(), s.Pools.BlockSize())
	}
	h := &s.Formula.Heads
	format := kvstore.Format{Codecs: codec.Both(codec.F32), BlockSize: uncachedBlockSize, Heads: h.KV, KeyDim: h.KeyDim, ValueDim: h.ValueDim}
	if s.K.Type == s.V.Type && s.K.Type != 0 && s.Formula.Rotary.Dim == 0 { // else it would round them
		format.Codecs = codec.PairOf(s.K.Type)
	}
	if store := s.step.uncached.find(func(store *kvstore.Store) bool { return store.Format() == format }); store != nil {
		return store, nil
	}
	blocks := 0
	for i := range s.Plan.Len() {
		blocks += kernel.CeilDiv(s.Plan.Entry(i).New, uncachedBlockSize)
	}
	store := s.step.uncached.add()
	return store, store.BorrowScratch(s.rec, format, max(blocks, 1))
}

// A slotList uploads the slot of each row of new tokens, and -1 for padding.
type slotList struct {
	where Where
	rows  int
}

func (s *Stored) slots() engine.Range {
	where := s.Where
	where.packing = s.Fresh
	list := s.step.slots.find(func(l *slotList) bool { return l.where.same(&where) })
	if list == nil {
		list = s.step.slots.add()
		*list = slotList{where, s.Fresh.Rows()}
	}
	return s.rec.Input(list)
}

func (l *slotList) Size() int { return 4 * l.rows }

func (l *slotList) Fill(dst []byte) error {
	sequences, err := l.where.Sequences()
	for i := range sequences {
		q := &sequences[i]
		slots := kernel.As[int32](dst)[q.Row:l.where.packing.Row(i+1)]
		l.where.Table(q).FillSlots(slots[:q.New], q.Seen)
		kvstore.PadSlots(slots[q.New:])
	}
	return err
}
