package paged_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

func (f *fixture) drop(seq *paged.Sequence, from, to int) {
	f.t.Helper()
	require.NoError(f.t, seq.Drop(f.t.Context(), from, to, paged.Rotation{}))
}

// A rotor gives a cache random tokens whose keys it rotates in float64, as a model's own kernels would.
type rotor struct {
	*fixture
	rotation paged.Rotation
}

func newRotor(t *testing.T, config paged.Config, offsets bool) rotor {
	return rotor{newFixture(t, config), paged.Rotation{Freqs: reference.Freqs(100, 8), Offsets: offsets}}
}

// want returns a layer's keys and values for tokens from a position on.
func (r rotor) want(seq *paged.Sequence, layer, position int, tags []int32) (vectors [2][]float32) {
	rope := reference.Rope{Freqs: r.rotation.Freqs, Interleaved: r.rotation.Interleaved, Offset: seq.Offset()}
	source, shape := r.layer(layer)
	for i, tag := range tags {
		random := rand.New(rand.NewPCG(uint64(tag), uint64(source)))
		for range shape.KVHeads {
			vector := make([]float32, shape.HeadDim+shape.ValueDim)
			for d := range vector {
				vector[d] = float32(random.NormFloat64())
			}
			for _, x := range rope.Rotate(vector[:shape.HeadDim], position+i) {
				vectors[0] = append(vectors[0], float32(x))
			}
			vectors[1] = append(vectors[1], vector[shape.HeadDim:]...)
		}
	}
	return vectors
}

func (r rotor) add(seq *paged.Sequence, tags ...int32) *paged.Sequence {
	batch, err := r.Append(seq.IDs(tags))
	require.NoError(r.t, err)
	assert.Equal(r.t, seq.Offset(), batch.Offset(0))
	enginetest.Run(r.t, r.dev, func(rec *engine.Recording) {
		for _, layer := range r.storing() {
			k, v := r.empty(layer, len(tags))
			vectors := r.want(seq, layer, seq.Len(), tags)
			require.NoError(r.t, k.SetFloats(r.t.Context(), vectors[0]))
			require.NoError(r.t, v.SetFloats(r.t.Context(), vectors[1]))
			r.Layer(layer).Write(rec, batch, k, v)
		}
	})
	require.NoError(r.t, batch.Commit())
	return seq
}

func (r rotor) drop(seq *paged.Sequence, from, to int) {
	r.t.Helper()
	require.NoError(r.t, seq.Drop(r.t.Context(), from, to, r.rotation))
}

func (f *fixture) exported(seq *paged.Sequence, layer int) [2][]float32 {
	k, v := f.empty(layer, seq.Held(layer))
	enginetest.Run(f.t, f.dev, func(rec *engine.Recording) { seq.Export(rec, layer, k, v) })
	return [2][]float32{enginetest.Floats(f.t, k), enginetest.Floats(f.t, v)}
}

// miss returns the largest root mean square error of any token's keys.
func (r rotor) miss(seq *paged.Sequence, tags []int32) (worst float64) {
	require.Equal(r.t, len(tags), seq.Len())
	for layer := range r.config.Layers {
		held := seq.Held(layer)
		want, got := r.want(seq, layer, len(tags)-held, tags[len(tags)-held:])[0], r.exported(seq, layer)[0]
		for token := range held {
			sum, width := 0.0, len(want)/held
			for i := token * width; i < (token+1)*width; i++ {
				sum += math.Pow(float64(got[i]-want[i]), 2)
			}
			worst = max(worst, math.Sqrt(sum/float64(width)))
		}
	}
	return worst
}

func everyType() []engine.DType {
	types := []engine.DType{engine.KeysAndValues(engine.Int8, engine.Int4)}
	for _, c := range codec.Where(codec.Codec.HoldsCache) {
		types = append(types, engine.DType(c))
	}
	return types
}

