package schedule

import (
	"cmp"
	"errors"
	"slices"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

// ErrOutgrown means that the sequences no longer fit the launches.
var ErrOutgrown = errors.New("the sequences have outgrown the plan, in length or by forking; make a new one, with a Capacity that they fit")

// A weighted item is one with an estimate of its work.
type weighted struct {
	abi.Item
	work int64
}

// Deal writes the schedule's Items for the sequences' present lengths. They have
// the counts of queries that Lay saw. tables holds each one's abi.Item.Table.
func (s *Schedule) Deal(items []abi.Item, sequences []Sequence, tables []int32) error {
	clear(items)
	s.tasks = s.tasks[:0]
	for i := range s.waves {
		s.tasks = s.tasksOf(s.tasks, &s.waves[i], sequences, s.waves[i].mayShare)
	}
	size := s.splitSizes(s.tasks)
	for i := range s.waves {
		w := &s.waves[i]
		if len(s.waves) > 1 {
			s.tasks = s.tasksOf(s.tasks[:0], w, sequences, w.mayShare)
		}
		fits := s.fit(w, sequences, size)
		if !fits && w.mayShare {
			s.tasks = s.tasksOf(s.tasks[:0], w, sequences, false)
			fits = s.fit(w, sequences, s.splitSizes(s.tasks))
		}
		if !fits {
			return ErrOutgrown
		}
		s.makeItems(sequences, tables)
		s.dealWave(items, w, sequences)
	}
	return nil
}

func (s *Schedule) tasksOf(tasks []task, w *wave, sequences []Sequence, share bool) []task {
	capacity := 0
	if s.countsAreFixed() {
		capacity = s.Capacity
	}
	return s.appendTasks(tasks, sequences, w.atoms, capacity, share)
}

// fit splits the tasks at the given sizes, or at the least larger ones that fit the wave's room.
func (s *Schedule) fit(w *wave, sequences []Sequence, size sizes) bool {
	for stretch := 1; s.split(s.tasks, sequences, size, stretch) == nil; {
		var asked demands
		for i := range s.tasks {
			s.add(&asked, &s.tasks[i])
		}
		tight := geometry.Prefill
		if asked[tight].within(&w.room[tight]) {
			tight = geometry.Decode
		}
		switch {
		case asked[tight].within(&w.room[tight]):
			return true
		case s.Deterministic:
			return false
		case size[tight] < stretch*longSplit:
			size[tight] += size[tight]/8 + 1
		case w.room[tight].mostWork > 0 && stretch < mostStretch:
			stretch *= 2
		default:
			return false
		}
	}
	return false
}

// makeItems turns the tasks into the items that wait for each launch.
func (s *Schedule) makeItems(sequences []Sequence, tables []int32) {
	for k := range geometry.Kernels {
		s.waiting[k], s.reducing[k] = s.waiting[k][:0], s.reducing[k][:0]
	}
	partial := 0
	for i := range s.tasks {
		t := &s.tasks[i]
		parts := s.parts(t)
		count, tokens := t.atoms()
		for member := range count {
			a := atom{t.sequence + member, t.query, tokens, t.kernel}
			whole := wholeItem(&a, sequences, tables)
			if parts > 1 {
				whole.Partial, whole.Splits = int32(partial), uint32(parts)
				partial += tokens * s.Geometry.Heads.Query * parts
				s.reducing[t.kernel] = append(s.reducing[t.kernel], whole)
			}
			if t.shared > 0 && member == 0 {
				// The cohort's queries are neighbouring rows that all see the whole
				// prefix, just as if they were one sequence's, placed after it.
				cohort := whole
				cohort.Tokens, cohort.Position = uint32(count), int32(t.shared)
				s.addSplits(geometry.Prefill, cohort, 0, t.shared, t.sharedSplits)
			}
			whole.Partial += int32(t.sharedSplits * s.Pool.Passes)
			begin, end := sequences[a.sequence].KeyRange(s.Reach, a.query, tokens)
			s.addSplits(t.kernel, whole, max(begin, t.shared), end, t.splits)
		}
	}
}

// wholeItem returns an atom's item, with no keys yet.
func wholeItem(a *atom, sequences []Sequence, tables []int32) abi.Item {
	q := &sequences[a.sequence]
	item := abi.Item{
		Row: uint32(q.Row + a.query), Tokens: uint32(a.tokens), Position: int32(q.FirstPosition() + a.query), Table: tables[a.sequence],
		Partial: -1, Splits: 1, Sequence: uint32(a.sequence), Query: uint32(a.query), TreeStart: abi.NoTree,
	}
	if q.Tree != nil {
		item.TreeStart = int32(q.Seen)
	}
	return item
}

func (s *Schedule) addSplits(k geometry.Kernel, whole abi.Item, begin, end, splits int) {
	for split := range splits {
		part := whole
		from, to := splitRange(begin, end, split, splits)
		part.Begin, part.End = int32(from), int32(to)
		if part.Partial >= 0 {
			part.Partial += int32(split * s.Pool.Passes)
		}
		s.waiting[k] = append(s.waiting[k], weighted{part, s.work(k, int(whole.Tokens), to-from, 1)})
	}
}

// dealWave deals each kernel's items, heaviest first, round its launches, so that
// all carry about the same work.
func (s *Schedule) dealWave(items []abi.Item, w *wave, sequences []Sequence) {
	var launches, dealt [geometry.Kernels]int
	for i := range w.launches {
		if l := &w.launches[i]; l.Reduction == NoReduction && l.Pass == 0 {
			launches[l.Kernel]++
		}
	}
	for k := range geometry.Kernels {
		slices.SortFunc(s.waiting[k], func(a, b weighted) int { return cmp.Compare(b.work, a.work) })
	}
	for i := range w.launches {
		l := &w.launches[i]
		own := items[l.FirstItem:][:l.Items]
		if l.Reduction != NoReduction {
			copy(own, s.reducing[l.Kernel])
			continue
		}
		waiting, stride := s.waiting[l.Kernel], launches[l.Kernel]
		first := dealt[l.Kernel] % stride
		for rank := 0; first+rank*stride < len(waiting); rank++ {
			own[s.placeOf(rank, l.Items)] = s.inPass(waiting[first+rank*stride].Item, l.Pass, sequences)
		}
		dealt[l.Kernel]++
	}
}

// placeOf returns where in a launch of that many items the rank-th heaviest goes.
// A GPU starts them in order. Each thread of a CPU driver takes one contiguous
// run, so there they go back and forth over the runs.
func (s *Schedule) placeOf(rank, items int) int {
	threads := max(s.Geometry.Fill.CPUThreads, 1)
	round, thread := rank/threads, rank%threads
	if round%2 == 1 && (round+1)*threads <= items {
		thread = threads - 1 - thread
	}
	return thread*(items/threads) + min(thread, items%threads) + round
}

// inPass trims an item to its first and last blocks in one piece of the pool.
// The kernel hides any others between them.
func (s *Schedule) inPass(item abi.Item, pass int, sequences []Sequence) abi.Item {
	if s.Pool.Passes == 1 {
		return item
	}
	q, size := &sequences[item.Sequence], s.Pool.BlockSize
	elsewhere := func(key int) bool { return int(q.Blocks[key/size-q.FirstBlock])/s.Pool.PieceBlocks != pass }
	begin, end := int(item.Begin), int(item.End)
	for begin < end && elsewhere(begin) {
		begin = min(kernel.RoundUp(begin+1, size), end)
	}
	for begin < end && elsewhere(end-1) {
		end = (end - 1) / size * size
	}
	item.Begin, item.End, item.Partial = int32(begin), int32(end), item.Partial+int32(pass)
	return item
}
