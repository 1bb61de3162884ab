package paged_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

// A way is how a program gets from Append to Commit, given the tags of the new tokens.
type way func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32)

var errHost = errors.New("the host function failed")

func (f *fixture) cancelled() context.Context {
	ctx, cancel := context.WithCancel(f.t.Context())
	cancel()
	return ctx
}

func (f *fixture) run(rec *engine.Recording) { require.NoError(f.t, rec.Submit(f.t.Context())) }

func (f *fixture) recordLayer(rec *engine.Recording, batch *paged.Batch, layer int, tags []int32) {
	k, v := f.dense(layer, tags)
	f.Layer(layer).Write(rec, batch, k, v)
}

// slotsOf lists the slots of a batch's new tokens in a layer.
func (f *fixture) slotsOf(batch *paged.Batch, layer int) (slots []int32) {
	size := f.config.BlockSize
	for i := range batch.Len() {
		e := batch.Entry(i)
		first, table := batch.Table(layer, i)
		for position := e.Seen; position < e.Seen+e.New; position++ {
			slots = append(slots, table[position/size-first]*int32(size)+int32(position%size))
		}
	}
	return slots
}

// recordSlots writes each layer by WriteSlots, after change has seen its slots.
func (f *fixture) recordSlots(rec *engine.Recording, batch *paged.Batch, tags []int32, change func(layer int, slots []int32)) {
	for layer := range f.config.Layers {
		k, v := f.dense(layer, tags)
		slots := f.slotsOf(batch, layer)
		change(layer, slots)
		f.Layer(layer).CopyShared(rec, batch)
		f.Layer(layer).WriteSlots(rec, slots, k, v)
	}
}

// misuses leave some layer without any of the new tokens, or with undefined ones.
var misuses = []struct {
	name string
	way  way
}{
	{"nothing recorded", func(*fixture, *engine.Recording, *paged.Batch, []int32) {}},
	{"no Submit", (*fixture).recordWrite},
	{"Submit cancelled at once", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordWrite(rec, batch, tags)
		require.ErrorIs(f.t, rec.Submit(f.cancelled()), context.Canceled)
	}},
	{"Submit cancelled between layers", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		ctx, cancel := context.WithCancel(f.t.Context())
		defer cancel()
		f.recordLayer(rec, batch, 0, tags)
		rec.Host(func(context.Context) error { cancel(); return nil })
		f.recordLayer(rec, batch, 1, tags)
		require.ErrorIs(f.t, rec.Submit(ctx), context.Canceled)
	}},
	{"Submit fails at its end", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordWrite(rec, batch, tags)
		rec.Host(func(context.Context) error { return errHost })
		require.ErrorIs(f.t, rec.Submit(f.t.Context()), errHost)
	}},
	{"a bad tensor in the last layer", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordLayer(rec, batch, 0, tags)
		f.Layer(1).Write(rec, batch, nil, nil)
		require.ErrorIs(f.t, rec.Submit(f.t.Context()), engine.ErrInvalid)
	}},
	{"a layer left out, and another written twice", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordLayer(rec, batch, 1, tags)
		f.recordLayer(rec, batch, 1, tags)
		f.run(rec)
	}},
	{"only CopyShared", func(f *fixture, rec *engine.Recording, batch *paged.Batch, _ []int32) {
		f.Layer(0).CopyShared(rec, batch)
		f.Layer(1).CopyShared(rec, batch)
		f.run(rec)
	}},
	{"WriteSlots never submitted", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordSlots(rec, batch, tags, func(int, []int32) {})
	}},
	{"WriteSlots skips a layer's rows", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordSlots(rec, batch, tags, func(layer int, slots []int32) {
			for i := range slots[:layer*len(slots)] {
				slots[i] = -1
			}
		})
		f.run(rec)
	}},
}

// uses write every layer, in a cache of any type.
var uses = []struct {
	name string
	way  way
}{
	{"Submit", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordWrite(rec, batch, tags)
		f.run(rec)
	}},
	{"Start, and no Wait", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordWrite(rec, batch, tags)
		require.NoError(f.t, rec.Start(f.t.Context(), engine.Sync{}))
	}},
	{"Advance", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordWrite(rec, batch, tags)
		for done, err := false, error(nil); !done; {
			done, err = rec.Advance(f.t.Context())
			require.NoError(f.t, err)
		}
	}},
	{"Submit again after a cancelled one", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordWrite(rec, batch, tags)
		require.Error(f.t, rec.Submit(f.cancelled()))
		f.run(rec)
	}},
	{"a recording for each layer", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		for layer := range f.config.Layers {
			f.recordLayer(rec, batch, layer, tags)
			f.run(rec)
			rec.Reset()
		}
	}},
	{"WriteSlots", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		f.recordSlots(rec, batch, tags, func(int, []int32) {})
		f.run(rec)
	}},
	{"WriteSlotTensor", func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		for layer := range f.config.Layers {
			k, v := f.dense(layer, tags)
			slots := enginetest.Tensor(f.t, f.dev, engine.I32, nil, len(tags))
			require.NoError(f.t, slots.SetInts(f.t.Context(), f.slotsOf(batch, layer)))
			f.Layer(layer).CopyShared(rec, batch)
			f.Layer(layer).WriteSlotTensor(rec, slots, k, v)
		}
		f.run(rec)
	}},
}

