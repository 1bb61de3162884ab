package paged_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

func TestBatchDescribesItsEntries(t *testing.T) {
	f := newFixture(t, small(4))
	a, b := f.sequence(1, 2, 3), f.sequence(4)
	batch, err := f.Append(a.Tokens(2), b.Tokens(0).Queries(7))
	require.NoError(t, err)
	assert.Equal(t, []paged.Entry{{Seen: 3, New: 2, Queries: 2}, {Seen: 1, Queries: 7}, {}},
		[]paged.Entry{batch.Entry(0), batch.Entry(1), batch.Entry(2)})
	_, table := batch.Table(1, 0)
	assert.Equal(t, []int32{0, 2}, table)
	assert.Equal(t, 3, a.Len())

	_, err = a.Fork()
	require.ErrorIs(t, err, paged.ErrBusy)
	require.ErrorIs(t, a.Truncate(0), paged.ErrBusy)
	require.ErrorIs(t, f.Reorder([]*paged.Sequence{a}, []int{0}), paged.ErrBusy)
	require.ErrorIs(t, batch.Append(), paged.ErrBusy)
	f.free(a)
	assert.Equal(t, 3, f.Stats().Used, "freeing waits for the batch")
	batch.Abort()
	assert.Equal(t, 1, f.Stats().Used)

	_, table = batch.Table(1, 0)
	assert.Nil(t, table)
	assert.False(t, batch.Open())
	assert.ErrorIs(t, batch.Commit(), engine.ErrInvalid)
}

func TestBadAppendChangesNothing(t *testing.T) {
	f, other := newFixture(t, small(3)), newFixture(t, small(1))
	a, freed := f.sequence(1, 2), f.sequence(5, 6, 7, 8)
	b, c := f.fork(a), f.fork(a)
	f.free(freed)
	before := f.Stats()
	for name, bad := range map[string]struct {
		extent paged.Extent
		want   error
	}{
		"zero":     {paged.Extent{}, engine.ErrInvalid},
		"foreign":  {other.NewSequence().Tokens(1), engine.ErrInvalid},
		"repeated": {a.Tokens(1), engine.ErrInvalid},
		"negative": {c.Tokens(-1), engine.ErrInvalid},
		"queries":  {c.Tokens(1).Queries(-1), engine.ErrInvalid},
		"too long": {c.Tokens(1 << 30).Queries(0), engine.ErrLimit},
		"freed":    {freed.Tokens(1), paged.ErrFreed},
		"full":     {f.NewSequence().Tokens(1), paged.ErrOutOfBlocks},
	} {
		_, err := f.Append(a.Tokens(1), b.Tokens(1), bad.extent)
		require.ErrorIs(t, err, bad.want, name)
		require.Equal(t, before, f.Stats(), name)
	}
	f.expect(a, 1, 2)
	f.expect(f.Match("", []int32{5, 6, 7, 8}), 5, 6, 7, 8)
}

func TestBadWrites(t *testing.T) {
	f, other := newFixture(t, small(2)), newFixture(t, small(2))
	far := newFixtureOn(t, enginetest.Open(t, engine.Options{}), small(2))
	seq := f.sequence(1)
	done := f.begin(nil)
	require.NoError(t, done.Commit())
	batch, err := f.Append(f.NewSequence().Tokens(2))
	require.NoError(t, err)
	k, v := f.dense(0, []int32{8, 9})
	farK, _ := far.empty(0, 2)
	ints := enginetest.Tensor(t, f.dev, engine.I32, nil, 2, 2, 11)
	layer := f.Layer(0)
	type rec = *engine.Recording
	for cause, record := range map[string]func(rec){
		"layer 2, want 0 to 1": func(r rec) { f.Layer(2).Write(r, batch, k, v) },
		"no cache":             func(r rec) { paged.Layer{}.CopyShared(r, batch) },
		"the layer's cache":    func(r rec) { other.Layer(0).Write(r, batch, k, v) },
		"not one of":           func(r rec) { layer.Write(r, nil, k, v) },
		"not open":             func(r rec) { layer.CopyShared(r, done) },
		"want shape [2 2 11]":  func(r rec) { layer.Write(r, batch, v, v) },
		"v is missing":         func(r rec) { layer.Write(r, batch, k, nil) },
		"want f32, f16 or":     func(r rec) { layer.Write(r, batch, ints, v) },
		": k":                  func(r rec) { layer.Write(r, batch, farK, v) },
		"recording's device":   func(r rec) { far.Layer(0).WriteSlots(r, nil, k, v) },
		"slots[1] is 8":        func(r rec) { layer.WriteSlots(r, []int32{0, 8}, k, v) },
		"slots[0] is -2":       func(r rec) { layer.WriteSlots(r, []int32{-2, 0}, k, v) },
		"are both 0":           func(r rec) { layer.WriteSlots(r, []int32{0, 0}, k, v) },
		"want i32":             func(r rec) { layer.WriteSlotTensor(r, k, k, v) },
		"from a sequence of 1": func(r rec) { seq.Export(r, 0, k, v) },
		"path[0] is 2":         func(r rec) { batch.Keep(r, 0, []int{2}) },
	} {
		assert.ErrorContains(t, f.submit(record), cause)
	}
	f.expect(seq, 1)
}

