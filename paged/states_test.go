package paged_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/paged"
)

func recurrent(blocks, states int) paged.Config {
	config := small(blocks)
	config.StateSizes, config.States = []int{3, 5}, states
	return config
}

// fold stands for a recurrent layer: its state depends on every tag, and on their order.
func fold(state []float32, tags ...int32) []float32 {
	state = slices.Clone(state)
	for _, tag := range tags {
		for i := range state {
			state[i] = float32((31*int(state[i]) + int(tag) + i + len(state)) % 65521)
		}
	}
	return state
}

func (f *fixture) state(layer, slot int) []float32 {
	size := f.config.StateSizes[layer]
	if slot < 0 {
		return make([]float32, size)
	}
	return enginetest.Floats(f.t, f.States(layer))[slot*size:][:size]
}

// compute does the work of an open batch of one entry.
func (f *fixture) compute(batch *paged.Batch, tags []int32) {
	slots := batch.StateSlots(0)
	enginetest.Run(f.t, f.dev, func(rec *engine.Recording) {
		for layer := range f.config.Layers {
			k, v := f.dense(layer, tags)
			f.Layer(layer).Write(rec, batch, k, v)
		}
		for layer, size := range f.config.StateSizes {
			write := func(slot int, tags []int32) {
				rec.Upload(f.States(layer).Range().Sub(int64(4*slot*size), int64(4*size)), kernel.Bytes(fold(f.state(layer, slots.From), tags...)))
			}
			write(slots.To, tags)
			if slots.SnapshotAfter > 0 {
				write(slots.Snapshot, tags[:slots.SnapshotAfter])
			}
		}
	})
}

func (f *fixture) recur(seq *paged.Sequence, tags ...int32) *paged.Sequence {
	batch, err := f.Append(seq.IDs(tags))
	require.NoError(f.t, err)
	f.compute(batch, tags)
	require.NoError(f.t, batch.Commit())
	return seq
}

// states returns a sequence's state in each layer, and the ones that its tags give.
func (f *fixture) states(seq *paged.Sequence, tags []int32) (got, want [][]float32) {
	batch, err := f.Append(seq.Tokens(0))
	require.NoError(f.t, err)
	defer batch.Abort()
	for layer := range f.config.StateSizes {
		got, want = append(got, f.state(layer, batch.StateSlots(0).From)), append(want, fold(f.state(layer, -1), tags...))
	}
	return got, want
}

func (f *fixture) expectState(seq *paged.Sequence, tags ...int32) {
	f.t.Helper()
	require.Equal(f.t, len(tags), seq.Len())
	got, want := f.states(seq, tags)
	assert.Equal(f.t, want, got)
}

