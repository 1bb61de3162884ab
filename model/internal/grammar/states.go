package grammar

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// A stack is what remains to be read: the rest of a term, then the stack below. Stacks never
// change, and equal ones are one object. A nil stack is the end of the text.
//
// A stack without a term is a fork, which goes on as any of several. Readings that enter the same
// value share one stack for it, above a fork, so that they do not double with each level of nesting.
type stack struct {
	frame
	id    uint64
	forks []*stack
	seen  uint64 // the last search that met it
}

type frame struct {
	term  *term
	done  int // its bytes, parts or rounds that were read
	below *stack
}

// A state is every reading of the text so far. It finds its successors and its mask on first use.
type state struct {
	heads    []*stack // each wants a byte next
	complete bool     // the text may end here
	// room is how many more characters, whichever they are, fit a free string that some reading
	// is in. It counts up to maxPlainLength.
	room int

	next *[256]*state
	mask Mask
}

// dead is the state of a text that no reading fits.
var dead = &state{}

// states makes each stack and state once.
type states struct {
	stacks   map[frame]*stack
	forks    map[string]*stack
	byHeads  map[string]*state
	byRests  map[string]*state // by the stacks that it was reached from, which many bytes have in common
	bytes    int               // roughly, that all of them take
	lastID   uint64
	searches uint64
}

const (
	stackBytes = 128
	tableBytes = 256 * 8
)

// forget frees all that was found. States that are still held keep working.
func (s *states) forget() {
	for _, old := range s.byHeads {
		old.next, old.mask = nil, nil
	}
	s.stacks, s.forks = map[frame]*stack{}, map[string]*stack{}
	s.byHeads, s.byRests, s.bytes = map[string]*state{}, map[string]*state{"": dead}, 0
}

func (s *states) newStack(f frame, forks []*stack) *stack {
	s.lastID++
	s.bytes += stackBytes + 16*len(forks)
	return &stack{frame: f, id: s.lastID, forks: forks}
}

func (s *states) push(t *term, done int, below *stack) *stack {
	f := frame{t, done, below}
	found := s.stacks[f]
	if found == nil {
		found = s.newStack(f, nil)
		s.stacks[f] = found
	}
	return found
}

func (s *states) fork(stacks []*stack) *stack {
	if len(stacks) == 1 {
		return stacks[0]
	}
	key := sortedKey(stacks)
	if s.forks[key] == nil {
		s.forks[key] = s.newStack(frame{}, stacks)
	}
	return s.forks[key]
}

func (k *stack) number() uint64 {
	if k == nil {
		return 0
	}
	return k.id
}

// sortedKey sorts a set of stacks, and returns its name.
func sortedKey(stacks []*stack) string {
	slices.SortFunc(stacks, func(a, b *stack) int { return cmp.Compare(a.number(), b.number()) })
	var key []byte
	for _, k := range stacks {
		key = binary.AppendUvarint(key, k.number())
	}
	return string(key)
}

// after returns the state that follows a byte, which may be dead.
func (s *states) after(from *state, b byte) *state {
	if from.next == nil {
		from.next = new([256]*state)
		s.bytes += tableBytes
	}
	if from.next[b] != nil {
		return from.next[b]
	}
	var rests []*stack
	for _, head := range from.heads {
		switch t := head.term; {
		case t.kind == kindRange && t.low <= b && b <= t.high:
			rests = append(rests, head.below)
		case t.kind == kindText && t.text[head.done] == b:
			rests = append(rests, s.push(t, head.done+1, head.below))
		}
	}
	key := sortedKey(rests)
	if s.byRests[key] == nil {
		s.byRests[key] = s.reach(rests)
		s.bytes += stackBytes + len(key)
	}
	from.next[b] = s.byRests[key]
	return from.next[b]
}

// reach returns the state of some stacks, by opening their terms until each wants a byte.
func (s *states) reach(stacks []*stack) *state {
	s.searches++
	search := search{states: s, todo: stacks}
	search.run()
	for _, value := range search.values {
		below := s.fork(search.belows[value])
		for _, form := range value.parts {
			search.add(form, below)
		}
	}
	search.run()

	key := sortedKey(search.heads)
	if search.complete {
		key += "\x00"
	}
	found := s.byHeads[key]
	if found == nil {
		found = &state{heads: search.heads, complete: search.complete, room: search.room}
		s.byHeads[key] = found
		s.bytes += stackBytes + 16*len(found.heads)
	}
	return found
}

// A search opens stacks. It sets aside those that begin a value.
type search struct {
	*states
	todo     []*stack
	heads    []*stack
	complete bool
	room     int

	values []*term
	belows map[*term][]*stack
}

func (s *search) add(t *term, below *stack) {
	s.todo = append(s.todo, s.push(t, 0, below))
}

func (s *search) run() {
	for len(s.todo) > 0 {
		top := s.todo[len(s.todo)-1]
		s.todo = s.todo[:len(s.todo)-1]
		switch {
		case top == nil:
			s.complete = true
		case top.seen == s.searches:
		case top.term == nil:
			top.seen, s.todo = s.searches, append(s.todo, top.forks...)
		default:
			top.seen = s.searches
			s.open(top)
		}
	}
}

func (s *search) open(top *stack) {
	t, done, below := top.term, top.done, top.below
	switch t.kind {
	case kindText, kindRange:
		if t.kind == kindText && done == len(t.text) {
			s.todo = append(s.todo, below)
		} else {
			s.heads = append(s.heads, top)
		}
	case kindSequence:
		if done+1 < len(t.parts) {
			below = s.push(t, done+1, below)
		}
		s.add(t.parts[done], below)
	case kindChoice:
		for _, part := range t.parts {
			s.add(part, below)
		}
	case kindRepeat:
		s.openRepeat(t, done, below)
	case kindValue:
		if s.belows == nil {
			s.belows = map[*term][]*stack{}
		}
		if s.belows[t] == nil {
			s.values = append(s.values, t)
		}
		s.belows[t] = append(s.belows[t], below)
	}
}

func (s *search) openRepeat(t *term, done int, below *stack) {
	if done >= t.least {
		s.todo = append(s.todo, below)
	}
	left, next := t.most-done, done+1
	if t.most == unbounded {
		left, next = maxPlainLength, min(next, t.least) // further rounds are all alike
	}
	if left > 0 {
		s.add(t.parts[0], s.push(t, next, below))
	}
	if t.parts[0] == character {
		s.room = max(s.room, min(left, maxPlainLength))
	}
}
