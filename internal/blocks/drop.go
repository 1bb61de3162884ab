package blocks

import (
	"cmp"
	"fmt"
	"slices"
)

// Rotary keys depend on their positions, but attention sees only the angles between
// them. So after a drop it is enough to turn the keys on one side of the gap: the tail
// back, or the head forward, with every later token rotated that much further on.

// Side says whose keys a drop turns.
type Side uint8

// The sides.
const (
	Neither Side = iota // the keys do not depend on positions
	Tail                // the tokens after the gap
	Smaller             // those, or the ones before the gap if they are fewer
)

// A Turn says by how many positions drops have turned a token's key in all.
type Turn struct {
	Position int
	By       int64
}

// Originals are one layer's records of turned tokens, as they were first stored.
type Originals struct {
	First   int // the index of the first record's Turn; a window has released the earlier ones
	Records []byte
}

// A History is what drops have done to a sequence. Forks share its slices, so
// their contents never change.
type History struct {
	Offset    int64       // the key at position p is rotated for p + Offset
	Turns     []Turn      // by position
	Originals []Originals // per layer
}

// TurnsBefore returns how many turned tokens lie before a position.
func (h History) TurnsBefore(position int) int {
	n, _ := slices.BinarySearchFunc(h.Turns, position, func(t Turn, position int) int { return cmp.Compare(t.Position, position) })
	return n
}

// cut keeps what concerns the first n tokens.
func (h *History) cut(n int) {
	h.Turns = h.Turns[:h.TurnsBefore(n)]
	if len(h.Turns) == 0 {
		h.Turns, h.Originals = nil, nil
	}
	if n == 0 {
		h.Offset = 0
	}
}

// History returns what drops have done to the sequence.
func (s *Sequence) History() History { return s.history }

// SetHistory gives a sequence fresh from Reserve the history that it was saved with.
func (s *Sequence) SetHistory(h History) { s.history = h }

// A Drop takes a range out of a sequence, which is busy until Commit or Abort. The
// caller first reads the originals that it lacks, then does the Moves, and last
// writes the turned keys.
type Drop struct {
	// Next is the sequence's history after the drop. The caller sets its Originals.
	Next History
	// Earlier has, for each of Next.Turns, its index in the present history, or -1.
	Earlier []int
	// TurnFrom and TurnTo bound the new positions whose keys turn in this drop.
	TurnFrom, TurnTo int

	seq      *Sequence
	from, to int
	result   Sequence // holds the blocks of the sequence as it will be
	busy     Step
}

// BeginDrop reserves the blocks for taking out the tokens [from, to). It returns nil
// if no data must move, and the drop is then done. On error nothing changes.
func (s *Sequence) BeginDrop(from, to int, side Side) (*Drop, error) {
	if err := s.Idle(); err != nil {
		return nil, err
	}
	switch {
	case from < 0 || from > to || to > s.length:
		return nil, fmt.Errorf("%w: drop of the tokens [%d, %d), want a range within the sequence's %d", ErrInvalid, from, to, s.length)
	case from == to:
		return nil, nil
	case to == s.length:
		return nil, s.Truncate(from)
	case s.m.states != nil:
		return nil, fmt.Errorf("%w: no range can be dropped from within it; truncate the sequence, and compute the rest again", ErrRecurrent)
	}
	d := &Drop{seq: s, from: from, to: to, result: *s.m.NewSequence()}
	d.result.length = s.length - d.gap()
	if err := d.findFloors(); err != nil {
		return nil, err
	}
	by := d.chooseSide(side)
	for g := range s.tables {
		if need := d.mustCopy(g); need > s.m.pools[g].available() {
			return nil, s.m.outOfBlocks(g, need)
		}
	}
	for g := range s.tables {
		d.allocate(g)
	}
	d.listTurns(by)
	s.step = &d.busy
	return d, nil
}

func (d *Drop) gap() int { return d.to - d.from }

// Source returns the present position of the token that the drop puts at a position.
func (d *Drop) Source(position int) int {
	if position < d.from {
		return position
	}
	return position + d.gap()
}

// target is the reverse of Source. It gives a dropped token the place of the next that stays.
func (d *Drop) target(position int) int { return max(min(position, d.from), position-d.gap()) }

// Floor is [Sequence.Floor] after the drop.
func (d *Drop) Floor(group int) int { return d.result.Floor(group) }

// Slot is [Sequence.Slot] after the drop.
func (d *Drop) Slot(group, position int) int32 { return d.result.Slot(group, position) }

func (d *Drop) findFloors() error {
	m, length := d.seq.m, d.result.length
	for g, t := range d.seq.tables {
		p, floor := &m.pools[g], d.target(t.floor)
		if floor > p.windowStart(length) {
			return fmt.Errorf("%w: after the drop of [%d, %d) a window of %d would reach back to token %d, but it holds only those from %d",
				ErrReleased, d.from, d.to, p.window, d.Source(p.windowStart(length)), t.floor)
		}
		floor = max(floor, m.firstLive(g, length)*m.blockSize)
		d.result.tables[g] = table{floor: floor, first: floor / m.blockSize}
	}
	return nil
}

