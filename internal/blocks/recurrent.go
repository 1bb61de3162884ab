package blocks

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// A recurrent state sums up all of a sequence's tokens, so it can neither be cut nor be shared
// in parts. It lies in a slot of a pool of its own, and never changes once it is committed: a
// step reads one slot and writes another. That makes a fork a reference, and an abort free.
//
// A snapshot is a state at a block boundary that is offered as a full block is. So it lasts
// until its slot is needed, and sequences know it only by its key.

// NoState is the slot of an empty sequence, and of a snapshot that is not taken.
const NoState = -1

// recurrence is a sequence's part in the pool of states.
type recurrence struct {
	slot int32 // held only while the sequence has tokens
	// unnamed are its snapshots past the known ids, by position. The others have the keys of its chain.
	unnamed []snapshot
	passing digest // the last snapshot that it made while decoding
}

type snapshot struct {
	position int
	key      digest
}

// StateSlots are those of one entry of a step.
type StateSlots struct {
	From, To, Snapshot int32
	SnapshotAfter      int // new tokens, or 0 without a snapshot
}

// KeepStates gives every sequence a state, from a pool of that many slots. Call it before
// anything else. In transfers, the pool is the group after the last.
func (m *Manager) KeepStates(slots int) {
	states := newPool(Group{Blocks: slots}, len(m.pools), &m.host)
	m.states = &states
}

// StateUsage returns the counts of the states. Cached ones are snapshots.
func (m *Manager) StateUsage() Usage {
	if m.states == nil {
		return Usage{}
	}
	return m.states.usage
}

// allPools returns those of the groups, and then that of the states if there is one.
func (m *Manager) allPools() (pools []*pool) {
	for g := range m.pools {
		pools = append(pools, &m.pools[g])
	}
	if m.states != nil {
		pools = append(pools, m.states)
	}
	return pools
}

// State returns the slot of the sequence's committed state, or NoState.
func (s *Sequence) State() int32 { return s.m.slotOf(&s.state) }

func (m *Manager) slotOf(s *state) int32 {
	if m.states == nil || s.length == 0 {
		return NoState
	}
	return s.recurrence.slot
}

func (m *Manager) outOfStates(need int) error {
	return fmt.Errorf("%w: %d slots needed for recurrent states, %d of %d available; a sequence takes two during a step",
		ErrOutOfBlocks, need, m.states.available(), m.states.usage.Total)
}

// shareState is the part of share that concerns the state.
func (m *Manager) shareState(dst, src *state) {
	to, from := &dst.recurrence, &src.recurrence
	to.slot, to.passing = from.slot, from.passing
	to.unnamed = append(to.unnamed[:0], from.unnamed...)
	if slot := m.slotOf(src); slot != NoState {
		m.states.retain(slot)
	}
}

// snapshotAt returns the slot of the sequence's snapshot at a position above 0, if the pool has it.
func (m *Manager) snapshotAt(s *state, position int) (slot int32, found bool) {
	if block := position/m.blockSize - 1; position%m.blockSize == 0 && block < len(s.chain) {
		slot, found = m.states.offers[s.chain[block]]
		return slot, found
	}
	for _, u := range s.recurrence.unnamed {
		if u.position == position {
			slot, found = m.states.offers[u.key]
		}
	}
	return slot, found
}

// LastSnapshot returns the greatest length, up to n, for which the sequence has a state.
func (s *Sequence) LastSnapshot(n int) int {
	if s.m.states == nil || n >= s.length {
		return max(min(n, s.length), 0)
	}
	for position := n - n%s.m.blockSize; position > 0; position -= s.m.blockSize {
		if _, found := s.m.snapshotAt(&s.state, position); found {
			return position
		}
	}
	return 0
}

func (s *Sequence) canRewind(n int) error {
	if last := s.LastSnapshot(n); last != n {
		return fmt.Errorf("%w: there is no snapshot after %d of the sequence's %d tokens; the last before that is after %d", ErrRecurrent, n, s.length, last)
	}
	return nil
}

