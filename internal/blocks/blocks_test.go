package blocks

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func manager(t testing.TB, blockSize int, groups ...Group) *Manager {
	t.Helper()
	m, err := New(blockSize, groups)
	require.NoError(t, err)
	return m
}

func commit(t testing.TB, m *Manager, requests ...Request) {
	t.Helper()
	var s Step
	require.NoError(t, s.Begin(m, requests))
	require.NoError(t, s.Commit())
}

func filled(t testing.TB, m *Manager, tokens int) *Sequence {
	t.Helper()
	s := m.NewSequence()
	commit(t, m, Request{Seq: s, Tokens: tokens})
	return s
}

// cache writes ids under namespace and frees their sequence.
func cache(t *testing.T, m *Manager, namespace string, ids ...int32) {
	t.Helper()
	s := m.Match(namespace, nil)
	commit(t, m, Request{Seq: s, Tokens: len(ids), IDs: ids})
	require.NoError(t, s.Free())
}

func hits(t *testing.T, m *Manager, namespace string, ids ...int32) int {
	t.Helper()
	s := m.Match(namespace, ids)
	n := s.Len()
	require.NoError(t, s.Free())
	return n
}

func fork(t testing.TB, s *Sequence) *Sequence {
	t.Helper()
	child, err := s.Fork()
	require.NoError(t, err)
	return child
}

func blocksOf(s *Sequence) []int32 {
	_, blocks := s.Table(0)
	return slices.Clone(blocks)
}

func TestNewRefusesBadSizes(t *testing.T) {
	for _, c := range []struct {
		size   int
		groups []Group
		want   error
	}{
		{0, []Group{{Blocks: 1}}, ErrInvalid},
		{1025, []Group{{Blocks: 1}}, ErrInvalid},
		{4, nil, ErrInvalid},
		{4, []Group{{Blocks: 0}}, ErrInvalid},
		{4, []Group{{Blocks: 1, Window: -1}}, ErrInvalid},
		{1024, []Group{{Blocks: 1 << 21}}, ErrLimit},
	} {
		_, err := New(c.size, c.groups)
		assert.ErrorIs(t, err, c.want, "%+v", c)
	}
}

func TestLowestFreeBlockFirst(t *testing.T) {
	const n = 64*64 + 65 // three levels of bitmap
	m := manager(t, 1, Group{Blocks: n})
	var seqs []*Sequence
	for range n {
		seqs = append(seqs, filled(t, m, 1))
	}
	for _, i := range []int{n - 1, 64, 4096, 0, 63} {
		require.NoError(t, seqs[i].Free())
	}
	assert.Equal(t, []int32{0, 63, 64, 4096, n - 1}, blocksOf(filled(t, m, 5)))
}

func TestBadRequestsChangeNothing(t *testing.T) {
	m := manager(t, 2, Group{Blocks: 4})
	cache(t, m, "", 1, 2)
	good, freed, busy := filled(t, m, 1), m.NewSequence(), m.NewSequence()
	require.NoError(t, freed.Free())
	var other, s Step
	require.NoError(t, other.Begin(m, []Request{{Seq: busy}}))
	before := m.Stats()
	for name, c := range map[string]struct {
		request Request
		want    error
	}{
		"nil":      {Request{}, ErrInvalid},
		"repeated": {Request{Seq: good}, ErrInvalid},
		"foreign":  {Request{Seq: manager(t, 2, Group{Blocks: 1}).NewSequence()}, ErrInvalid},
		"negative": {Request{Seq: m.NewSequence(), Tokens: -1}, ErrInvalid},
		"ids":      {Request{Seq: m.NewSequence(), Tokens: 2, IDs: []int32{1}}, ErrInvalid},
		"too long": {Request{Seq: m.NewSequence(), Tokens: MaxTokens + 1}, ErrLimit},
		"freed":    {Request{Seq: freed}, ErrFreed},
		"busy":     {Request{Seq: busy}, ErrBusy},
		"full":     {Request{Seq: m.NewSequence(), Tokens: 5}, ErrOutOfBlocks},
	} {
		require.ErrorIs(t, s.Begin(m, []Request{{Seq: good, Tokens: 2}, c.request}), c.want, name)
		assert.Equal(t, before, m.Stats(), name)
		assert.NoError(t, good.Idle(), name)
	}
	assert.ErrorIs(t, busy.Idle(), ErrBusy)
	assert.ErrorIs(t, other.Begin(m, nil), ErrBusy)
	assert.ErrorIs(t, s.Commit(), ErrInvalid)
}

func TestOneBlockPerBeamIsEnough(t *testing.T) {
	m := manager(t, 4, Group{Blocks: 3})
	a := filled(t, m, 3)
	b, c := fork(t, a), fork(t, a)
	require.NoError(t, c.Truncate(1))

	var s Step
	require.NoError(t, s.Begin(m, []Request{{Seq: a, Tokens: 1}, {Seq: b, Tokens: 1}, {Seq: c, Tokens: 1}}))
	assert.Equal(t, []Copy{{Entry: 0, From: 0, To: 1, Tokens: 3}, {Entry: 2, From: 0, To: 2, Tokens: 1}}, s.Copies(0))
	s.Abort()
	assert.Equal(t, Usage{Total: 3, Used: 1, Shared: 1, Free: 2}, m.Usage(0))

	filled(t, m, 4)
	assert.ErrorIs(t, s.Begin(m, []Request{{Seq: a, Tokens: 1}, {Seq: b, Tokens: 1}, {Seq: c}}), ErrOutOfBlocks,
		"c only reads, so both writers must copy")
}

