package paged_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

// These are faults that other libraries have had, checked by reading the cache back.

func TestStaleBlockTail(t *testing.T) {
	f := newFixture(t, small(1))
	seq := f.NewSequence()
	batch, err := f.Append(seq.Tokens(4))
	require.NoError(t, err)
	k, v := f.empty(0, 4)
	require.NoError(t, f.submit(func(rec *engine.Recording) {
		rec.Fill(k.Range(), math.Float32bits(float32(math.NaN())))
		rec.Fill(v.Range(), math.Float32bits(float32(math.NaN())))
		f.Layer(0).Write(rec, batch, k, v)
	}))
	require.NoError(t, batch.Commit())
	f.free(seq)
	f.expect(f.sequence(1), 1)
}

func TestPrefixKeyCollision(t *testing.T) {
	f := newFixture(t, small(4))
	f.free(f.add(f.Match("a", nil), 1, 65, 3, 4, 5, 6, 7, 8), f.add(f.Match("a", nil), 9, 9, 9, 9))
	f.expect(f.Match("b", []int32{1, 65, 3, 4}))
	f.expect(f.Match("", []int32{1, 65, 3, 4}))
	f.expect(f.Match("a", []int32{1, 321, 3, 4}))
	f.expect(f.Match("a", []int32{9, 9, 9, 9, 5, 6, 7, 8}), 9, 9, 9, 9)
	f.expect(f.Match("a", []int32{1, 65, 3, 4}), 1, 65, 3, 4)
	assert.InDelta(t, 8.0/24, f.Stats().HitRate(), 1e-9)
}

func TestStalePrefixEntry(t *testing.T) {
	f := newFixture(t, small(1))
	f.free(f.sequence(1, 2, 3, 4))
	f.free(f.sequence(5, 6, 7, 8))
	f.expect(f.Match("", []int32{1, 2, 3, 4}))
	hit := f.Match("", []int32{5, 6, 7, 8})
	f.expect(hit, 5, 6, 7, 8)
	f.free(hit)

	f.begin([]int32{1, 2, 3, 4}, f.NewSequence().IDs([]int32{1, 2, 3, 4})).Abort()
	f.expect(f.Match("", []int32{1, 2, 3, 4}))
	f.expect(f.Match("", []int32{5, 6, 7, 8}))
}

func TestFP8Rounding(t *testing.T) {
	one := []float32{1}
	f := newFixture(t, paged.Config{Layers: 1, KVHeads: 1, HeadDim: 6, Type: engine.E4M3, Blocks: 1, Scales: paged.Scales{Keys: one, Values: one}})
	x := []*engine.Tensor{enginetest.Tensor(t, f.dev, engine.F32, []float32{256, 288, 17, 19, 1000, -1000}, 1, 6)}
	seq, err := f.Import(t.Context(), 1, x, x)
	require.NoError(t, err)
	k, v := f.empty(0, 1)
	require.NoError(t, f.submit(func(rec *engine.Recording) { seq.Export(rec, 0, k, v) }))
	assert.Equal(t, []float32{256, 288, 16, 20, 448, -448}, enginetest.Floats(t, k))
	assert.Equal(t, []float32{256, 288, 16, 20, 448, -448}, enginetest.Floats(t, v))
}

func TestTruncationBounds(t *testing.T) {
	f := newFixture(t, small(2))
	seq := f.sequence(1, 2, 3)
	require.ErrorIs(t, seq.Truncate(-2), engine.ErrInvalid)
	require.ErrorIs(t, seq.Truncate(4), engine.ErrInvalid)
	f.expect(seq, 1, 2, 3)
	require.NoError(t, seq.Truncate(0))
	assert.Equal(t, 2, f.Stats().Free)
	require.NoError(t, f.add(seq, 1, 2, 3, 4, 5).Truncate(4))
	assert.Equal(t, 1, f.Stats().Free)
}

func TestBeamReorder(t *testing.T) {
	f := newFixture(t, small(3))
	beams := []*paged.Sequence{f.sequence(1), f.sequence(2), f.sequence(3)}
	require.ErrorIs(t, f.Reorder(beams, []int{1, 0, 3}), engine.ErrInvalid)
	require.ErrorIs(t, f.Reorder([]*paged.Sequence{nil}, nil), engine.ErrInvalid)
	require.NoError(t, f.Reorder(beams, []int{2, 0, 0}))
	for i, tag := range []int32{3, 1, 1} {
		f.expect(beams[i], tag)
	}
	f.free(beams...)
	assert.Equal(t, 3, f.Stats().Free)
}

