package blocks

import (
	"fmt"
	"slices"
)

// Request asks for room for more tokens at the end of a sequence.
type Request struct {
	Seq    *Sequence
	Tokens int
	IDs    []int32 // nil, or one for each token; without them no later block is offered
}

// Copy is a copy-on-write: the first Tokens tokens of block From go to block
// To. All copies of a step must run before its writes.
type Copy struct {
	Entry    int
	From, To int32
	Tokens   int
}

// Step appends to many sequences at once, and is then committed or aborted.
// The zero value is ready, and a finished Step can begin again.
type Step struct {
	m       *Manager
	open    bool
	entries []entry
	ids     []int32
	copies  [][]Copy // per group
	spare   []int    // within Begin: per group, the blocks available beyond those needed
}

type entry struct {
	seq         *Sequence
	seen, added int
	kept        int // what Commit keeps of added, or -1 before Keep
	ids         int // where its ids start in Step.ids, or -1
	sound       int // the position from which Commit forgets the ids
	states      StateSlots
}

// Begin reserves the blocks of every request, in order. On error nothing
// changes and nothing is evicted.
func (s *Step) Begin(m *Manager, requests []Request) error {
	if s.open {
		return fmt.Errorf("%w: commit or abort this batch before appending again", ErrBusy)
	}
	err := s.enrol(m, requests)
	if err == nil {
		err = s.count(m, requests)
	}
	spareStates := 0
	if err == nil {
		spareStates, err = m.countStates(requests)
	}
	if err != nil {
		for _, r := range requests {
			if r.Seq != nil && r.Seq.step == s {
				r.Seq.step = nil
			}
		}
		return err
	}

	s.m, s.open = m, true
	clear(s.entries)
	s.entries, s.ids = s.entries[:0], s.ids[:0]
	for _, r := range requests {
		e := entry{seq: r.Seq, seen: r.Seq.length, added: r.Tokens, kept: -1, ids: -1, sound: MaxTokens}
		if r.IDs != nil && len(r.Seq.ids) == e.seen {
			e.ids = len(s.ids)
			s.ids = append(s.ids, r.IDs...)
		}
		s.entries = append(s.entries, e)
	}
	s.copies = slices.Grow(s.copies[:0], len(m.pools))[:len(m.pools)]
	for g := range m.pools {
		s.allocate(g, requests)
	}
	s.allocateStates(spareStates)
	return nil
}

// enrol checks the requests and marks their sequences as being in this step.
func (s *Step) enrol(m *Manager, requests []Request) error {
	for i, r := range requests {
		if r.Seq != nil && r.Seq.step == s {
			return fmt.Errorf("%w: entry %d repeats a sequence of the batch", ErrInvalid, i)
		}
		if err := r.Seq.Idle(); err != nil {
			return fmt.Errorf("%w (entry %d)", err, i)
		}
		switch {
		case r.Seq.m != m:
			return fmt.Errorf("%w: the sequence of entry %d belongs to another cache", ErrInvalid, i)
		case r.Tokens < 0:
			return fmt.Errorf("%w: entry %d appends %d tokens, want 0 or more", ErrInvalid, i, r.Tokens)
		case r.Tokens > MaxTokens-r.Seq.length:
			return fmt.Errorf("%w: entry %d appends %d tokens to %d, and a sequence holds at most %d",
				ErrLimit, i, r.Tokens, r.Seq.length, MaxTokens)
		case r.IDs != nil && len(r.IDs) != r.Tokens:
			return fmt.Errorf("%w: entry %d has %d ids for %d tokens", ErrInvalid, i, len(r.IDs), r.Tokens)
		}
		r.Seq.step = s
	}
	return nil
}

// contested returns the part-filled last block that r writes to, if anyone
// else can see it. Otherwise it returns nil.
func (m *Manager) contested(group int, r Request) *block {
	if r.Tokens == 0 || r.Seq.length%m.blockSize == 0 {
		return nil
	}
	blocks := r.Seq.tables[group].blocks
	if b := &m.pools[group].blocks[blocks[len(blocks)-1]]; b.refs > 1 || b.offered {
		return b
	}
	return nil
}

// elect counts the writers of each contested block and names its heir. That need not be
// the longest of them: a drop moves blocks to earlier places in one owner's table.
func (m *Manager) elect(group int, requests []Request) {
	for _, r := range requests {
		if b := m.contested(group, r); b != nil {
			b.writers = 0
		}
	}
	for i, r := range requests {
		if b := m.contested(group, r); b != nil {
			if b.writers == 0 || r.Seq.length%m.blockSize >= requests[b.heir].Seq.length%m.blockSize {
				b.heir = int32(i)
			}
			b.writers++
		}
	}
}

// inherits reports whether an entry may write to a contested block in place:
// every other owner copies away in this step, and none of their tokens is
// overwritten, so Abort can send them back.
func (b *block) inherits(entry int) bool { return b.writers == b.refs && int(b.heir) == entry }

// count checks that every group has the blocks that the requests need.
func (s *Step) count(m *Manager, requests []Request) error {
	s.spare = s.spare[:0]
	for g := range m.pools {
		m.elect(g, requests)
		need := 0
		for i, r := range requests {
			need += m.span(r.Seq.length+r.Tokens) - m.span(r.Seq.length)
			if b := m.contested(g, r); b != nil && !b.inherits(i) {
				need++
			}
		}
		if need > m.pools[g].available() {
			return m.outOfBlocks(g, need)
		}
		s.spare = append(s.spare, m.pools[g].available()-need)
	}
	return nil
}