func TestEightBeamsShareTheirPrompt(t *testing.T) {
	const prompt, steps, size = 4096, 64, 64
	m := manager(t, size, Group{Blocks: 1000})
	rows, requests := []*Sequence{filled(t, m, prompt)}, []Request(nil)
	for len(rows) < 8 {
		rows = append(rows, fork(t, rows[0]))
	}
	for _, row := range rows {
		requests = append(requests, Request{Seq: row, Tokens: 1})
	}
	for range steps {
		commit(t, m, requests...)
		assert.Less(t, float64(m.Stats().Used), 1.2*prompt/size)
		require.NoError(t, Reorder(rows, []int{1, 0, 0, 3, 7, 2, 2, 5}))
	}
}

func TestReorderRefusesBadRows(t *testing.T) {
	m := manager(t, 2, Group{Blocks: 4})
	a, b := filled(t, m, 1), filled(t, m, 2)
	for _, from := range [][]int{{1, 2}, {-1}, {0, 0, 0}} {
		require.ErrorIs(t, Reorder([]*Sequence{a, b}, from), ErrInvalid)
	}
	for _, row := range []*Sequence{nil, a, manager(t, 2, Group{Blocks: 1}).NewSequence()} {
		require.ErrorIs(t, Reorder([]*Sequence{a, row}, []int{1}), ErrInvalid)
	}
	assert.Equal(t, 1, a.Len())
	assert.NoError(t, a.Idle())
}

func TestPrefixKeysDoNotCollide(t *testing.T) {
	m := manager(t, 2, Group{Blocks: 8})
	cache(t, m, "a", 1, 65, 3, 4, 5)
	cache(t, m, "a", 8, 9)
	assert.Equal(t, 4, hits(t, m, "a", 1, 65, 3, 4, 5, 6))
	assert.Zero(t, hits(t, m, "b", 1, 65))
	assert.Zero(t, hits(t, m, "", 1, 65))
	assert.Zero(t, hits(t, m, "a", 1, 321))
	assert.Equal(t, 2, hits(t, m, "a", 8, 9, 3, 4))
	assert.Equal(t, [2]int64{16, 6}, [2]int64{m.Stats().LookedUp, m.Stats().Hit})

	m.pools[0].blocks[0].content.ids[1] = 66 // as if other ids had the same digest
	assert.Zero(t, hits(t, m, "a", 1, 65))
}

func TestEvictionTakesOldestTailsFirst(t *testing.T) {
	m := manager(t, 1, Group{Blocks: 4})
	cache(t, m, "", 1, 2)
	cache(t, m, "", 3, 4)
	require.Equal(t, 2, hits(t, m, "", 1, 2))
	filled(t, m, 1)
	assert.Equal(t, 1, hits(t, m, "", 3, 4))
	filled(t, m, 1)
	assert.Equal(t, 1, hits(t, m, "", 1, 2))
}

func TestOnlyCommitOffers(t *testing.T) {
	m := manager(t, 2, Group{Blocks: 2})
	var s Step
	require.NoError(t, s.Begin(m, []Request{{Seq: m.NewSequence(), Tokens: 2, IDs: []int32{1, 2}}}))
	assert.Zero(t, hits(t, m, "", 1, 2))
	s.Abort()
	assert.Zero(t, hits(t, m, "", 1, 2))
}

func TestWritingIntoAnOfferedBlock(t *testing.T) {
	for blocks, want := range map[int]int{1: 0, 2: 2} { // copied if there is room, else withdrawn
		m := manager(t, 2, Group{Blocks: blocks})
		cache(t, m, "", 1, 2)
		s := m.Match("", []int32{1, 2})
		require.NoError(t, s.Truncate(1))
		commit(t, m, Request{Seq: s, Tokens: 1, IDs: []int32{7}})
		assert.Equal(t, want, hits(t, m, "", 1, 2))
		assert.Equal(t, 2, hits(t, m, "", 1, 7))
	}
}

func TestMatchNeedsOnlyTheLastWindow(t *testing.T) {
	m := manager(t, 2, Group{Blocks: 8}, Group{Blocks: 2, Window: 2})
	s, ids := m.NewSequence(), []int32{1, 2, 3, 4, 5, 6, 7, 8}
	for chunk := range slices.Chunk(ids, 2) {
		commit(t, m, Request{Seq: s, Tokens: 2, IDs: chunk})
	}
	assert.Equal(t, 8, hits(t, m, "", ids...))
	assert.Equal(t, 6, hits(t, m, "", ids[:7]...))
	assert.Zero(t, hits(t, m, "", ids[:4]...), "the windowed group has evicted these")
	require.ErrorIs(t, s.Truncate(6), ErrReleased)
	assert.NoError(t, s.Truncate(7))
}

