package blocks

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// The model keeps each sequence as a plain list, and plays the device with one
// array per group. A token's value is a hash of all that precedes it, as real
// keys are, so a false prefix hit or a stray write shows as a wrong value.

type listed struct {
	seq       *Sequence
	namespace string
	ids       []int32
	values    []uint64
	busy      bool
	freed     bool
}

func (l *listed) push(id int32) {
	previous := uint64(len(l.namespace))
	if len(l.values) > 0 {
		previous = l.values[len(l.values)-1]
	}
	l.ids, l.values = append(l.ids, id), append(l.values, (previous+uint64(id)+7)*0x9e3779b97f4a7c15)
}

func (l *listed) cut(n int) { l.ids, l.values = l.ids[:n], l.values[:n] }

func (l *listed) clone(seq *Sequence) *listed {
	return &listed{seq: seq, namespace: l.namespace, ids: slices.Clone(l.ids), values: slices.Clone(l.values)}
}

type pending struct {
	step  Step
	lists []*listed
	ids   [][]int32
}

type world struct {
	t         *testing.T
	rng       *rand.Rand
	m         *Manager
	size      int
	groups    []Group
	memory    [][]uint64
	rotates   bool // keys depend on their positions
	hostBytes int64
	lists     []*listed
	steps     [2]pending
	seen      map[string]int // how often each outcome was reached
}

func newWorld(t *testing.T, seed uint64, seen map[string]int) *world {
	w := &world{t: t, rng: rand.New(rand.NewPCG(seed, 1)), seen: seen}
	w.size = 1 + w.rng.IntN(5)
	for _, window := range [][]int{{0}, {0}, {1}, {6}, {0, 4}, {3, 0, 9}}[w.rng.IntN(6)] {
		w.groups = append(w.groups, Group{Blocks: 2 + w.rng.IntN(24), Window: window})
		w.memory = append(w.memory, make([]uint64, w.groups[len(w.groups)-1].Blocks*w.size))
	}
	var err error
	w.m, err = New(w.size, w.groups)
	require.NoError(t, err)
	w.rotates = w.rng.IntN(4) > 0
	if w.rng.IntN(2) == 0 {
		blockBytes := int64(8 * w.size)
		w.hostBytes = blockBytes * (1 + w.rng.Int64N(12))
		w.m.KeepEvicted(w.hostBytes, slices.Repeat([]int64{blockBytes}, len(w.groups)))
	}
	return w
}

// must is require.True without its cost, which a million operations would feel.
func (w *world) must(ok bool, what string) {
	if !ok {
		w.t.Helper()
		w.t.Fatalf("%s (block size %d, groups %v)", what, w.size, w.groups)
	}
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
		w.lists = append(w.lists, &listed{seq: w.m.NewSequence()})
	}
	l, crowded := w.lists[w.rng.IntN(len(w.lists))], len(w.lists) >= 6
	switch op := w.rng.IntN(19); {
	case op < 8:
		if p := &w.steps[op%2]; p.step.Open() {
			w.finish(p)
		} else {
			w.begin(p)
		}
	case op == 16 && w.hostBytes > 0:
		w.offload()
	case op > 16:
		w.drop(l)
	case op < 10:
		w.truncate(l)
	case op == 10:
		w.reorder()
	case op == 11 || crowded:
		w.must((l.seq.Free() == nil) != l.freed, "Free fails only the second time")
		l.freed = true
	case op == 12:
		w.match()
	case op == 13:
		w.swap(l)
	default:
		child, err := l.seq.Fork()
		if w.must((err != nil) == l.busy, "Fork fails only in a step"); err == nil {
			w.lists = append(w.lists, l.clone(child))
		}
	}
	w.lists = slices.DeleteFunc(w.lists, func(l *listed) bool { return l.freed && !l.busy })
}