func TestStatesFollowTheirTokens(t *testing.T) {
	type line struct {
		seq  *paged.Sequence
		tags []int32
	}
	rapid.Check(t, func(r *rapid.T) {
		config := recurrent(40, rapid.IntRange(2, 8).Draw(r, "states"))
		config.HostBytes = rapid.SampledFrom([]int64{0, 1 << 12}).Draw(r, "host")
		f := newFixture(t, config)
		lines := []line{{seq: f.NewSequence()}, {seq: f.NewSequence()}, {seq: f.NewSequence()}}
		for range 12 {
			l, other := &lines[rapid.IntRange(0, 2).Draw(r, "line")], lines[rapid.IntRange(0, 2).Draw(r, "other")]
			replace := func(seq *paged.Sequence) {
				require.NoError(r, l.seq.Free())
				*l = line{seq, slices.Clone(other.tags[:seq.Len()])}
			}
			switch action := rapid.SampledFrom([]string{"ids", "ids", "ids", "tokens", "abort", "fork", "match", "cut", "swap", "reorder"}).Draw(r, "action"); action {
			case "ids", "tokens", "abort":
				tags := rapid.SliceOfN(rapid.Int32Range(0, 1), 1, 7).Draw(r, "tags")
				extent := l.seq.IDs(tags)
				if action == "tokens" {
					extent = l.seq.Tokens(len(tags))
				}
				batch, err := f.Append(extent)
				if err != nil {
					require.ErrorIs(r, err, paged.ErrOutOfBlocks)
					break
				}
				f.compute(batch, tags)
				if action != "abort" {
					require.NoError(r, batch.Commit())
					l.tags = slices.Concat(l.tags, tags)
				}
				batch.Abort()
			case "fork":
				fork, err := other.seq.Fork()
				require.NoError(r, err)
				replace(fork)
			case "match":
				replace(f.Match("", other.tags))
			case "cut":
				n := rapid.IntRange(0, len(l.tags)).Draw(r, "length")
				last := l.seq.LastSnapshot(n)
				if last != n {
					require.ErrorIs(r, l.seq.Truncate(n), paged.ErrRecurrent)
				}
				require.NoError(r, l.seq.Truncate(last))
				l.tags = l.tags[:last]
			case "swap":
				seq, err := f.Restore(t.Context(), bytes.NewReader(f.saved(other.seq)))
				if err != nil {
					require.ErrorIs(r, err, paged.ErrOutOfBlocks)
					break
				}
				replace(seq)
			case "reorder":
				from := rapid.SliceOfN(rapid.IntRange(0, 2), 3, 3).Draw(r, "from")
				require.NoError(r, f.Reorder([]*paged.Sequence{lines[0].seq, lines[1].seq, lines[2].seq}, from))
				lines[0].tags, lines[1].tags, lines[2].tags = lines[from[0]].tags, lines[from[1]].tags, lines[from[2]].tags
			}
			got, want := f.states(l.seq, l.tags)
			require.Equal(r, want, got)
		}
		for _, l := range lines {
			got, want := f.states(l.seq, l.tags)
			require.Equal(r, want, got)
			require.NoError(r, l.seq.Free())
		}
		f.Evict()
		require.Zero(r, f.Stats().UsedStates+f.Stats().Snapshots)
		require.NoError(r, f.Close())
	})
}

func TestPrefixesEndAtSnapshots(t *testing.T) {
	f, tags := newFixture(t, recurrent(16, 8)), count(0, 18)
	seq := f.recur(f.recur(f.NewSequence(), tags[:10]...), tags[10:16]...)
	for given, found := range map[int]int{7: 0, 8: 8, 11: 8, 15: 12, 18: 16} {
		match := f.Match("", tags[:given])
		f.expectState(match, tags[:found]...)
		f.expect(match, tags[:found]...)
		require.NoError(t, match.Free())
		assert.Equal(t, found, seq.LastSnapshot(given))
	}

	err := seq.Truncate(13)
	require.ErrorIs(t, err, paged.ErrRecurrent)
	assert.ErrorContains(t, err, "the last before that is after 12")
	require.NoError(t, seq.Truncate(12))
	f.expectState(f.recur(seq, 77), append(count(0, 12), 77)...)
}

func TestSnapshotsNeedNoIDs(t *testing.T) {
	f, tags := newFixture(t, recurrent(16, 4)), count(0, 6)
	seq := f.NewSequence()
	batch, err := f.Append(seq.Tokens(len(tags)))
	require.NoError(t, err)
	f.compute(batch, tags)
	require.NoError(t, batch.Commit())
	require.NoError(t, seq.Truncate(4))
	f.expectState(seq, tags[:4]...)
}

func TestALongReplyLeavesItsPromptsSnapshot(t *testing.T) {
	f, prompt := newFixture(t, recurrent(16, 5)), count(0, 6)
	seq := f.recur(f.NewSequence(), prompt...)
	for tag := range int32(40) {
		f.recur(seq, tag)
	}
	f.expectState(f.Match("", prompt), prompt[:4]...)
	assert.Equal(t, 44, seq.LastSnapshot(45))
}

func TestSnapshotsComeBackFromTheHost(t *testing.T) {
	config, tags := recurrent(16, 2), count(0, 9)
	config.HostBytes = 1 << 12
	f := newFixture(t, config)
	require.NoError(t, f.recur(f.NewSequence(), tags...).Free())
	require.NoError(t, f.recur(f.NewSequence(), count(50, 55)...).Free()) // it takes both slots
	f.expectState(f.Match("", tags), tags[:8]...)
	assert.EqualValues(t, 1, f.Stats().Reloaded)
}

