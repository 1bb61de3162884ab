package paged_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

// list is the model of a sequence. A token's tag depends on every id before it,
// as real keys do, so that a false prefix hit reads back wrong.
type list struct {
	seq *paged.Sequence
	ids []int32
}

func tagsOf(ids []int32) []int32 {
	tags, tag := make([]int32, len(ids)), int32(1)
	for i, id := range ids {
		tag = tag*31 + id + 1
		tags[i] = tag
	}
	return tags
}

type world struct {
	*fixture
	rng   *rand.Rand
	lists []list
	seen  map[string]int
}

func (w *world) randomIDs(n int) []int32 {
	ids := make([]int32, n)
	for i := range ids {
		ids[i] = int32(w.rng.IntN(8) / 7) // mostly 0, so that prefixes repeat
	}
	return ids
}

func (w *world) operate() {
	if len(w.lists) == 0 {
		w.lists = append(w.lists, list{seq: w.NewSequence()})
	}
	i := w.rng.IntN(len(w.lists))
	l := &w.lists[i]
	switch op := w.rng.IntN(14); {
	case op < 5:
		w.step()
	case op == 12:
		w.draft(l)
	case op == 13:
		w.drop(l)
	case op == 5:
		n := max(0, len(l.ids)-w.rng.IntN(7))
		if err := l.seq.Truncate(n); !errors.Is(err, paged.ErrReleased) {
			require.NoError(w.t, err)
			l.ids = l.ids[:n]
		}
	case op == 6:
		w.reorder()
	case op == 7 || len(w.lists) >= 4:
		w.free(l.seq)
		w.lists = slices.Delete(w.lists, i, i+1)
	case op == 8:
		w.lists = append(w.lists, list{w.fork(l.seq), l.ids})
	case op == 9:
		w.swap(i)
	default:
		ids := w.randomIDs(w.rng.IntN(16))
		seq := w.Match("", ids)
		w.lists = append(w.lists, list{seq, ids[:seq.Len()]})
		w.seen["hit"] += seq.Len()
	}
}

func (w *world) step() {
	var extents []paged.Extent
	var tags []int32
	added := make([][]int32, len(w.lists))
	for i, l := range w.lists {
		added[i] = w.randomIDs([]int{0, 1, 1, 2, 5}[w.rng.IntN(5)])
		extents = append(extents, l.seq.IDs(added[i]))
		tags = append(tags, tagsOf(slices.Concat(l.ids, added[i]))[len(l.ids):]...)
	}
	before := w.Stats()
	batch, err := w.Append(extents...)
	if err != nil {
		require.ErrorIs(w.t, err, paged.ErrOutOfBlocks)
		require.Equal(w.t, before, w.Stats())
		w.seen["full"]++
		return
	}
	w.seen["evicted"] += before.Cached - w.Stats().Cached
	rec := w.dev.Record()
	defer func() { require.NoError(w.t, rec.Close()) }()
	use, misused := uses[w.rng.IntN(len(uses))], w.rng.IntN(8) == 0
	if misused {
		use = misuses[w.rng.IntN(len(misuses))]
	}
	use.way(w.fixture, rec, batch, tags)
	if w.rng.IntN(5) == 0 {
		batch.Abort()
		return
	}
	require.NoError(w.t, batch.Commit())
	for i := range w.lists {
		w.lists[i].ids = slices.Concat(w.lists[i].ids, added[i])
	}
	if misused {
		w.seen["misused"]++
		w.dropAfterMisuse()
	}
}

// dropAfterMisuse frees every sequence, since what they hold is undefined, and looks
// each up again: whatever is found must read back right.
func (w *world) dropAfterMisuse() {
	for _, l := range w.lists {
		w.free(l.seq)
	}
	for i, l := range w.lists {
		seq := w.Match("", l.ids)
		w.lists[i] = list{seq, l.ids[:seq.Len()]}
		w.expect(seq, tagsOf(w.lists[i].ids)...)
	}
}