// commitBy appends tags to seq in the given way, and commits before the recording is closed.
func (f *fixture) commitBy(w way, seq *paged.Sequence, tags ...int32) {
	batch, err := f.Append(seq.IDs(tags))
	require.NoError(f.t, err)
	rec := f.dev.Record()
	w(f, rec, batch, tags)
	require.NoError(f.t, batch.Commit())
	require.NoError(f.t, rec.Close())
}

// hits returns how many of the ids Match finds.
func (f *fixture) hits(ids ...int32) int {
	seq := f.Match("", ids)
	defer f.free(seq)
	return seq.Len()
}

func TestUnwrittenBlocksAreNotOffered(t *testing.T) {
	for _, misuse := range misuses {
		t.Run(misuse.name, func(t *testing.T) {
			f := newFixture(t, small(8))
			for layer := range 2 { // having had the pools in hand earlier excuses nothing
				keys, _ := f.Layer(layer).Tensors()
				require.NoError(t, f.submit(func(rec *engine.Recording) { rec.Fill(keys[0].Range(), 0) }))
			}
			seq := f.sequence(count(0, 4)...)
			f.commitBy(misuse.way, seq, count(4, 8)...)
			f.add(seq, count(8, 12)...)
			assert.Equal(t, 4, f.hits(count(0, 12)...))

			swapped, err := seq.SwapOut(t.Context())
			require.NoError(t, err)
			seq, err = f.SwapIn(t.Context(), swapped)
			require.NoError(t, err)
			assert.Equal(t, 4, f.hits(count(0, 12)...), "after a swap")

			require.NoError(t, seq.Truncate(4))
			f.add(seq, count(4, 8)...)
			f.expect(f.Match("", count(0, 12)), count(0, 8)...)
		})
	}
}

func TestWrittenBlocksAreOffered(t *testing.T) {
	for _, use := range uses {
		t.Run(use.name, func(t *testing.T) {
			f := newFixture(t, small(8))
			f.commitBy(use.way, f.fork(f.sequence(0, 1)), count(2, 8)...)
			f.expect(f.Match("", count(0, 8)), count(0, 8)...)
		})
	}
}

func TestBlockWhoseCopyNeverRanIsNotOffered(t *testing.T) {
	f := newFixture(t, small(8))
	parent := f.sequence(0, 1)
	child := f.fork(parent)
	batch, err := f.Append(child.Tokens(1))
	require.NoError(t, err)
	require.NoError(t, batch.Commit())
	require.NoError(t, child.Truncate(2))
	f.add(child, 2, 3)
	assert.Zero(t, f.hits(0, 1, 2, 3), "tokens 0 and 1 never reached the child's block")

	f.commitBy(func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		for layer := range 2 {
			k, v := f.dense(layer, tags)
			f.Layer(layer).WriteSlots(rec, f.slotsOf(batch, layer), k, v)
		}
		f.run(rec)
	}, f.fork(parent), 2, 3)
	assert.Zero(t, f.hits(0, 1, 2, 3), "WriteSlots copies nothing")
}

func TestRunOfAnEarlierStepWritesNothingOfThisOne(t *testing.T) {
	f := newFixture(t, small(8))
	seq, rec := f.NewSequence(), f.dev.Record()
	defer func() { require.NoError(t, rec.Close()) }()
	batch, err := f.Append(seq.IDs(count(0, 4)))
	require.NoError(t, err)
	rec.Host(func(context.Context) error { return nil })
	f.recordWrite(rec, batch, count(0, 4))
	_, err = rec.Advance(t.Context())
	require.NoError(t, err)
	batch.Abort()

	require.NoError(t, batch.Append(seq.IDs(count(10, 14))))
	require.NoError(t, rec.Wait(t.Context()))
	require.NoError(t, batch.Commit())
	assert.Zero(t, f.hits(count(10, 14)...))
}

func TestCommitInAHostFunction(t *testing.T) {
	f := newFixture(t, small(8))
	for _, writesFirst := range []bool{false, true} {
		batch, err := f.Append(f.NewSequence().IDs(count(0, 4)))
		require.NoError(t, err)
		require.NoError(t, f.submit(func(rec *engine.Recording) {
			f.recordLayer(rec, batch, 0, count(0, 4))
			if writesFirst {
				f.recordLayer(rec, batch, 1, count(0, 4))
			}
			rec.Host(func(context.Context) error { return batch.Commit() })
			if !writesFirst {
				f.recordLayer(rec, batch, 1, count(0, 4))
			}
		}))
		assert.Equal(t, writesFirst, f.hits(count(0, 4)...) == 4)
	}
}