// allocate takes the blocks that count found. An offered block is copied even
// by its heir, so that it can still be hit; only when the pool has no block to
// spare is the offer withdrawn instead.
func (s *Step) allocate(group int, requests []Request) {
	m, p := s.m, &s.m.pools[group]
	s.copies[group] = s.copies[group][:0]
	for i, r := range requests {
		t := &r.Seq.tables[group]
		if b := m.contested(group, r); b != nil {
			last := &t.blocks[len(t.blocks)-1]
			inPlace := b.inherits(i)
			switch {
			case inPlace && b.offered && s.spare[group] > 0:
				s.spare[group]--
				inPlace = false
			case inPlace && b.offered:
				p.withdraw(*last)
			}
			if !inPlace {
				c := Copy{Entry: i, From: *last, To: p.take(), Tokens: r.Seq.length % m.blockSize}
				s.copies[group] = append(s.copies[group], c)
				*last = c.To
			}
		}
		for range m.span(r.Seq.length+r.Tokens) - t.first - len(t.blocks) {
			t.blocks = append(t.blocks, p.take())
		}
	}
}

// Open reports whether the step has begun and not finished.
func (s *Step) Open() bool { return s.open }

// Len returns the number of entries of the last Begin that succeeded.
func (s *Step) Len() int { return len(s.entries) }

// Entry returns the sequence of request i, its length before the step and the
// number of tokens that it asked for.
func (s *Step) Entry(i int) (seq *Sequence, seen, added int) {
	e := &s.entries[i]
	return e.seq, e.seen, e.added
}

// Copies returns a group's copies, in the order of their entries.
func (s *Step) Copies(group int) []Copy {
	if !s.open {
		return nil
	}
	return s.copies[group]
}

// canAmend checks that an entry of the open step may still get a path, or ids.
func (s *Step) canAmend(entry int) error {
	if !s.open {
		return errNotOpen()
	}
	if entry < 0 || entry >= len(s.entries) {
		return fmt.Errorf("%w: entry %d of a batch of %d", ErrInvalid, entry, len(s.entries))
	}
	if s.entries[entry].kept >= 0 {
		return fmt.Errorf("%w: entry %d already has its accepted path", ErrInvalid, entry)
	}
	return nil
}

// CanKeep returns the error that Keep would.
func (s *Step) CanKeep(entry int, path []int) error {
	if err := s.canAmend(entry); err != nil {
		return err
	}
	if s.m.states != nil {
		return fmt.Errorf("%w: it sums up all of a step's tokens, so no path of them can be kept", ErrRecurrent)
	}
	e := &s.entries[entry]
	taken := make([]bool, e.added)
	for i, token := range path {
		if token < 0 || token >= e.added {
			return fmt.Errorf("%w: path[%d] is %d, but entry %d has %d new tokens", ErrInvalid, i, token, entry, e.added)
		}
		if taken[token] {
			return fmt.Errorf("%w: path[%d] repeats token %d", ErrInvalid, i, token)
		}
		taken[token] = true
	}
	return nil
}

// Keep makes Commit keep only the entry's new tokens that path lists, in that
// order. The caller moves their data.
func (s *Step) Keep(entry int, path []int) error {
	if err := s.CanKeep(entry, path); err != nil {
		return err
	}
	e := &s.entries[entry]
	e.kept = len(path)
	if e.ids >= 0 {
		drafted := e.ids
		e.ids = len(s.ids)
		for _, token := range path {
			s.ids = append(s.ids, s.ids[drafted+token])
		}
	}
	return nil
}

// Withhold makes Commit forget an entry's ids from a position on, so that no block
// is ever offered for them or after them. The position is in the block of the
// first new token, or later.
func (s *Step) Withhold(entry, position int) {
	e := &s.entries[entry]
	e.sound = min(e.sound, position)
}

// Commit advances the lengths, offers the blocks that became full, and
// releases the sources of copies and the blocks that left a window.
func (s *Step) Commit() error {
	if !s.open {
		return errNotOpen()
	}
	for g, copies := range s.copies {
		for _, c := range copies {
			s.m.pools[g].release(c.From)
		}
	}
	for _, e := range s.entries {
		seq, added := e.seq, e.added
		if e.kept >= 0 {
			added = e.kept
			s.m.cut(&seq.state, e.seen+added)
		}
		seq.length = e.seen + added
		if e.ids >= 0 {
			seq.ids = append(seq.ids, s.ids[e.ids:e.ids+added]...)
		}
		seq.ids = seq.ids[:min(len(seq.ids), e.sound)]
		seq.offerFullBlocks()
		seq.slideWindows()
		e.commitStates()
	}
	s.finish()
	return nil
}

// Abort puts lengths and tables back as they were before Begin. What Begin
// evicted or withdrew stays so, since it may have been overwritten. Abort does
// nothing if the step is not open.
func (s *Step) Abort() {
	if !s.open {
		return
	}
	for _, e := range s.entries {
		s.m.cut(&e.seq.state, e.seen)
		e.abortStates()
	}
	for g, copies := range s.copies {
		for _, c := range copies {
			blocks := s.entries[c.Entry].seq.tables[g].blocks
			blocks[len(blocks)-1] = c.From
			s.m.pools[g].release(c.To)
		}
	}
	s.finish()
}

func (s *Step) finish() {
	s.open = false
	for _, e := range s.entries {
		e.seq.step = nil
		if e.seq.freed {
			e.seq.discard()
		}
	}
}

func errNotOpen() error {
	return fmt.Errorf("%w: the batch is not open: it was already committed or aborted", ErrInvalid)
}