// draft appends a chain with rejected tokens among it, and keeps the chain. The
// Keep may never be submitted.
func (w *world) draft(l *list) {
	chain := w.randomIDs(1 + w.rng.IntN(4))
	chainTags := tagsOf(slices.Concat(l.ids, chain))[len(l.ids):]
	var ids, tags []int32
	var path []int
	for i := range chain {
		if w.rng.IntN(2) == 0 {
			ids, tags = append(ids, 0), append(tags, -1)
		}
		path = append(path, len(ids))
		ids, tags = append(ids, chain[i]), append(tags, chainTags[i])
	}
	batch, err := w.Append(l.seq.IDs(ids))
	if err != nil {
		require.ErrorIs(w.t, err, paged.ErrOutOfBlocks)
		return
	}
	require.NoError(w.t, w.submit(func(rec *engine.Recording) { w.recordWrite(rec, batch, tags) }))
	rec, runs := w.dev.Record(), w.rng.IntN(3)
	batch.Keep(rec, 0, path)
	for range runs {
		w.run(rec)
	}
	require.NoError(w.t, errors.Join(rec.Close(), batch.Commit()))
	l.ids = slices.Concat(l.ids, chain)
	if runs != 1 {
		w.seen["misused Keep"]++
		w.dropAfterMisuse()
	}
}

func (w *world) drop(l *list) {
	from := w.rng.IntN(len(l.ids) + 1)
	to := min(from+w.rng.IntN(5), len(l.ids))
	err := l.seq.Drop(w.t.Context(), from, to, paged.Rotation{})
	if errors.Is(err, paged.ErrReleased) || errors.Is(err, paged.ErrOutOfBlocks) {
		return
	}
	require.NoError(w.t, err)
	tags := tagsOf(l.ids)
	tags = slices.Concat(tags[:from], tags[to:])
	w.expect(l.seq, tags...)
	w.seen["dropped"] += min(to-from, len(l.ids)-to)

	// Whatever it offers under the ids that are left must read back right.
	ids := slices.Concat(l.ids[:from], l.ids[to:])
	w.free(l.seq)
	l.seq = w.Match("", ids)
	l.ids = ids[:l.seq.Len()]
	w.expect(l.seq, tagsOf(l.ids)...)
}

func (w *world) reorder() {
	old, beams, from := slices.Clone(w.lists), make([]*paged.Sequence, len(w.lists)), make([]int, len(w.lists))
	for i := range old {
		beams[i], from[i] = old[i].seq, w.rng.IntN(len(old))
		w.lists[i].ids = old[from[i]].ids
	}
	require.NoError(w.t, w.Reorder(beams, from))
}

func (w *world) swap(i int) {
	swapped, err := w.lists[i].seq.SwapOut(w.t.Context())
	require.NoError(w.t, err)
	if w.lists[i].seq, err = w.SwapIn(w.t.Context(), swapped); err != nil {
		require.ErrorIs(w.t, err, paged.ErrOutOfBlocks)
		w.lists = slices.Delete(w.lists, i, i+1)
		return
	}
	w.seen["swapped"]++
}

func TestDeviceAgainstListModel(t *testing.T) {
	operations := 750
	if testing.Short() {
		operations = 200
	}
	seen := map[string]int{}
	for seed, c := range []struct {
		dtype     engine.DType
		layout    paged.Layout
		windows   []int
		hostBytes int64
	}{
		{engine.E4M3, paged.HND, nil, 2000},
		{engine.E5M2, paged.HDN, []int{5, 0}, 1000},
		{engine.F16, paged.NHD, []int{2, 7}, 0},
		{int8Int4, paged.HND, []int{0, 6}, 1500},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			config := centred(small(9))
			config.Type, config.Layout, config.Windows, config.BlockSize = c.dtype, c.layout, c.windows, 3
			config.HostBytes = c.hostBytes
			w := &world{fixture: newFixture(t, config), rng: rand.New(rand.NewPCG(uint64(seed), 2)), seen: seen}
			for range operations {
				if w.operate(); len(w.lists) > 0 {
					l := w.lists[w.rng.IntN(len(w.lists))]
					w.expect(l.seq, tagsOf(l.ids)...)
				}
			}
			for _, l := range w.lists {
				w.expect(l.seq, tagsOf(l.ids)...)
				w.free(l.seq)
			}
			seen["reloaded"] += int(w.Stats().Reloaded)
			w.Evict()
			require.Equal(t, w.Stats().Total, w.Stats().Free)
		})
	}
	for _, outcome := range []string{"full", "evicted", "hit", "swapped", "dropped", "reloaded", "misused", "misused Keep"} {
		require.Positive(t, seen[outcome], "the operations never reach %q", outcome)
	}
}
