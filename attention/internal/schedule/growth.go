package schedule

import (
	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/internal/kernel"
)

// isElastic reports whether decode's atoms share their room, so that at each run
// a long sequence takes the splits that the short ones leave.
func (s *Schedule) isElastic() bool { return s.Capacity > 0 && !s.countsAreFixed() }

// countsAreFixed reports whether an atom's number of splits follows from the rules
// and the Capacity, whatever its real length.
func (s *Schedule) countsAreFixed() bool {
	return s.Deterministic || s.Splits != [geometry.Kernels]int{}
}

// A growth sums up decode's atoms in a wave whose sequences will grow.
type growth struct {
	atoms        int
	keys         int // that they have at capacity
	present      int // that they have now
	longest      int
	mostQueries  int // of one sequence
	finestSplits int // that they would have at the least size
}

func (g *growth) add(s *Schedule, t *task, q *Sequence) {
	g.atoms++
	g.keys += t.keys
	g.longest = max(g.longest, t.keys)
	g.finestSplits += max(kernel.CeilDiv(t.keys, min(s.Geometry.Fill.LeastSplit, s.safeSplit(geometry.Decode, 1))), 1)
	// A block that a sequence takes is its own, but each of its queries reads it.
	g.present += q.mostKeys(s.Reach, t.query, t.tokens, 0)
	g.mostQueries = max(g.mostQueries, q.Queries)
}

// roomFor returns room for the atoms at the lengths that they can reach: the splits
// that keep each item safe, and those that fill the device.
//
// Sequences that share no blocks cannot all reach the capacity, so the room is
// for the keys that the pool can add, or for one full launch. Forks can have more:
// their splits then stretch, and the work that is declared allows for that.
func (s *Schedule) roomFor(g growth) demand {
	fill, heads := &s.Geometry.Fill, s.Geometry.Heads.Query
	unshared := g.present + g.mostQueries*s.Pool.Blocks*s.Pool.BlockSize
	oneLaunch := int(s.Limits.Work/2/s.workPerKey(geometry.Decode, 1)) * 3 / 4 // the rest starts and ends its items
	keys := min(g.keys, max(unshared, oneLaunch))
	further := max(keys/s.safeSplit(geometry.Decode, 1), fill.Groups[geometry.Decode]/s.workgroups(geometry.Decode, 1))
	if fill.CPUThreads == 0 {
		further = max(further, 2*(g.atoms-1)) // to even out a ragged batch
	}
	room := demand{items: min(g.atoms+further, g.finestSplits)}
	room.work = s.work(geometry.Decode, 1, keys, room.items)
	room.mostWork = s.work(geometry.Decode, 1, min(g.keys, mostStretch*keys), room.items)
	room.parts = min(room.items-g.atoms+1, kernel.CeilDiv(g.longest, SplitGrain)) * s.Pool.Passes
	if room.parts > 1 {
		room.partialRows, room.reduced, room.tokens = room.items*s.Pool.Passes*heads, g.atoms, 1
	}
	if g.atoms == 1 { // a wave's first atom always fits: split stays within the scratch memory
		room.partialRows = min(room.partialRows, s.scratchRows())
	}
	return room
}

// makeRoomForCohorts adds the room that the wave's present cohorts need in prefill.
// Decode keeps all of its own, in case they part.
func (s *Schedule) makeRoomForCohorts(w *wave, sequences []Sequence) {
	planned := len(s.tasks)
	s.tasks = s.appendTasks(s.tasks, sequences, w.atoms, 0, true)
	tasks := s.tasks[planned:]
	s.tasks = s.tasks[:planned]
	if s.split(tasks, sequences, s.splitSizes(tasks), 1) != nil {
		return
	}
	room, members := w.room, 0
	decode, prefill := &room[geometry.Decode], &room[geometry.Prefill]
	for i := range tasks {
		if t := &tasks[i]; t.shared > 0 {
			members += t.tokens
			prefill.items += t.sharedSplits
			prefill.work += s.work(geometry.Prefill, t.tokens, t.shared, t.sharedSplits)
			decode.partialRows += t.tokens * s.Geometry.Heads.Query * s.parts(t)
			decode.parts = max(decode.parts, s.parts(t))
		}
	}
	decode.reduced, decode.tokens = max(decode.reduced, members), 1
	decode.partialRows = min(decode.partialRows, max(s.scratchRows()-prefill.partialRows, w.room[geometry.Decode].partialRows))
	if members > 0 {
		w.room, w.mayShare = room, true
	}
}
