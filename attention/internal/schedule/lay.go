package schedule

import (
	"fmt"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

// A Schedule is the launches of one step. Its zero value is ready for Lay, and it
// allocates nothing once warm.
type Schedule struct {
	Rules
	Launches []Launch
	// Items is how many items the launches read, and PartialRows how many partial
	// results they keep at once.
	Items, PartialRows int

	atoms []atom
	waves []wave

	// Working memory.
	tasks    []task
	waiting  [geometry.Kernels][]weighted
	reducing [geometry.Kernels][]abi.Item
}

// A Launch is one dispatch, over a run of items. Items that a step has no use for are empty.
type Launch struct {
	Kernel           geometry.Kernel
	Reduction        Reduction // if set, the launch merges the splits of that kernel's atoms
	Pass             int       // the piece of the pool that it binds
	FirstItem, Items int
	FirstRow, Rows   int // the queries that it binds
	// Results are the rows among those that it may write results to. Other launches may run beside it.
	FirstResult, Results int
	Grid                 engine.Grid
}

// A Reduction is one of the two shapes of the reduce kernel.
type Reduction uint8

// The reductions.
const (
	NoReduction Reduction = iota
	Narrow
	Wide
)

// A wave is a run of atoms that ends with its reductions, so that the next can
// reuse the scratch memory.
type wave struct {
	atoms    []atom
	launches []Launch
	room     [geometry.Kernels]demand
	mayShare bool
}

// A demand is what the atoms of one kernel ask of a wave.
type demand struct {
	items, partialRows int
	work               int64
	mostWork           int64 // that stretched splits may come to, or 0 if they cannot stretch
	// Of the atoms that have several parts: how many, and the most tokens and parts of one.
	reduced, tokens, parts int
}

// demands are those of both kernels.
type demands = [geometry.Kernels]demand

func (d *demand) within(room *demand) bool {
	if room.mostWork > 0 && d.work > room.mostWork {
		return false
	}
	return d.items <= room.items && d.partialRows <= room.partialRows && d.reduced <= room.reduced && d.tokens <= room.tokens
}

// add adds a task that has been split to d.
func (s *Schedule) add(d *demands, t *task) {
	count, tokens := t.atoms()
	own, prefill := &d[t.kernel], &d[geometry.Prefill]
	own.items += count * t.splits
	own.work += int64(count) * s.work(t.kernel, tokens, t.keys, t.splits)
	prefill.items += t.sharedSplits
	prefill.work += s.work(geometry.Prefill, t.tokens, t.shared, t.sharedSplits)
	if parts := s.parts(t); parts > 1 {
		own.partialRows += t.tokens * s.Geometry.Heads.Query * parts
		own.reduced += count
		own.tokens, own.parts = max(own.tokens, tokens), max(own.parts, parts)
	}
}

// work estimates the engine's Work for that many keys in all, in that many items.
// Starting and ending an item costs about as much as SplitGrain keys.
func (s *Schedule) work(k geometry.Kernel, tokens, keys, items int) int64 {
	return s.workPerKey(k, tokens) * int64(keys+items*SplitGrain)
}

// Lay makes the launches for the sequences, with room for them to grow to the rules' Capacity.
func (s *Schedule) Lay(rules Rules, sequences []Sequence) error {
	s.Rules, s.waves, s.Launches, s.Items, s.PartialRows = rules, s.waves[:0], s.Launches[:0], 0, 0
	s.cutAtoms(sequences)
	s.tasks = s.appendTasks(s.tasks[:0], sequences, s.atoms, s.Capacity, s.MayShare && s.Capacity == 0)
	if err := s.split(s.tasks, sequences, s.splitSizes(s.tasks), 1); err != nil {
		return err
	}
	for tasks, atoms := s.tasks, s.atoms; len(tasks) > 0; {
		w, taken := s.nextWave(tasks, atoms, sequences)
		if err := s.launchWave(&w, sequences); err != nil {
			return err
		}
		s.waves = append(s.waves, w)
		tasks, atoms = tasks[taken:], atoms[len(w.atoms):]
	}
	return nil
}

// nextWave takes as many tasks as fit the scratch memory, a binding and a grid.
func (s *Schedule) nextWave(tasks []task, atoms []atom, sequences []Sequence) (w wave, taken int) {
	var asked demands
	var growing growth
	firstRow, atomCount := rowOf(&atoms[0], sequences), 0
	for ; taken < len(tasks); taken++ {
		t := &tasks[taken]
		if s.isElastic() && t.kernel == geometry.Decode {
			growing.add(s, t, &sequences[t.sequence])
		} else {
			s.add(&asked, t)
		}
		room := asked
		if growing.atoms > 0 {
			room[geometry.Decode] = s.roomFor(growing)
		}
		count, _ := t.atoms()
		fits := room[geometry.Decode].partialRows+room[geometry.Prefill].partialRows <= s.scratchRows() &&
			rowOf(&t.atom, sequences)+t.tokens-firstRow <= s.Limits.BindingRows && atomCount+count <= s.Limits.Groups[2]
		if taken > 0 && !fits {
			break
		}
		w.room, atomCount = room, atomCount+count
	}
	w.atoms, w.mayShare = atoms[:atomCount], s.MayShare && s.Capacity == 0
	if s.MayShare && s.isElastic() {
		s.makeRoomForCohorts(&w, sequences)
	}
	return w, taken
}

func rowOf(a *atom, sequences []Sequence) int { return sequences[a.sequence].Row + a.query }

// launchWave appends the launches that give a wave its room.
func (s *Schedule) launchWave(w *wave, sequences []Sequence) error {
	last, first := &w.atoms[len(w.atoms)-1], len(s.Launches)
	rows := Launch{FirstRow: rowOf(&w.atoms[0], sequences)}
	rows.Rows = rowOf(last, sequences) + last.tokens - rows.FirstRow
	for k := range geometry.Kernels {
		if s.Items+w.room[k].items*s.Pool.Passes > s.mostItems() {
			return fmt.Errorf("%w: the step's splits take more than the %d bytes that the device binds: feed fewer tokens a step",
				engine.ErrLimit, s.Limits.BindingBytes)
		}
		s.launchKernel(rows.of(k, w.atoms, sequences), &w.room[k])
	}
	for k := range geometry.Kernels {
		s.launchReduction(rows.of(k, w.atoms, sequences), &w.room[k])
	}
	w.launches = s.Launches[first:]
	s.PartialRows = max(s.PartialRows, w.room[geometry.Decode].partialRows+w.room[geometry.Prefill].partialRows)
	return nil
}

// of returns l for one kernel's share of a wave's atoms.
func (l Launch) of(k geometry.Kernel, atoms []atom, sequences []Sequence) Launch {
	l.Kernel, l.FirstResult = k, l.FirstRow
	for i := range atoms {
		if a := &atoms[i]; a.kernel == k {
			if l.Results == 0 {
				l.FirstResult = rowOf(a, sequences)
			}
			l.Results = rowOf(a, sequences) + a.tokens - l.FirstResult
		}
	}
	return l
}

func (s *Schedule) mostItems() int { return int(s.Limits.BindingBytes) / (4 * abi.Words[abi.Item]()) }

// launchKernel shares the items out over as many launches as the limits on work
// and on workgroups need, once for each pass.
func (s *Schedule) launchKernel(l Launch, room *demand) {
	byWork := int(min(kernel.CeilDiv(room.work, max(s.Limits.Work/2, 1)), int64(room.items)))
	launches := max(byWork, kernel.CeilDiv(room.items, s.Limits.Groups[1]))
	for l.Pass = range s.Pool.Passes {
		for n := range launches {
			l.Items = kernel.CeilDiv(room.items-n, launches)
			l.Grid = engine.Grid{X: s.tiling(l.Kernel).Tiles * s.Geometry.Heads.KV, Y: l.Items, Work: max(room.work, room.mostWork) / int64(launches)}
			s.appendLaunch(l)
		}
	}
}

func (s *Schedule) launchReduction(l Launch, room *demand) {
	if room.reduced == 0 {
		return
	}
	g := s.Geometry
	l.Reduction, l.Items = Narrow, room.reduced
	// In deterministic mode a row's kernel cannot depend on its batch.
	if g.WideReduce.Width > 0 && room.parts > g.Reduce.MostSplits() && !s.Deterministic {
		l.Reduction = Wide
	}
	bytes := 4 * int64(room.partialRows) * int64(s.PartialFloats())
	l.Grid = engine.Grid{X: g.Heads.Query, Y: room.tokens, Z: l.Items, Work: bytes * kernel.WorkPerByte}
	s.appendLaunch(l)
}

func (s *Schedule) appendLaunch(l Launch) {
	l.FirstItem = s.Items
	s.Launches, s.Items = append(s.Launches, l), s.Items+l.Items
}
