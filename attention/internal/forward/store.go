package forward

import (
	"math"
	"slices"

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
	s.Where = Where{&s.step.lengths, placement{c.Dense != nil, layer.Window(), s.Store.Format().BlockSize}, layer.Index(), c.Queries}
	if c.Fresh.Tokens() > 0 {
		if c.Plan.Batch != nil {
			layer.Owner().BeginWrite(rec, layer.Index(), c.Plan.Batch)
		}
		s.Store.Scatter(rec, s.slots(), c.K, c.V, s.rotation(c.Fresh))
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
	}
	h := &s.Formula.Heads
	format := kvstore.Format{Codec: codec.F32, BlockSize: uncachedBlockSize, Heads: h.KV, KeyDim: h.KeyDim, ValueDim: h.ValueDim}
	if s.K.Type == s.V.Type && s.K.Type != 0 && s.Formula.Rotary.Dim == 0 { // else it would round them
		format.Codec = codec.Codec(s.K.Type)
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

// An angleTable uploads the cosines and sines of each row's position. The rows
// of a sequence are its last tokens.
type angleTable struct {
	lengths *lengths
	packing Packing
	rows    int
	rotary  kvstore.Rotary
	freqs   []float64
	given   []float32 // replaces freqs, unless it is empty
}

func (s *Stored) rotation(rows Packing) kvstore.Rotation {
	f := s.Formula
	if f.Rotary.Dim == 0 {
		return kvstore.Rotation{}
	}
	table := s.step.angles.find(func(t *angleTable) bool {
		return t.packing.Padded == rows.Padded && slices.Equal(t.packing.Starts, rows.Starts) && slices.Equal(t.given, s.InvFreqs)
	})
	if table == nil {
		table = s.step.angles.add()
		*table = angleTable{&s.step.lengths, rows, rows.Rows(), f.Rotary, f.Freqs, append(table.given[:0], s.InvFreqs...)}
	}
	return kvstore.Rotation{Rotary: f.Rotary, Angles: s.rec.Input(table)}
}

func (t *angleTable) Size() int { return t.rows * t.rotary.RowBytes() }

func (t *angleTable) Fill(dst []byte) error {
	if err := t.lengths.check(); err != nil {
		return err
	}
	width := t.rotary.RowBytes() / 4
	for i := range t.packing.Sequences() {
		q, tokens := t.lengths.plan.Sequence(i), t.packing.Starts[i+1]-t.packing.Starts[i]
		offset := t.lengths.plan.Offset(i)
		for token := range tokens {
			position := q.Keys() - tokens + token
			if q.Tree != nil {
				position = q.Seen + q.Tree[token].Offset
			}
			t.fillRow(kernel.As[float32](dst)[(t.packing.Row(i)+token)*width:][:width], offset+int64(position))
		}
	}
	return nil
}

func (t *angleTable) fillRow(row []float32, position int64) {
	for pair, freq := range t.freqs {
		if len(t.given) > 0 {
			freq = float64(t.given[pair])
		}
		sin, cos := math.Sincos(float64(position) * freq)
		row[pair], row[len(row)/2+pair] = float32(cos), float32(sin)
	}
}