func TestKeepRefusesBadPaths(t *testing.T) {
	m := manager(t, 2, Group{Blocks: 2})
	var s Step
	seq := m.NewSequence()
	require.NoError(t, s.Begin(m, []Request{{Seq: seq, Tokens: 3, IDs: []int32{5, 6, 7}}}))
	for _, path := range [][]int{{3}, {-1}, {1, 1}} {
		require.ErrorIs(t, s.Keep(0, path), ErrInvalid)
	}
	require.ErrorIs(t, s.Keep(1, nil), ErrInvalid)
	require.NoError(t, s.Keep(0, []int{2, 0}))
	require.ErrorIs(t, s.Keep(0, []int{0}), ErrInvalid)
	require.NoError(t, s.Commit())
	assert.Equal(t, []int32{7, 5}, seq.IDs())
	assert.Equal(t, 1, m.Stats().Used)
}

func TestLargestDocumentedSizes(t *testing.T) {
	m := manager(t, 1, Group{Blocks: 1<<20 + 100_000})
	requests := []Request{{Seq: m.NewSequence(), Tokens: 1 << 20}}
	for range 100_000 {
		requests = append(requests, Request{Seq: m.NewSequence(), Tokens: 1})
	}
	commit(t, m, requests...)
	assert.Zero(t, m.Stats().Free)
	assert.EqualValues(t, 1<<20+99_999, requests[100_000].Seq.Slot(0, 0))
}

// decoder returns a function that runs one decode step of 256 sequences that
// share a prompt. It takes them back to the prompt after a block's worth.
func decoder(t testing.TB, blocks, context int) func() {
	const size = 16
	m := manager(t, size, Group{Blocks: blocks})
	prompt, requests := m.NewSequence(), make([]Request, 256)
	commit(t, m, Request{Seq: prompt, Tokens: context, IDs: make([]int32, context)})
	for i := range requests {
		requests[i] = Request{Seq: fork(t, prompt), Tokens: 1, IDs: []int32{int32(i)}}
	}
	var s Step
	return func() {
		err := s.Begin(m, requests)
		if err == nil {
			err = s.Commit()
		}
		if requests[0].Seq.Len() == context+size {
			for i := 0; i < len(requests) && err == nil; i++ {
				err = requests[i].Seq.Truncate(context)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestWarmDecodeAllocatesNothing(t *testing.T) {
	step := decoder(t, 1000, 64)
	round := func() {
		for range 16 {
			step()
		}
	}
	round()
	round()
	assert.Zero(t, testing.AllocsPerRun(10, round))
}

func BenchmarkDecodeStep(b *testing.B) {
	for _, c := range [][2]int{{1000, 64}, {1_000_000, 64}, {1_000_000, 131_072}} {
		b.Run(fmt.Sprintf("blocks=%d/context=%d", c[0], c[1]), func(b *testing.B) {
			step := decoder(b, c[0], c[1])
			for range 32 {
				step()
			}
			b.ReportAllocs()
			for b.Loop() {
				step()
			}
		})
	}
}

func BenchmarkBeamStep(b *testing.B) {
	const prompt, size = 4096, 64
	m := manager(b, size, Group{Blocks: 1000})
	root, rows, requests := filled(b, m, prompt), make([]*Sequence, 8), make([]Request, 8)
	for i := range rows {
		rows[i] = fork(b, root)
		requests[i] = Request{Seq: rows[i], Tokens: 1}
	}
	var s Step
	from, peak := []int{1, 0, 0, 3, 7, 2, 2, 5}, 0
	for b.Loop() {
		require.NoError(b, s.Begin(m, requests))
		peak = max(peak, m.Stats().Used)
		require.NoError(b, s.Commit())
		require.NoError(b, Reorder(rows, from))
		if rows[0].Len() == prompt+size {
			for _, row := range rows {
				require.NoError(b, row.Truncate(prompt))
			}
		}
	}
	b.ReportMetric(float64(peak)/(prompt/size), "blocks/prompt-block")
}

// After a drop, the owners of a block may have it at different places, so the longest may have least of it.
func TestTheHeirOverwritesNoOwnersTokens(t *testing.T) {
	m := manager(t, 4, Group{Blocks: 8})
	longer := filled(t, m, 11)
	fuller := fork(t, longer)
	require.NoError(t, longer.Truncate(9))
	d, err := fuller.BeginDrop(0, 4, Neither)
	require.NoError(t, err)
	d.Commit()
	kept := []int32{fuller.Slot(0, 4), fuller.Slot(0, 5), fuller.Slot(0, 6)}
	require.Equal(t, kept[0], longer.Slot(0, 8))

	var s Step
	require.NoError(t, s.Begin(m, []Request{{Seq: longer, Tokens: 1}, {Seq: fuller, Tokens: 1}}))
	assert.NotContains(t, kept, longer.Slot(0, 9), "Abort gives those slots back")
	assert.Len(t, s.Copies(0), 1)
}
