package blocks

import (
	"cmp"
	"fmt"
	"slices"
)

// table maps the positions of one sequence to the blocks of one group.
type table struct {
	floor  int // the first position whose data is held; above 0 only under a window
	first  int // floor / block size
	blocks []int32
}

// state is all that Fork copies and Reorder moves.
type state struct {
	length    int
	tables    []table
	namespace string
	ids       []int32  // of the leading tokens, as far as they were all given
	chain     []digest // one for each whole block of ids
	history   History

	recurrence recurrence
}

// forgetIDs keeps the ids of at most n tokens.
func (s *state) forgetIDs(n, blockSize int) {
	s.ids = s.ids[:min(n, len(s.ids))]
	s.chain = s.chain[:min(n/blockSize, len(s.chain))]
}

// Sequence is a list of tokens and the blocks that hold them.
type Sequence struct {
	state
	m     *Manager
	step  *Step // the open step that it is in
	freed bool
}

// NewSequence returns an empty sequence in the namespace "".
func (m *Manager) NewSequence() *Sequence {
	return &Sequence{m: m, state: state{tables: make([]table, len(m.pools))}}
}

// Len returns the number of committed tokens.
func (s *Sequence) Len() int { return s.length }

// Namespace returns the namespace under which the full blocks are offered.
func (s *Sequence) Namespace() string { return s.namespace }

// IDs returns the ids of the leading tokens, up to the first token that came
// without one. The caller must not change them.
func (s *Sequence) IDs() []int32 { return s.ids }

// Floor returns the first position whose data the group still holds.
func (s *Sequence) Floor(group int) int { return s.tables[group].floor }

// Table returns the blocks of a group, those of an open step included:
// blocks[i] holds the positions from (first+i) * block size. The slice is the
// sequence's own, valid until the sequence changes.
func (s *Sequence) Table(group int) (first int, blocks []int32) {
	t := &s.tables[group]
	return t.first, t.blocks
}

// Slot returns where a position is stored, or -1 if no block holds it.
func (s *Sequence) Slot(group, position int) int32 {
	t, size := &s.tables[group], s.m.blockSize
	i := position/size - t.first
	if position < t.floor || i >= len(t.blocks) {
		return -1
	}
	return t.blocks[i]*int32(size) + int32(position%size)
}

// Idle returns an error if the sequence is freed or in an open step.
func (s *Sequence) Idle() error {
	switch {
	case s == nil || s.m == nil:
		return fmt.Errorf("%w: no sequence", ErrInvalid)
	case s.freed:
		return ErrFreed
	case s.step != nil:
		return fmt.Errorf("%w: commit or abort the sequence's batch first, or wait for its drop", ErrBusy)
	}
	return nil
}

// Fork returns a sequence with the same tokens, which shares every block.
func (s *Sequence) Fork() (*Sequence, error) {
	if err := s.Idle(); err != nil {
		return nil, err
	}
	child := s.m.NewSequence()
	s.m.share(&child.state, &s.state)
	return child, nil
}

// share makes dst, which holds no block, a copy of src. It reuses dst's memory.
func (m *Manager) share(dst, src *state) {
	dst.length, dst.namespace, dst.history = src.length, src.namespace, src.history
	dst.ids = append(dst.ids[:0], src.ids...)
	dst.chain = append(dst.chain[:0], src.chain...)
	m.shareState(dst, src)
	for g, t := range src.tables {
		t.blocks = append(dst.tables[g].blocks[:0], t.blocks...)
		dst.tables[g] = t
		for _, id := range t.blocks {
			m.pools[g].retain(id)
		}
	}
}

// CanTruncate returns the error that Truncate would.
func (s *Sequence) CanTruncate(n int) error {
	if err := s.Idle(); err != nil {
		return err
	}
	if n < 0 || n > s.length {
		return fmt.Errorf("%w: truncate to %d tokens, want 0 to %d", ErrInvalid, n, s.length)
	}
	if n == 0 {
		return nil
	}
	return cmp.Or(s.CanQuery(n), s.canRewind(n))
}

// CanQuery returns ErrReleased if the window of a query at position reaches
// tokens that a group no longer holds.
func (s *Sequence) CanQuery(position int) error {
	for g := range s.tables {
		p, floor := &s.m.pools[g], s.tables[g].floor
		if p.windowStart(position) < floor {
			return fmt.Errorf("%w: position %d needs the keys from %d, but a window of %d holds only those from %d, enough for position %d and later",
				ErrReleased, position, p.windowStart(position), p.window, floor, floor+p.window-1)
		}
	}
	return nil
}

