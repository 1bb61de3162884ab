package attention

import (
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

const (
	// longSplit bounds a kernel's loop and the rounding error of its sums.
	longSplit = 4096
	// longestSplit is for atoms whose partial results would not fit otherwise.
	// At one key a pass it is still within Lavapipe's 65,535 loop passes.
	longestSplit = 32768
	// fixedSplit is decode's in deterministic mode.
	fixedSplit = 512
	// splitGrain makes splits start on whole steps of all of a workgroup's teams.
	splitGrain = 32
	// leastSharedKeys is the shortest prefix worth reading once for a group.
	leastSharedKeys = 256
	// scratchBytes bounds the partial results that exist at once.
	scratchBytes = 64 << 20
)

// A task is an atom, or a group of one-token atoms whose sequences share their
// leading blocks. Its rows are split alike and reduced together.
type task struct {
	sequence, query, tokens int
	kind                    kind
	shared                  int // leading keys that a group reads once, by prefill
	keys                    int // the most keys to allow for, after the shared ones
	splits, sharedSplits    int
}

// partsEach returns the partial results of each of the task's rows; 1 means none.
func (s *schedule) partsEach(t *task) int { return (t.splits + t.sharedSplits) * s.passes }

// findTasks lists the plan's tasks for the batch's present lengths.
func (s *schedule) findTasks() {
	plan, group := s.step.plan, s.tuned.config.group()
	behind, ahead := s.tuned.config.reach()
	s.tasks = s.tasks[:0]
	for i := 0; i < len(plan.atoms); {
		atom := &plan.atoms[i]
		e := plan.Entry(atom.Sequence)
		t := task{
			sequence: atom.Sequence, query: atom.Start - plan.queryStarts[atom.Sequence], tokens: atom.Len,
			kind: s.tuned.kernelFor(e.Queries),
		}
		// Keys are counted as at the plan's capacity, so that the count of
		// splits stays the same while the sequence grows.
		grown := e
		grown.Seen += max(plan.capacity-keyCount(e), 0)
		if _, t.keys = plan.keyRange(t.sequence, grown, t.query, t.tokens); behind < unlimited {
			reach := behind + ahead + t.tokens
			if plan.tree(t.sequence) != nil {
				reach = behind + e.New + max(0, -lowestOffset(plan.tree(t.sequence)))
			}
			t.keys = min(t.keys, reach)
		}
		i++
		if s.mayShare && e.Queries == 1 {
			if members, shared := s.findSharers(t.sequence); s.tuned.geometry.prefersPrefill(members, group) && members > 1 {
				t.kind, t.tokens, t.shared, t.keys, i = decodeKind, members, shared, 0, i+members-1
				for member := range members {
					t.keys = max(t.keys, keyCount(plan.Entry(t.sequence+member))-shared)
				}
			}
		}
		s.tasks = append(s.tasks, t)
	}
}

func lowestOffset(tree []node) int {
	lowest := 0
	for _, n := range tree {
		lowest = min(lowest, n.offset)
	}
	return lowest
}

// findSharers returns how many one-token sequences, from this one on, share a
// long prefix, and its length. A sequence that would halve it ends the group.
func (s *schedule) findSharers(sequence int) (members, shared int) {
	plan, blockSize := s.step.plan, s.placement.blockSize
	_, prefix := s.step.table(s.placement, sequence)
	prefix = prefix[:keyCount(plan.Entry(sequence))/blockSize]
	for members = 1; members < s.tuned.geometry.prefill.tokens && sequence+members < plan.Len(); members++ {
		e := plan.Entry(sequence + members)
		_, blocks := s.step.table(s.placement, sequence+members)
		same, most := 0, min(len(prefix), keyCount(e)/blockSize)
		for same < most && blocks[same] == prefix[same] {
			same++
		}
		if e.Queries != 1 || same*blockSize < leastSharedKeys || members > 1 && 2*same < len(prefix) {
			break
		}
		prefix = prefix[:same]
	}
	return members, len(prefix) * blockSize
}

// workPerKey estimates the engine's Work for an atom and one key.
func (s *schedule) workPerKey(k kind, tokens int) int64 {
	c, tiling := &s.tuned.config, s.tiling(k)
	const loadWork = 2 * kernel.WorkPerByte
	return int64(tiling.groups(tokens, c.group())*c.KVHeads) * int64(c.HeadDim+c.ValueDim) * int64(tiling.rows+loadWork)
}

// partialBytes is the size of one partial result.
func (s *schedule) partialBytes() int64 {
	return 4 * int64(kernel.RoundUp(s.tuned.config.ValueDim, kvstore.Octet))
}

// scratchRows is how many partial results may exist at once.
func (s *schedule) scratchRows() int {
	return int(min(scratchBytes, kernel.BindingBytes(s.tuned.dev)) / s.partialBytes())
}

// chooseSplits cuts the tasks' keys into splits of about equal work, enough of
// them to fill the device.
func (s *schedule) chooseSplits() error {
	c, g := &s.tuned.config, &s.tuned.geometry
	var load [kinds]int // keys, summed over the workgroups
	add := func(k kind, atoms, tokens, keys int) {
		load[k] += atoms * s.tiling(k).groups(tokens, c.group()) * c.KVHeads * keys
	}
	for i := range s.tasks {
		if t := &s.tasks[i]; t.shared > 0 {
			add(prefillKind, 1, t.tokens, t.shared)
			add(decodeKind, t.tokens, 1, t.keys)
		} else {
			add(t.kind, 1, t.tokens, t.keys)
		}
	}
	size := [kinds]int{fixedSplit, longSplit}
	for k, wanted := range [kinds]int{g.decodeGroups, g.prefillGroups} {
		if !c.Deterministic {
			size[k] = min(max(kernel.CeilDiv(load[k], wanted), g.leastSplit), longSplit)
		}
	}

	for i := range s.tasks {
		t := &s.tasks[i]
		most := min(s.scratchRows()/(t.tokens*c.QHeads*s.passes), maxSplits)
		atomTokens := t.tokens
		if t.shared > 0 {
			most, atomTokens = most/2, 1
			t.sharedSplits = s.countSplits(prefillKind, t.tokens, t.shared, kernel.CeilDiv(t.shared, size[prefillKind]), most)
		}
		wanted := kernel.CeilDiv(t.keys, size[t.kind])
		// At a high GQA ratio, a single query may go to prefill.
		if plan := s.step.plan; plan.splits > 0 && (t.kind == decodeKind || plan.entries[t.sequence].Queries == 1) {
			wanted = plan.splits
		}
		t.splits = s.countSplits(t.kind, atomTokens, t.keys, wanted, most)
		if t.splits*longestSplit < t.keys || t.sharedSplits*longestSplit < t.shared || s.passes > 1 && most < 1 {
			return overLimit("the partial results of %d heads over %d keys need more than the %d bytes of scratch memory",
				c.QHeads, t.shared+t.keys, int64(s.scratchRows())*s.partialBytes())
		}
	}
	return nil
}

// countSplits returns how many splits an atom gets: those wanted, but no fewer
// than the device's limits need, and at most most.
func (s *schedule) countSplits(k kind, tokens, keys, wanted, most int) int {
	safe := min(max(s.tuned.dev.WorkLimit()/2/s.workPerKey(k, tokens), splitGrain), longSplit)
	return max(min(max(wanted, kernel.CeilDiv(keys, int(safe))), most), 1)
}

// splitRange returns one of splits nearly equal parts of the keys [begin, end).
func splitRange(begin, end, split, splits int) (from, to int) {
	base := begin / splitGrain * splitGrain
	size := kernel.RoundUp(kernel.CeilDiv(end-base, splits), splitGrain)
	return min(max(base+split*size, begin), end), min(base+(split+1)*size, end)
}