// firstHeld returns the first position that any group holds after the drop.
func (d *Drop) firstHeld() int {
	return slices.MinFunc(d.result.tables, func(a, b table) int { return cmp.Compare(a.floor, b.floor) }).floor
}

// chooseSide sets the positions that turn, and the offset. It returns how far they turn.
func (d *Drop) chooseSide(side Side) int64 {
	first, length, gap := d.firstHeld(), d.result.length, int64(d.gap())
	seam := max(d.from, first)
	d.Next.Offset = d.seq.history.Offset
	switch {
	case side == Neither:
		return 0
	case side == Smaller && seam-first < length-seam:
		d.TurnFrom, d.TurnTo = first, seam
		d.Next.Offset += gap
		return gap
	}
	d.TurnFrom, d.TurnTo = seam, length
	return -gap
}

func (d *Drop) listTurns(by int64) {
	earlier, next := d.seq.history.Turns, 0
	for position := d.firstHeld(); position < d.result.length; position++ {
		source := d.Source(position)
		for next < len(earlier) && earlier[next].Position < source {
			next++
		}
		turn, index := Turn{Position: position}, -1
		if next < len(earlier) && earlier[next].Position == source {
			turn.By, index = earlier[next].By, next
		}
		if d.TurnFrom <= position && position < d.TurnTo {
			turn.By += by
		} else if index < 0 {
			continue
		}
		d.Next.Turns, d.Earlier = append(d.Next.Turns, turn), append(d.Earlier, index)
	}
}

// A fate is what it takes to make one block of the result.
type fate uint8

const (
	intact      fate = iota // its predecessor already holds its tokens
	overwritten             // nobody else holds its predecessor, which can be written in place
	copied                  // it needs a fresh block
)

// predecessor returns the present block that can become block i of the result.
// Written in place, it loses only tokens that have moved by then, in the order of Moves.
func (d *Drop) predecessor(group, i int) (int32, fate) {
	m, old := d.seq.m, &d.seq.tables[group]
	size := m.blockSize
	begin, end := max(i*size, d.Floor(group)), min((i+1)*size, d.result.length)
	stays := end <= d.from
	if begin >= d.from {
		i, stays = i+d.gap()/size, d.gap()%size == 0
	}
	if i < old.first {
		return 0, copied
	}
	id, turns := old.blocks[i-old.first], max(begin, d.TurnFrom) < min(end, d.TurnTo)
	switch {
	case stays && !turns:
		return id, intact
	case m.pools[group].blocks[id].refs == 1:
		return id, overwritten
	}
	return id, copied
}

// mustCopy returns how many fresh blocks a group cannot do without.
func (d *Drop) mustCopy(group int) (blocks int) {
	for i := d.result.tables[group].first; i < d.seq.m.span(d.result.length); i++ {
		if _, f := d.predecessor(group, i); f == copied {
			blocks++
		}
	}
	return blocks
}

// allocate fills a table of the result. An offered block is copied while there are free
// ones, so that it can still be hit. Then its offer is withdrawn: evicting one prefix
// to keep another would gain nothing.
func (d *Drop) allocate(group int) {
	p, t := &d.seq.m.pools[group], &d.result.tables[group]
	spare := p.usage.Free - d.mustCopy(group)
	for i := t.first; i < d.seq.m.span(d.result.length); i++ {
		id, f := d.predecessor(group, i)
		offered := f == overwritten && p.blocks[id].offered
		switch {
		case f == copied:
			id = p.take()
		case offered && spare > 0:
			id = p.take()
			spare--
		case offered:
			p.withdraw(id)
			p.retain(id)
		default:
			p.retain(id)
		}
		t.blocks = append(t.blocks, id)
	}
}

// Moves returns the slots of the tokens that a group must copy. A move may overwrite the
// source of an earlier one, but never of a later one.
func (d *Drop) Moves(group int) (from, to []int32) {
	for position := d.Floor(group); position < d.result.length; position++ {
		source, target := d.seq.Slot(group, d.Source(position)), d.Slot(group, position)
		if source != target {
			from, to = append(from, source), append(to, target)
		}
	}
	return from, to
}

// Commit ends the drop, once its data is in place. The sequence forgets the ids of the
// tokens that moved or turned, so it offers no block for them or after them.
func (d *Drop) Commit() {
	s := d.seq
	known := d.from
	if d.Next.Offset != 0 {
		known = 0
	}
	s.forgetIDs(known, s.m.blockSize)
	s.length, s.history = d.result.length, d.Next
	s.tables, d.result.tables = d.result.tables, s.tables
	d.finish()
}

// Abort ends a drop that has written nothing, and leaves the sequence as it was.
func (d *Drop) Abort() { d.finish() }

// Fail ends a drop that may have overwritten tokens, and leaves the sequence empty.
func (d *Drop) Fail() {
	d.seq.m.cut(&d.seq.state, 0)
	d.finish()
}

func (d *Drop) finish() {
	s := d.seq
	for g, t := range d.result.tables {
		s.m.pools[g].releaseAll(t.blocks)
	}
	s.step = nil
	if s.freed {
		s.discard()
	}
}
