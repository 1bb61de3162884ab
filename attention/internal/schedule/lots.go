package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

// lotKeys keeps the sum of a lot's keys within 32 bits.
const lotKeys = 1 << 30

// Lots are what glsl/attention/deal.comp needs to do Deal's work, for sequences
// whose lengths only the device knows.
type Lots struct {
	List []Lot
	// Atoms has an item with no keys for each atom. Its Position counts from its
	// sequence's end, and its Splits is zero unless the rules fix them.
	Atoms []abi.Item
}

// A Lot is a wave of one kernel's atoms, whose splits are of one size.
type Lot struct {
	FirstAtom, Atoms int
	// Its launches are in the schedule from FirstLaunch on, each once for every pass, and
	// then its reduction. The items go round as many as give each LaunchKeys, and the rest stay empty.
	FirstLaunch, Launches, LaunchKeys int

	PartRows   int // partial rows for each part of an atom
	MostSplits int // of one atom

	// A split has 1/Filling of the lot's keys, kept between LeastSplit and SafeSplit,
	// but no less than 1/Shares of them: the lot has no room for more.
	Filling, LeastSplit, SafeSplit, Shares int
}

// A tally sums up the tasks of a lot, at the most keys that they can have.
type tally struct {
	kernel            geometry.Kernel
	atoms, keys       int
	tokens, mostAtoms int // the most of one atom, and of one sequence
	// The splits that the rules fix, or else those of the least size: in all, and the most of one atom.
	splits, mostSplits int
}

// LayLots is Lay for sequences that may have any length up to the rules' Capacity,
// and whose items the device deals.
func (s *Schedule) LayLots(lots *Lots, rules Rules, sequences []Sequence) error {
	s.Rules, s.waves, s.Launches, s.Items, s.PartialRows = rules, s.waves[:0], s.Launches[:0], 0, 0
	lots.List, lots.Atoms = lots.List[:0], lots.Atoms[:0]
	s.cutAtoms(sequences)
	s.tasks = s.appendTasks(s.tasks[:0], sequences, s.atoms, s.Capacity, false)
	if err := s.split(s.tasks, sequences, s.splitSizes(s.tasks), 1); err != nil {
		return err
	}
	slices.SortStableFunc(s.tasks, func(a, b task) int { return cmp.Compare(a.kernel, b.kernel) })
	for tasks := s.tasks; len(tasks) > 0; {
		t := s.nextLot(tasks, sequences)
		lot, err := s.launchLot(&t, tasks[:t.atoms], sequences)
		if err != nil {
			return err
		}
		lot.FirstAtom = len(lots.Atoms)
		lots.List, lots.Atoms = append(lots.List, lot), s.appendAtoms(lots.Atoms, tasks[:t.atoms], sequences)
		tasks = tasks[t.atoms:]
	}
	return nil
}

// nextLot takes as many tasks as fit the scratch memory, a grid, a binding and deal.comp.
func (s *Schedule) nextLot(tasks []task, sequences []Sequence) tally {
	t, firstRow := tally{kernel: tasks[0].kernel}, rowOf(&tasks[0].atom, sequences)
	for i := range tasks[:min(len(tasks), abi.LotAtoms)] {
		next := &tasks[i]
		more := s.tallied(t, next, &sequences[next.sequence])
		fits := next.kernel == t.kernel && more.keys <= lotKeys && s.hasRoom(&more, s.leastShares(&more)) &&
			rowOf(&next.atom, sequences)+next.tokens-firstRow <= s.Limits.BindingRows
		if i > 0 && !fits {
			break
		}
		t = more
	}
	return t
}

func (s *Schedule) tallied(t tally, next *task, q *Sequence) tally {
	t.atoms, t.keys = t.atoms+1, t.keys+next.keys
	t.tokens, t.mostAtoms = max(t.tokens, next.tokens), max(t.mostAtoms, kernel.CeilDiv(q.Queries, s.Geometry.AtomSize(q.Queries)))
	splits := next.splits
	if !s.countsAreFixed() {
		splits = min(max(kernel.CeilDiv(next.keys, s.leastSplit(t.kernel)), 1), MaxSplits)
	}
	t.splits, t.mostSplits = t.splits+splits, max(t.mostSplits, splits)
	return t
}

// leastSplit returns the fewest keys that are worth a split, or that are safe for the largest atom.
func (s *Schedule) leastSplit(k geometry.Kernel) int {
	tokens := 1
	if k == geometry.Prefill {
		tokens = s.Geometry.AtomTokens
	}
	return min(s.Geometry.Fill.LeastSplit, s.safeSplit(k, tokens))
}

// filling returns how many of a lot's items fill the device.
func (s *Schedule) filling(t *tally) int {
	fill := &s.Geometry.Fill
	items := fill.Groups[t.kernel] / s.workgroups(t.kernel, t.tokens)
	if t.kernel == geometry.Prefill && fill.CPUThreads == 0 && t.atoms >= items { // as in splitSizes
		items /= 2
	}
	return max(items, 1)
}