func (w *world) begin(p *pending) {
	var requests []Request
	p.lists, p.ids = nil, nil
	for _, i := range w.rng.Perm(len(w.lists)) {
		if l := w.lists[i]; !l.busy && w.rng.IntN(4) > 0 {
			ids := w.randomIDs([]int{0, 1, 1, 1, 2, 3, 9}[w.rng.IntN(7)])
			r := Request{Seq: l.seq, Tokens: len(ids)}
			if w.rng.IntN(12) > 0 {
				r.IDs = ids
			}
			requests, p.lists, p.ids = append(requests, r), append(p.lists, l), append(p.ids, ids)
		}
	}
	before := w.m.Stats()
	if err := p.step.Begin(w.m, requests); err != nil {
		w.must(errors.Is(err, ErrOutOfBlocks) && w.m.Stats() == before, "a full pool changes nothing")
		w.seen["full"]++
		return
	}
	if w.m.Stats().Cached < before.Cached {
		w.seen["evicted"]++
	}
	w.transfer()
	for g, memory := range w.memory {
		for _, c := range p.step.Copies(g) {
			copy(memory[int(c.To)*w.size:][:c.Tokens], memory[int(c.From)*w.size:])
			w.seen["copied"]++
		}
	}
	for i, l := range p.lists {
		l.busy = true
		w.write(l, p.ids[i])
	}
}

// write stores ids after the end of l, and leaves the list as it was.
func (w *world) write(l *listed, ids []int32) {
	end := len(l.ids)
	for i, id := range ids {
		l.push(id)
		for g, memory := range w.memory {
			memory[l.seq.Slot(g, end+i)] = w.stored(l, end+i)
		}
	}
	l.cut(end)
}

func (w *world) finish(p *pending) {
	commit := w.rng.IntN(5) > 0
	for i, l := range p.lists {
		if ids := p.ids[i]; w.rng.IntN(8) == 0 {
			path := w.rng.Perm(len(ids))[:w.rng.IntN(len(ids)+1)]
			w.must(p.step.Keep(i, path) == nil, "Keep")
			p.ids[i] = nil
			for _, token := range path {
				p.ids[i] = append(p.ids[i], ids[token])
			}
			w.write(l, p.ids[i])
		}
		if l.busy = false; commit {
			for _, id := range p.ids[i] {
				l.push(id)
			}
		}
	}
	if !commit {
		p.step.Abort()
		return
	}
	w.must(p.step.Commit() == nil, "Commit")
	for _, l := range p.lists {
		for g, group := range w.groups {
			_, blocks := l.seq.Table(g)
			w.must(group.Window == 0 || len(blocks) <= (group.Window+w.size-1)/w.size+1, "a window's memory is flat")
		}
	}
}

func (w *world) truncate(l *listed) {
	n := max(0, len(l.ids)-w.rng.IntN(9))
	var want error
	for g, group := range w.groups {
		if n > 0 && group.Window > 0 && max(0, n+1-group.Window) < l.seq.Floor(g) {
			want = ErrReleased
		}
	}
	if l.busy {
		want = ErrBusy
	}
	if l.freed {
		want = ErrFreed
	}
	w.must(errors.Is(l.seq.Truncate(n), want), "Truncate")
	if want == nil {
		l.cut(n)
	}
	w.seen[fmt.Sprint("truncate: ", want)]++
}

func (w *world) reorder() {
	var rows []*Sequence
	var lists, old []*listed
	for _, l := range w.lists {
		if !l.busy {
			rows, lists, old = append(rows, l.seq), append(lists, l), append(old, l.clone(nil))
		}
	}
	from := make([]int, w.rng.IntN(len(rows)+1))
	for i := range from {
		from[i] = w.rng.IntN(len(rows))
		*lists[i] = *old[from[i]].clone(rows[i])
	}
	w.must(Reorder(rows, from) == nil, "Reorder")
}

func (w *world) match() {
	l, ids := &listed{namespace: []string{"", "a"}[w.rng.IntN(2)]}, w.randomIDs(w.rng.IntN(24))
	l.seq = w.m.Match(l.namespace, ids)
	w.transfer()
	w.must(l.seq.Len()%w.size == 0, "a match is whole blocks")
	for _, id := range ids[:l.seq.Len()] {
		l.push(id)
		w.seen["hit"]++
	}
	w.lists = append(w.lists, l)
}