// A thousand drops of one token leave the very bits that one drop of a thousand does,
// and those are within two roundings of the truth.
func TestRoundingDoesNotPileUp(t *testing.T) {
	types := everyType()
	if testing.Short() {
		types = []engine.DType{engine.F16, engine.Int4}
	}
	for _, cacheType := range types {
		for _, offsets := range []bool{false, true} {
			t.Run(fmt.Sprint(cacheType, " offsets ", offsets), func(t *testing.T) {
				const head, tail = 3, 6
				shifts := 1000
				if testing.Short() {
					shifts = 100
				}
				config := small(300)
				config.Layers, config.Type = 1, cacheType
				r := newRotor(t, config, offsets)
				tags := count(0, int32(head+shifts+tail))
				stepwise := r.add(r.NewSequence(), tags...)
				oneRounding, before := r.miss(stepwise, tags), r.exported(stepwise, 0)

				atOnce := r.fork(stepwise)
				r.drop(atOnce, head, head+shifts)
				want := r.exported(atOnce, 0)
				r.free(atOnce)
				for shift := range shifts {
					r.drop(stepwise, head, head+1)
					if shift%(shifts/4) == 0 {
						stepwise = r.swapped(stepwise)
					}
				}
				got := r.exported(stepwise, 0)
				assert.Equal(t, want, got)
				assert.LessOrEqual(t, r.miss(stepwise, slices.Delete(tags, head, head+shifts)), 2*oneRounding+2e-7)
				width := config.KVHeads * config.ValueDim
				assert.Equal(t, slices.Delete(before[1], head*width, (head+shifts)*width), got[1], "values only move")
				assert.Equal(t, offsets, stepwise.Offset() == int64(shifts), "the smaller side turns where it may")
			})
		}
	}
}

func TestCalibratedKeysGetNoOffset(t *testing.T) {
	centred, scaled := small(4), small(4)
	centred.Type, centred.Layout = engine.Int8, paged.HDN
	centred.KeyCentres = slices.Repeat([][]float32{slices.Repeat([]float32{0.5}, centred.KVHeads*centred.HeadDim)}, 2)
	scaled.Scales = releasedScales
	for _, config := range []paged.Config{centred, scaled} {
		r, tags := newRotor(t, config, true), count(0, 16)
		seq := r.add(r.NewSequence(), tags...)
		oneRounding := r.miss(seq, tags)
		r.drop(seq, 1, 4)
		assert.Zero(t, seq.Offset())
		assert.Less(t, r.miss(seq, slices.Delete(tags, 1, 4)), 2*oneRounding)
	}
}

func (f *fixture) swapped(seq *paged.Sequence) *paged.Sequence {
	swapped, err := seq.SwapOut(f.t.Context())
	require.NoError(f.t, err)
	seq, err = f.SwapIn(f.t.Context(), swapped)
	require.NoError(f.t, err)
	return seq
}

func TestRandomDropsMatchTheReference(t *testing.T) {
	for seed, interleaved := range []bool{false, true} {
		config := mixed(40)
		config.Type, config.Layout = engine.F32, []paged.Layout{paged.HND, paged.HDN}[seed]
		r, random := newRotor(t, config, false), rand.New(rand.NewPCG(uint64(seed), 3))
		r.rotation.Interleaved = interleaved
		seq, tags, next := r.NewSequence(), []int32{}, int32(0)
		other, otherTags, dropped := r.NewSequence(), []int32{}, 0
		for range 60 {
			added := count(next, next+random.Int32N(int32(40-len(tags)))/2)
			r.add(seq, added...)
			tags, next = slices.Concat(tags, added), next+int32(len(added))
			switch random.IntN(4) {
			case 0:
				r.free(other)
				other, otherTags = r.fork(seq), tags
			case 1:
				seq = r.swapped(seq)
			}
			from := random.IntN(len(tags) + 1)
			to := min(from+random.IntN(10), len(tags))
			r.rotation.Offsets = random.IntN(2) == 0
			if err := seq.Drop(t.Context(), from, to, r.rotation); err != nil {
				require.ErrorIs(t, err, paged.ErrReleased)
			} else {
				tags, dropped = slices.Concat(tags[:from], tags[to:]), dropped+1
			}
			require.Less(t, r.miss(seq, tags), 1e-6)
			require.Less(t, r.miss(other, otherTags), 1e-6)
		}
		assert.Greater(t, dropped, 30)
	}
}

func TestDropLeavesOtherOwnersAndPrefixes(t *testing.T) {
	f := newFixture(t, small(12))
	seq := f.sequence(count(0, 14)...)
	other := f.fork(seq)
	f.drop(seq, 5, 7)
	tags := slices.Concat(count(0, 5), count(7, 20))
	f.expect(f.add(seq, count(14, 20)...), tags...)
	f.expect(other, count(0, 14)...)
	f.free(seq, other)
	f.expect(f.Match("", tags), count(0, 4)...)
	f.expect(f.Match("", count(0, 14)), count(0, 12)...)
}