func TestAbortedCopyOnWrite(t *testing.T) {
	f := newFixture(t, small(2))
	a := f.sequence(1, 2, 3)
	b := f.fork(a)
	require.NoError(t, b.Truncate(1))
	f.begin([]int32{4, 8}, a.Tokens(1), b.Tokens(1)).Abort()
	f.expect(a, 1, 2, 3)
	f.expect(b, 1)
	assert.Equal(t, 1, f.Stats().Used)
}

func TestDispatchLimit(t *testing.T) {
	const n = 65_537
	f := newFixture(t, paged.Config{Layers: 1, KVHeads: 1, HeadDim: 8, Type: engine.F32, BlockSize: 1, Blocks: n})
	extents := make([]paged.Extent, n)
	for i := range extents {
		extents[i] = f.NewSequence().Tokens(1)
	}
	require.NoError(t, f.begin(count(0, n), extents...).Commit())
	_, values := f.Layer(0).Tensors()
	f.equal(f.vectors(0, 1, count(0, n)), enginetest.Floats(t, values[0]))
}

// Every list here is longer than the 16 MiB that tokens pass through at a time.
func TestLongDropsAndReloads(t *testing.T) {
	const blocks, tokens = 72, 72 * 64
	config := paged.Config{Layers: 1, KVHeads: 8, HeadDim: 128, Blocks: blocks, HostBytes: 40 << 20}
	r, tags := newRotor(t, config, false), count(0, tokens)
	r.free(r.add(r.NewSequence(), tags...))
	batch, err := r.Append(r.NewSequence().Tokens(tokens))
	require.NoError(t, err)
	keys, _ := r.Layer(0).Tensors()
	require.NoError(t, r.submit(func(rec *engine.Recording) { rec.Fill(keys[0].Range(), 0) }))
	batch.Abort()

	seq := r.Match("", tags)
	require.EqualValues(t, blocks, r.Stats().Reloaded)
	r.drop(seq, 3, 70)
	require.Less(t, r.miss(seq, slices.Delete(tags, 3, 70)), 1e-3)
}

// A pool of just over 1 GiB, in layers of 512 MiB. Unwritten sequences fill the
// gaps, so that one sequence has blocks on both sides of every 128 MiB of keys.
func TestPoolPastBindingsAndAllocations(t *testing.T) {
	for name, baseline := range map[string]bool{"device limits": false, "baseline": true} {
		t.Run(name, func(t *testing.T) {
			const size, piece = 64, 1024
			dev := enginetest.Open(t, engine.Options{Baseline: baseline})
			f := newFixtureOn(t, dev, paged.Config{Layers: 2, KVHeads: 8, HeadDim: 128, BlockSize: size, Bytes: 1<<30 + 512<<10})
			require.Equal(t, 2*piece+1, f.Stats().Total)
			if keys, _ := f.Layer(0).Tensors(); baseline {
				require.Len(t, keys, 3)
			}
			filler := f.NewSequence()
			skip := func(blocks int) {
				batch, err := f.Append(filler.Tokens(blocks * size))
				require.NoError(t, err)
				require.NoError(t, batch.Commit())
			}
			const tokens = 34*size + 5 // more than one chunk of a swap
			seq := f.sequence(count(0, size)...)
			skip(piece - 17)
			f.add(seq, count(size, 33*size)...)
			skip(piece - 17)
			f.add(seq, count(33*size, tokens)...)
			require.Zero(t, f.Stats().Free)
			f.free(filler)

			child := f.add(f.fork(seq), -1) // copies from the last piece to the first
			swapped, err := seq.SwapOut(t.Context())
			require.NoError(t, err)
			f.expect(child, append(count(0, tokens), -1)...)
			seq, err = f.SwapIn(t.Context(), swapped)
			require.NoError(t, err)
			f.expect(seq, count(0, tokens)...)
		})
	}
}

func TestCopiesLargerThanTheStagingMemory(t *testing.T) {
	const beams, prompt = 70, 63 // 69 copies of 252 KiB
	f := newFixture(t, paged.Config{Layers: 1, KVHeads: 8, HeadDim: 128, Blocks: beams})
	seqs := []*paged.Sequence{f.sequence(count(0, prompt)...)}
	extents := []paged.Extent{seqs[0].Tokens(1)}
	for i := 1; i < beams; i++ {
		seqs = append(seqs, f.fork(seqs[0]))
		extents = append(extents, seqs[i].Tokens(1))
	}
	require.NoError(t, f.begin(count(100, 100+beams), extents...).Commit())
	for _, i := range []int32{0, 64, 65, 68, 69} {
		f.expect(seqs[i], append(count(0, prompt), 100+i)...)
	}
}