// launchKeys returns the most keys that keep a launch under watchdogs.
func (s *Schedule) launchKeys(t *tally) int {
	return int(min(max(s.Limits.Work/2/s.workPerKey(t.kernel, t.tokens), SplitGrain), lotKeys))
}

// leastShares returns the shares that fill the device, and that keep the longest
// possible splits under watchdogs and within longestSplit.
func (s *Schedule) leastShares(t *tally) int {
	return max(kernel.CeilDiv(t.keys, min(s.launchKeys(t), longestSplit)), s.filling(t))
}

func (s *Schedule) hasRoom(t *tally, shares int) bool {
	room := s.roomOf(t, shares)
	return room.partialRows <= s.scratchRows() && room.items <= s.Limits.Groups[1]
}

// roomOf returns the most that a lot can ask for, if no split is shorter than 1/shares of
// its keys. Each atom's last one may be, so at most half of a split atom's items are.
func (s *Schedule) roomOf(t *tally, shares int) demand {
	items, partialItems, splits := t.splits, t.splits, t.mostSplits
	if !s.countsAreFixed() {
		items, splits = min(items, t.atoms+shares-1), min(splits, shares)
		partialItems = min(items, 2*shares)
	}
	if s.Pool.Passes > 1 {
		partialItems = items * s.Pool.Passes
	}
	room := demand{items: items, work: s.work(t.kernel, t.tokens, t.keys, items), parts: splits * s.Pool.Passes}
	if room.parts > 1 {
		room.partialRows, room.reduced, room.tokens = partialItems*t.tokens*s.Geometry.Heads.Query, t.atoms, t.tokens
	}
	return room
}

// launchLot appends a lot's launches. They have room for safe splits of as many keys as
// the pool holds, where the scratch memory allows. Only forks can have more: their
// splits and launches then stretch, and the work that is declared allows for that.
func (s *Schedule) launchLot(t *tally, tasks []task, sequences []Sequence) (Lot, error) {
	safe := s.safeSplit(t.kernel, t.tokens)
	unshared := min(t.keys, t.mostAtoms*s.Pool.Blocks*s.Pool.BlockSize)
	wanted := max(s.leastShares(t), kernel.CeilDiv(unshared, safe))
	shares := max(sort.Search(wanted, func(i int) bool { return !s.hasRoom(t, i+1) }), 1)
	room := s.roomOf(t, shares)
	lot := Lot{
		Atoms: t.atoms, PartRows: t.tokens * s.Geometry.Heads.Query, MostSplits: room.parts / s.Pool.Passes,
		FirstLaunch: len(s.Launches), LaunchKeys: s.launchKeys(t),
		Filling: s.filling(t), LeastSplit: s.leastSplit(t.kernel), SafeSplit: safe, Shares: shares,
	}
	lot.Launches = min(kernel.CeilDiv(max(unshared, t.keys/mostStretch)+room.items*SplitGrain, lot.LaunchKeys), room.items)

	last := &tasks[len(tasks)-1]
	l := Launch{Kernel: t.kernel, FirstRow: rowOf(&tasks[0].atom, sequences)}
	l.Rows = rowOf(&last.atom, sequences) + last.tokens - l.FirstRow
	l.FirstResult, l.Results = l.FirstRow, l.Rows
	s.launchShrinking(l, &room, lot.Launches)
	s.launchReduction(l, &room)
	s.PartialRows = max(s.PartialRows, room.partialRows)
	if s.Items > s.mostItems() {
		return lot, fmt.Errorf("%w: the step's splits take more than the %d bytes that the device binds: give the plan a lower Capacity",
			engine.ErrLimit, s.Limits.BindingBytes)
	}
	return lot, nil
}

// launchShrinking appends launches of which any first few can hold all the items between
// them. Short sequences thus fill the device in one launch, however long they might have been.
func (s *Schedule) launchShrinking(l Launch, room *demand, launches int) {
	for n := range launches {
		l.Items = kernel.CeilDiv(room.items, n+1)
		l.Grid = engine.Grid{X: s.tiling(l.Kernel).Tiles * s.Geometry.Heads.KV, Y: l.Items, Work: room.work / int64(launches)}
		for l.Pass = range s.Pool.Passes {
			s.appendLaunch(l)
		}
	}
}

// appendAtoms lists the tasks last first: a GPU starts items in order, and later queries see more keys.
func (s *Schedule) appendAtoms(atoms []abi.Item, tasks []task, sequences []Sequence) []abi.Item {
	for _, t := range slices.Backward(tasks) {
		q := &sequences[t.sequence]
		item := abi.Item{
			Row: uint32(q.Row + t.query), Tokens: uint32(t.tokens), Position: int32(t.query - q.Queries),
			Sequence: uint32(t.sequence), Query: uint32(t.query), TreeStart: abi.NoTree,
		}
		if s.countsAreFixed() {
			item.Splits = uint32(t.splits)
		}
		atoms = append(atoms, item)
	}
	return atoms
}