func TestWriteSlots(t *testing.T) {
	f := newFixture(t, small(1))
	seq := f.sequence(1, 2, 3, 4)
	slots := enginetest.Tensor(t, f.dev, engine.I32, []float32{4, 1, -1, 3}, 4)
	require.NoError(t, f.submit(func(rec *engine.Recording) {
		for layer := range 2 {
			k, v := f.dense(layer, []int32{7, 8, 9})
			f.Layer(layer).WriteSlots(rec, []int32{-1, -1, 2}, k, v)
			f.Layer(layer).WriteSlotTensor(rec, slots, k, v)
		}
	}))
	f.expect(seq, 1, 8, 9, 4)
}

func TestRecordingFollowsItsBatch(t *testing.T) {
	config := small(8)
	config.Layers = 1
	f := newFixture(t, config)
	a, b := f.NewSequence(), f.NewSequence()
	extents := []paged.Extent{a.Tokens(1), b.Tokens(1)}
	batch, err := f.Append(extents...)
	require.NoError(t, err)
	k, v := f.empty(0, 2)
	rec := f.dev.Record()
	defer func() { require.NoError(t, rec.Close()) }()
	f.Layer(0).Write(rec, batch, k, v)
	batch.Abort()
	for tag := range int32(6) {
		f.load(k, v, 0, []int32{tag, 10 + tag})
		require.NoError(t, batch.Append(extents...))
		require.NoError(t, rec.Submit(t.Context()))
		require.NoError(t, batch.Commit())
	}

	require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrStale, "not open")
	for name, extents := range map[string][]paged.Extent{
		"more tokens":  {a.Tokens(2), b.Tokens(1)},
		"other counts": {a.Tokens(2), b.Tokens(0)},
	} {
		require.NoError(t, batch.Append(extents...))
		require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrStale, name)
		batch.Abort()
	}
	child := f.fork(a)
	require.NoError(t, batch.Append(extents...))
	require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrStale, "a copy was not recorded")
	batch.Abort()
	f.free(child)
	f.expect(a, count(0, 6)...)
	f.expect(b, count(10, 16)...)

	assert.Zero(t, testing.AllocsPerRun(10, func() {
		if batch.Append(extents...) != nil || batch.Commit() != nil || a.Truncate(6) != nil || b.Truncate(6) != nil {
			t.Error("a step failed")
		}
	}))
}

func TestKeepMovesTheAcceptedPath(t *testing.T) {
	f := newFixture(t, small(4))
	seq, draft := f.sequence(1, 2), count(10, 17)
	batch, err := f.Append(seq.IDs(draft))
	require.NoError(t, err)
	rec := f.dev.Record()
	defer func() { require.NoError(t, rec.Close()) }()
	f.recordWrite(rec, batch, draft)
	batch.Keep(rec, 0, []int{0, 6, 1, 2})
	require.NoError(t, rec.Submit(t.Context()))
	require.NoError(t, batch.Commit())
	assert.Equal(t, 2, f.Stats().Used)

	require.NoError(t, batch.Append(seq.Tokens(len(draft))))
	require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrStale)
	batch.Abort()
	f.expect(seq, 1, 2, 10, 16, 11, 12)
	f.expect(f.Match("", []int32{1, 2, 10, 16}), 1, 2, 10, 16)
}