func TestUnwrittenStatesAreNotOffered(t *testing.T) {
	f, tags := newFixture(t, recurrent(16, 4)), count(0, 8)
	f.add(f.NewSequence(), tags...) // only keys and values
	assert.Zero(t, f.Match("", tags).Len())
}

func TestWhatStatesCannotDo(t *testing.T) {
	f, tags := newFixture(t, recurrent(16, 3)), count(0, 10)
	seq := f.recur(f.NewSequence(), tags...)
	require.ErrorIs(t, seq.Drop(t.Context(), 2, 5, paged.Rotation{}), paged.ErrRecurrent)
	_, err := f.Import(t.Context(), 0, nil, nil)
	require.ErrorContains(t, err, "recurrent states")

	batch, err := f.Append(seq.Tokens(2))
	require.NoError(t, err)
	rec := f.dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()
	batch.Keep(rec, 0, []int{0})
	require.ErrorIs(t, rec.Err(), paged.ErrRecurrent)
	batch.Abort()

	before := f.Stats()
	_, err = f.Append(seq.Tokens(1), f.NewSequence().Tokens(1), f.NewSequence().Tokens(1))
	require.ErrorIs(t, err, paged.ErrOutOfBlocks)
	assert.ErrorContains(t, err, "3 slots needed for recurrent states, 2 of 3 available")
	assert.Equal(t, before, f.Stats())
	f.expectState(seq, tags...)
}

func TestStatesComeOutOfTheBudget(t *testing.T) {
	config := recurrent(0, 0)
	config.StateSizes, config.Bytes = []int{1000}, 50_000
	stats := newFixture(t, config).Stats()
	assert.Equal(t, 6, stats.States)
	assert.InDelta(t, 49_700, stats.TotalBytes, 300)

	for message, change := range map[string]func(*paged.Config){
		"states alone take 52000": func(c *paged.Config) { c.States = 13 },
		"States is 1":             func(c *paged.Config) { c.States = 1 },
		"StateSizes[1] is 0":      func(c *paged.Config) { c.StateSizes = []int{1, 0} },
		"there are no StateSizes": func(c *paged.Config) { c.StateSizes, c.States = nil, 2 },
	} {
		bad := config
		change(&bad)
		_, _, err := bad.Size()
		require.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, message)
	}
}

// The golden file is a promise to users: rewrite it only for a new version.
func TestVersion3GoldenFile(t *testing.T) {
	path, tags := filepath.Join("testdata", "released", "recurrent.kv"), count(0, 8)
	saved, err := os.ReadFile(path)
	if *renew && os.IsNotExist(err) {
		f := newFixture(t, recurrent(8, 4))
		saved = f.saved(f.recur(f.NewSequence(), tags...))
		err = os.WriteFile(path, saved, 0o644)
	}
	require.NoError(t, err)

	f := newFixture(t, recurrent(8, 4))
	for at := range saved {
		damaged := slices.Clone(saved)
		damaged[at] ^= 0x40
		_, err := f.Restore(t.Context(), bytes.NewReader(damaged))
		require.Error(t, err, "byte %d", at)
	}
	_, err = f.Restore(t.Context(), bytes.NewBuffer(saved[:len(saved)-9])) // it cannot seek
	require.ErrorIs(t, err, paged.ErrDamaged)
	assert.Zero(t, f.Stats().UsedBytes)

	seq, err := f.RestoreFile(t.Context(), path)
	require.NoError(t, err)
	assert.Equal(t, saved, f.saved(seq))
	swapped, err := seq.SwapOut(t.Context())
	require.NoError(t, err)
	f.Evict()
	seq, err = f.SwapIn(t.Context(), swapped)
	require.NoError(t, err)
	f.expect(seq, tags...)
	f.expectState(f.Match("", tags), tags...)

	_, err = newFixture(t, small(8)).RestoreFile(t.Context(), path)
	require.ErrorIs(t, err, paged.ErrMismatch)
	assert.ErrorContains(t, err, "2 recurrent layers")
}