// Truncate keeps the first n tokens. Unless n is 0, it fails if the window of
// the next token would need a released block, or if there is no state for n tokens.
func (s *Sequence) Truncate(n int) error {
	if err := s.CanTruncate(n); err != nil {
		return err
	}
	s.m.cut(&s.state, n)
	return nil
}

// cut sets the length to n and releases the blocks past it.
func (m *Manager) cut(s *state, n int) {
	m.rewind(s, n)
	s.length = n
	s.forgetIDs(n, m.blockSize)
	s.history.cut(n)
	for g := range s.tables {
		t := &s.tables[g]
		if n == 0 {
			t.floor, t.first = 0, 0
		}
		keep := m.span(n) - t.first
		m.pools[g].releaseAll(t.blocks[keep:])
		t.blocks = t.blocks[:keep]
	}
}

// firstLive returns the first block that a sequence of this length keeps. The
// window of its last token stays whole, so that token can be queried again or
// taken back.
func (m *Manager) firstLive(group, length int) int {
	return m.pools[group].windowStart(length-1) / m.blockSize
}

// slideWindows releases the blocks that have left their group's window.
func (s *Sequence) slideWindows() {
	for g := range s.tables {
		p, t := &s.m.pools[g], &s.tables[g]
		if p.window == 0 {
			continue
		}
		if gone := s.m.firstLive(g, s.length) - t.first; gone > 0 {
			p.releaseAll(t.blocks[:gone])
			t.blocks = slices.Delete(t.blocks, 0, gone)
			t.first += gone
			t.floor = t.first * s.m.blockSize
		}
	}
}

// Free gives the blocks back: now, or when the sequence's open step ends.
func (s *Sequence) Free() error {
	if s.freed {
		return ErrFreed
	}
	s.freed = true
	if s.step == nil {
		s.discard()
	}
	return nil
}

func (s *Sequence) discard() {
	s.m.cut(&s.state, 0)
	s.ids, s.chain = nil, nil
	clear(s.tables)
}

// Reserve returns a sequence of length tokens whose group g has fresh blocks
// for the positions from floors[g] on, and a fresh slot for its state. The caller fills them and then calls
// Publish, or Free.
func (m *Manager) Reserve(namespace string, length int, floors []int) (*Sequence, error) {
	if length < 0 || length > MaxTokens {
		return nil, fmt.Errorf("%w: a sequence of %d tokens, want 0 to %d", ErrLimit, length, MaxTokens)
	}
	if len(floors) != len(m.pools) {
		return nil, fmt.Errorf("%w: %d first positions for %d groups", ErrInvalid, len(floors), len(m.pools))
	}
	for g, floor := range floors {
		p := &m.pools[g]
		if floor < 0 || floor > p.windowStart(length) {
			return nil, fmt.Errorf("%w: the tokens start at position %d, but the next token needs those from %d",
				ErrReleased, floor, p.windowStart(length))
		}
		if need := m.span(length) - floor/m.blockSize; need > p.available() {
			return nil, m.outOfBlocks(g, need)
		}
	}
	hasState := m.states != nil && length > 0
	if hasState && m.states.available() == 0 {
		return nil, m.outOfStates(1)
	}
	s := m.NewSequence()
	s.length, s.namespace = length, namespace
	if hasState {
		s.recurrence.slot = m.states.take()
	}
	for g, floor := range floors {
		first := floor / m.blockSize
		s.tables[g] = table{floor: floor, first: first, blocks: make([]int32, m.span(length)-first)}
		for i := range s.tables[g].blocks {
			s.tables[g].blocks[i] = m.pools[g].take()
		}
	}
	return s, nil
}

// Publish gives the leading tokens of a sequence fresh from Reserve their ids,
// and offers its full blocks. Ids past its length are ignored.
func (s *Sequence) Publish(ids []int32) {
	s.ids = append(s.ids[:0], ids[:min(len(ids), s.length)]...)
	s.offerFullBlocks()
	if s.State() != NoState && s.length%s.m.blockSize == 0 {
		s.offerState(s.State(), s.length)
	}
}