func TestTurnedKeysAreNeverOffered(t *testing.T) {
	r := newRotor(t, small(6), true)
	tags := count(0, 20)
	seq := r.add(r.NewSequence(), tags...)
	r.drop(seq, 8, 9) // the head turns, and the pool can keep only one of its two blocks
	require.NoError(t, seq.Truncate(8))
	r.free(r.add(seq, tags[8:]...))
	found := r.Match("", tags)
	assert.Equal(t, 4, found.Len())
	assert.Zero(t, found.Offset())
	assert.Less(t, r.miss(found, tags[:4]), 0.1)
}

func TestDropNeedsNoRoomForBlocksOfItsOwn(t *testing.T) {
	f := newFixture(t, small(4))
	tags := count(0, 16)
	seq := f.sequence(tags...)
	for tag := int32(16); tag < 40; tag += 3 {
		f.drop(seq, 2, 5)
		tags = slices.Concat(tags[:2], tags[5:], count(tag, tag+3))
		f.expect(f.add(seq, count(tag, tag+3)...), tags...)
	}
}

func TestDropOfWholeBlocksMovesNothing(t *testing.T) {
	r := newRotor(t, small(8), true)
	seq := r.add(r.NewSequence(), count(0, 22)...)
	_, before := seq.Table(0)
	r.drop(seq, 4, 12)
	_, after := seq.Table(0)
	assert.Equal(t, before[3:], after[1:])
	require.NoError(t, seq.Truncate(0))
	assert.Zero(t, seq.Offset())
}

func TestBadDropsChangeNothing(t *testing.T) {
	f := newFixture(t, mixed(5))
	tags := count(0, 14)
	seq := f.sequence(tags...)
	other := f.fork(seq)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	none, before := paged.Rotation{}, f.Stats()
	for _, c := range []struct {
		err, want error
		cause     string
	}{
		{seq.Drop(t.Context(), -1, 2, none), engine.ErrInvalid, "[-1, 2), want a range within the sequence's 14"},
		{seq.Drop(t.Context(), 3, 2, none), engine.ErrInvalid, "[3, 2)"},
		{seq.Drop(t.Context(), 3, 15, none), engine.ErrInvalid, "[3, 15)"},
		{seq.Drop(t.Context(), 1, 2), engine.ErrInvalid, "0 rotations, want 1 or 4"},
		{seq.Drop(t.Context(), 1, 2, none, none), engine.ErrInvalid, "2 rotations"},
		{seq.Drop(t.Context(), 1, 2, paged.Rotation{Freqs: make([]float64, 6)}), engine.ErrInvalid, "at most 5 for keys of 11 (layer 0)"},
		{seq.Drop(t.Context(), 1, 2, paged.Rotation{Freqs: []float64{math.NaN()}}), engine.ErrInvalid, "frequency 0"},
		{seq.Drop(t.Context(), 4, 12, none), paged.ErrReleased, "would reach back to token 1, but it holds only those from 8"},
		{seq.Drop(t.Context(), 1, 2, none), paged.ErrOutOfBlocks, "4 needed, 1 of 5"},
		{seq.Drop(cancelled, 9, 10, none), context.Canceled, ""},
		{(*paged.Sequence)(nil).Drop(t.Context(), 0, 0, none), engine.ErrInvalid, "no sequence"},
	} {
		require.ErrorIs(t, c.err, c.want, c.cause)
		assert.ErrorContains(t, c.err, c.cause)
	}
	assert.Equal(t, before, f.Stats())
	f.expect(seq, tags...)

	batch, err := f.Append(seq.Tokens(0))
	require.NoError(t, err)
	require.ErrorIs(t, seq.Drop(t.Context(), 1, 2, none), paged.ErrBusy)
	batch.Abort()
	f.free(other)
	require.ErrorIs(t, other.Drop(t.Context(), 0, 0, none), paged.ErrFreed)
}

// BenchmarkDrop takes tokens out of 4,096 of SmolLM2's shape, after the first 4.
func BenchmarkDrop(b *testing.B) {
	for _, gap := range []int{1, 64} {
		for _, offsets := range []bool{true, false} {
			b.Run(fmt.Sprintf("gap=%d/offsets=%v", gap, offsets), func(b *testing.B) {
				f := newFixture(b, paged.Config{Layers: 30, KVHeads: 3, HeadDim: 64, Blocks: 64})
				seq, rotation := f.NewSequence(), paged.Rotation{Freqs: reference.Freqs(1e5, 64), Offsets: offsets}
				for b.Loop() {
					batch, err := f.Append(seq.Tokens(4096 - seq.Len()))
					require.NoError(b, err)
					require.NoError(b, batch.Commit())
					require.NoError(b, seq.Drop(b.Context(), 4, 4+gap, rotation))
				}
			})
		}
	}
}