// swap rebuilds l in fresh blocks from just the tokens that it needs.
func (w *world) swap(l *listed) {
	if l.busy {
		return
	}
	floors, ids := make([]int, len(w.groups)), slices.Clone(l.seq.IDs())
	for g, group := range w.groups {
		if group.Window > 0 {
			floors[g] = max(l.seq.Floor(g), len(l.ids)-group.Window)
		}
	}
	history := l.seq.History()
	w.must(l.seq.Free() == nil, "Free")
	seq, err := w.m.Reserve(l.namespace, len(l.ids), floors)
	w.transfer()
	if err != nil {
		w.must(errors.Is(err, ErrOutOfBlocks), "Reserve")
		l.freed = true
		return
	}
	seq.SetHistory(history)
	l.seq = seq
	for g, memory := range w.memory {
		for position := floors[g]; position < len(l.ids); position++ {
			memory[seq.Slot(g, position)] = w.stored(l, position)
		}
	}
	seq.Publish(ids)
	w.seen["swapped"]++
}

// check compares contents, reference counts and statistics with the lists.
func (w *world) check() {
	w.must(w.m.Stats().Host.Bytes <= w.hostBytes, "the host tier keeps to its budget")
	for g, group := range w.groups {
		refs := make([]int32, group.Blocks)
		for _, l := range w.lists {
			first, blocks := l.seq.Table(g)
			floor, n := l.seq.Floor(g), len(l.ids)
			w.must(l.seq.Len() == n, "length")
			w.must(floor == 0 || group.Window > 0 && floor <= n+1-group.Window, "the next window is held")
			w.must(l.busy || first+len(blocks) == (n+w.size-1)/w.size, "at most one block is part empty")
			w.must(slices.Equal(l.seq.IDs(), l.ids[:len(l.seq.IDs())]), "ids")
			for position := floor; position < n; position++ {
				w.must(w.memory[g][l.seq.Slot(g, position)] == w.stored(l, position), "content")
			}
			for _, id := range blocks {
				refs[id]++
			}
		}
		for i := range w.steps {
			for _, c := range w.steps[i].step.Copies(g) {
				refs[c.From]++
			}
		}
		want := Usage{Total: group.Blocks}
		for id, n := range refs {
			b := w.m.pools[g].blocks[id]
			w.must(b.refs == n, "reference count")
			switch {
			case n > 0:
				want.Used++
				want.Shared += min(int(n)-1, 1)
			case b.offered:
				want.Cached++
			default:
				want.Free++
			}
		}
		w.must(w.m.Usage(g) == want, "statistics")
	}
}

// drain frees everything and requires that every block can be had again.
func (w *world) drain() {
	for i := range w.steps {
		w.steps[i].step.Abort()
	}
	for _, l := range w.lists {
		w.must(l.freed || l.seq.Free() == nil, "Free")
	}
	for g, group := range w.groups {
		taken, want := map[int32]bool{}, map[int32]bool{}
		w.must(w.m.pools[g].available() == group.Blocks, "every block returns")
		for id := range int32(group.Blocks) {
			taken[w.m.pools[g].take()], want[id] = true, true
		}
		w.must(reflect.DeepEqual(taken, want) && len(w.m.pools[g].offers) == 0, "every block returns once")
	}
}

func TestAgainstListModel(t *testing.T) {
	const operationsPerWorld = 1000
	worlds := 1000
	if testing.Short() || raceDetector {
		worlds = 50
	}
	seen := map[string]int{}
	for seed := range worlds {
		w := newWorld(t, uint64(seed), seen)
		for range operationsPerWorld {
			w.operate()
			w.check()
		}
		w.drain()
	}
	for _, outcome := range []string{"full", "evicted", "copied", "hit", "swapped", "dropped", "offset", "reloaded", "truncate: " + ErrReleased.Error()} {
		require.Greater(t, seen[outcome], worlds, "the operations rarely reach %q", outcome)
	}
	require.Positive(t, min(seen["host full"], seen["failed transfer"]))
}