// rewind is the part of cut that concerns the state. It comes first, and needs canRewind.
func (m *Manager) rewind(s *state, n int) {
	r, old := &s.recurrence, m.slotOf(s)
	if old == NoState || n >= s.length {
		return
	}
	if n > 0 {
		r.slot, _ = m.snapshotAt(s, n)
		m.states.retain(r.slot)
	}
	m.states.release(old)
	r.unnamed = slices.DeleteFunc(r.unnamed, func(u snapshot) bool { return u.position > n })
	r.passing = digest{}
}

// offerState offers a used slot as the snapshot at a block boundary, and returns its key.
func (s *Sequence) offerState(slot int32, position int) digest {
	m, block := s.m, position/s.m.blockSize-1
	if block < len(s.chain) {
		m.states.offer(slot, s.chain[block], s.parent(block), s.ids[position-m.blockSize:position])
		return s.chain[block]
	}
	var key digest
	m.unnamedSnapshots++
	binary.LittleEndian.PutUint64(key[:], m.unnamedSnapshots)
	m.states.offer(slot, key, digest{}, nil)
	evicted := func(u snapshot) bool {
		_, found := m.states.offers[u.key]
		return !found
	}
	s.recurrence.unnamed = append(slices.DeleteFunc(s.recurrence.unnamed, evicted), snapshot{position, key})
	return key
}

// countStates checks that the pool has a slot for every sequence that grows, and returns how many it has beyond those.
func (m *Manager) countStates(requests []Request) (spare int, err error) {
	if m.states == nil {
		return 0, nil
	}
	need := 0
	for _, r := range requests {
		need += min(r.Tokens, 1)
	}
	if need > m.states.available() {
		return 0, m.outOfStates(need)
	}
	return m.states.available() - need, nil
}

// allocateStates takes the slots that countStates found. Spare ones get the snapshots at the
// last block boundary within each entry's new tokens, which is where its prompt can be matched.
func (s *Step) allocateStates(spare int) {
	for i := range s.entries {
		e := &s.entries[i]
		from := e.seq.State()
		e.states = StateSlots{From: from, To: from, Snapshot: NoState}
		if s.m.states == nil || e.added == 0 {
			continue
		}
		e.states.To = s.m.states.take()
		last := e.seen + e.added - 1
		if boundary := last - last%s.m.blockSize; boundary > e.seen && spare > 0 {
			e.states.Snapshot, e.states.SnapshotAfter = s.m.states.take(), boundary-e.seen
			spare--
		}
	}
}

// States returns the slots of entry i.
func (s *Step) States(i int) StateSlots { return s.entries[i].states }

// commitStates follows the commit of an entry's length and ids.
func (e *entry) commitStates() {
	s, p := e.seq, e.seq.m.states
	if e.states.To == e.states.From {
		return
	}
	if e.states.From != NoState {
		p.release(e.states.From)
	}
	if e.states.Snapshot != NoState {
		s.offerState(e.states.Snapshot, e.seen+e.states.SnapshotAfter)
		p.release(e.states.Snapshot)
	}
	s.recurrence.slot = e.states.To
	if s.length%s.m.blockSize != 0 {
		return
	}
	key := s.offerState(e.states.To, s.length)
	if e.added == 1 { // a long reply should replace its own snapshots, and not those of prompts
		p.demote(s.recurrence.passing)
		s.recurrence.passing = key
	}
}

func (e *entry) abortStates() {
	if e.states.To != e.states.From {
		e.seq.m.states.release(e.states.To)
	}
	if e.states.Snapshot != NoState {
		e.seq.m.states.release(e.states.Snapshot)
	}
}

// demote makes the cached block under key, if there is one, the next to be evicted.
func (p *pool) demote(key digest) {
	id, found := p.offers[key]
	if found && p.blocks[id].refs == 0 {
		p.unlink(id)
		p.linkAfter(p.ring(), id)
	}
}