// ownKernel returns the way of a program that stores tokens itself, a vector at a
// time, in an f32 cache of the layout NHD.
func ownKernel(store func(f *fixture, rec *engine.Recording, dst *engine.Tensor, values []float32)) way {
	return func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
		for layer := range f.config.Layers {
			keys, values := f.Layer(layer).Tensors()
			for part, pool := range []*engine.Tensor{keys[0], values[0]} {
				rows, err := pool.Reshape(pool.Dim(0)*pool.Dim(1), pool.Dim(2)*pool.Dim(3))
				require.NoError(f.t, err)
				for i, slot := range f.slotsOf(batch, layer) {
					row, err := rows.Slice(int(slot), int(slot)+1)
					require.NoError(f.t, err)
					store(f, rec, row, f.vectors(layer, part, tags[i:i+1]))
				}
			}
		}
	}
}

func TestProgramsThatWriteThePoolKeepTheirHits(t *testing.T) {
	config := paged.Config{Layers: 2, KVHeads: 2, HeadDim: 8, Type: engine.F32, Layout: paged.NHD, BlockSize: 4, Blocks: 8}
	recorded := ownKernel(func(f *fixture, rec *engine.Recording, dst *engine.Tensor, values []float32) {
		rec.Copy(dst.Range(), enginetest.Tensor(f.t, f.dev, engine.F32, values, len(values)).Range())
	})
	t.Run("in a recording", func(t *testing.T) {
		f := newFixture(t, config)
		f.commitBy(recorded, f.NewSequence(), count(0, 4)...)
		assert.Zero(t, f.hits(count(0, 4)...), "it was not submitted")
		f.commitBy(func(f *fixture, rec *engine.Recording, batch *paged.Batch, tags []int32) {
			recorded(f, rec, batch, tags)
			f.run(rec)
		}, f.NewSequence(), count(0, 4)...)
		f.expect(f.Match("", count(0, 4)), count(0, 4)...)
	})
	t.Run("by uploads", func(t *testing.T) {
		f := newFixture(t, config)
		f.commitBy(ownKernel(func(f *fixture, _ *engine.Recording, dst *engine.Tensor, values []float32) {
			require.NoError(t, dst.SetFloats(t.Context(), values))
		}), f.NewSequence(), count(0, 4)...)
		f.expect(f.Match("", count(0, 4)), count(0, 4)...)
	})
	t.Run("through the buffer's handle", func(t *testing.T) {
		f := newFixture(t, config)
		for layer := range 2 {
			keys, _ := f.Layer(layer).Tensors()
			_, err := keys[0].Buffer()
			require.NoError(t, err)
		}
		f.commitBy(func(*fixture, *engine.Recording, *paged.Batch, []int32) {}, f.NewSequence(), count(0, 4)...)
		assert.Equal(t, 4, f.hits(count(0, 4)...), "vkattn cannot see its commands")
		f.commitBy((*fixture).recordWrite, f.NewSequence(), count(10, 14)...)
		assert.Zero(t, f.hits(count(10, 14)...), "but it sees that its own did not run")
	})
}

func TestKeepThatDidNotRunOnceIsNotOffered(t *testing.T) {
	draft, moving, still := count(10, 16), []int{0, 2, 3, 5}, []int{0, 1, 2, 3}
	for name, c := range map[string]struct {
		path  []int
		after func(f *fixture, keep, write *engine.Recording)
		hits  int
	}{
		"submitted":                   {moving, func(f *fixture, keep, _ *engine.Recording) { f.run(keep) }, 4},
		"never submitted":             {moving, func(*fixture, *engine.Recording, *engine.Recording) {}, 0},
		"never submitted, no moves":   {still, func(*fixture, *engine.Recording, *engine.Recording) {}, 4},
		"submitted twice":             {moving, func(f *fixture, keep, _ *engine.Recording) { f.run(keep); f.run(keep) }, 0},
		"submitted before the writes": {moving, func(f *fixture, keep, write *engine.Recording) { f.run(keep); f.run(write) }, 0},
		"cancelled, then submitted": {moving, func(f *fixture, keep, _ *engine.Recording) {
			require.Error(f.t, keep.Submit(f.cancelled()))
			f.run(keep)
		}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, small(8))
			f.commitBy(func(f *fixture, write *engine.Recording, batch *paged.Batch, tags []int32) {
				f.recordWrite(write, batch, tags)
				f.run(write)
				keep := f.dev.Record()
				batch.Keep(keep, 0, c.path)
				c.after(f, keep, write)
				require.NoError(t, keep.Close())
			}, f.NewSequence(), draft...)
			var kept []int32
			for _, token := range c.path {
				kept = append(kept, draft[token])
			}
			f.expect(f.Match("", kept), slices.Clip(kept[:c.hits])...)
		})
	}
}
