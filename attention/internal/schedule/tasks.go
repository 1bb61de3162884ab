package schedule

import (
	"github.com/vkattn/vkattn/attention/internal/geometry"
)

// leastSharedKeys is the shortest prefix worth reading once for a cohort.
const leastSharedKeys = 256

// An atom is consecutive queries of one sequence that go to a kernel together.
type atom struct {
	sequence, query, tokens int
	kernel                  geometry.Kernel
}

// A task is an atom, or a cohort of one-token atoms whose sequences share their
// leading blocks. Prefill then serves the whole cohort over the shared keys, and
// decode each member over its own.
type task struct {
	atom
	keys, splits         int // of the atom, or the most that a member has of its own
	shared, sharedSplits int
}

// atoms returns how many atoms the task stands for, and the tokens of each.
func (t *task) atoms() (count, tokens int) {
	if t.shared > 0 {
		return t.tokens, 1
	}
	return 1, t.tokens
}

// parts returns how many partial results each of the task's rows has; 1 means none.
func (s *Schedule) parts(t *task) int { return (t.splits + t.sharedSplits) * s.Pool.Passes }

func (s *Schedule) cutAtoms(sequences []Sequence) {
	s.atoms = s.atoms[:0]
	for i := range sequences {
		queries := sequences[i].Queries
		k, size := s.Geometry.KernelFor(queries), s.Geometry.AtomSize(queries)
		for query := 0; query < queries; query += size {
			s.atoms = append(s.atoms, atom{i, query, min(size, queries-query), k})
		}
	}
}

// appendTasks appends the tasks of a run of atoms, with their keys counted at a capacity.
func (s *Schedule) appendTasks(tasks []task, sequences []Sequence, atoms []atom, capacity int, share bool) []task {
	for len(atoms) > 0 {
		t := task{atom: atoms[0]}
		q := &sequences[t.sequence]
		t.keys = q.mostKeys(s.Reach, t.query, t.tokens, capacity)
		if share && q.Queries == 1 && t.kernel == geometry.Decode {
			most := min(len(atoms), s.Geometry.AtomTokens, len(sequences)-t.sequence)
			s.formCohort(&t, sequences[t.sequence:][:most])
		}
		count, _ := t.atoms()
		tasks, atoms = append(tasks, t), atoms[count:]
	}
	return tasks
}

// formCohort makes t a cohort of the first few candidates, if they have one query
// each, share a long prefix, and are enough for prefill to pay. A candidate
// that would halve the prefix ends the cohort.
func (s *Schedule) formCohort(t *task, candidates []Sequence) {
	blockSize := s.Pool.BlockSize
	prefix := candidates[0].Blocks[:candidates[0].Keys()/blockSize]
	members, longest := 1, candidates[0].Keys()
	for ; members < len(candidates); members++ {
		q := &candidates[members]
		same, most := 0, min(len(prefix), q.Keys()/blockSize)
		for same < most && q.Blocks[same] == prefix[same] {
			same++
		}
		if q.Queries != 1 || same*blockSize < leastSharedKeys || members > 1 && 2*same < len(prefix) {
			break
		}
		prefix, longest = prefix[:same], max(longest, q.Keys())
	}
	if members > 1 && s.Geometry.KernelFor(members) == geometry.Prefill {
		t.tokens, t.shared = members, len(prefix)*blockSize
		t.keys = longest - t.shared
	}
}
