package grammar

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

// maxAutomatonBytes is roughly how much an automaton remembers before it starts afresh.
const maxAutomatonBytes = 16 << 20

// An Automaton holds what has been worked out for a grammar and a vocabulary. Goroutines may share it.
type Automaton struct {
	grammar    *Grammar
	vocabulary *Vocabulary
	budget     int

	mu     sync.Mutex
	states states
	path   []*state // of a walk, by depth
}

// NewAutomaton joins a grammar to a vocabulary. It does no work yet.
func NewAutomaton(g *Grammar, v *Vocabulary) *Automaton {
	a := &Automaton{grammar: g, vocabulary: v, budget: maxAutomatonBytes, path: make([]*state, v.longest+1)}
	a.states.forget()
	return a
}

// mask returns the tokens whose bytes can all follow a state. The caller holds a.mu.
func (a *Automaton) mask(from *state) Mask {
	if from.mask != nil {
		return from.mask
	}
	if a.states.bytes > a.budget {
		a.states.forget()
	}
	mask := slices.Clone(a.vocabulary.plainUpTo[from.room])
	nodes := a.vocabulary.trie
	a.path[0] = from
	for i := 0; i < len(nodes); {
		n := &nodes[i]
		to := dead
		if int(n.room) > from.room { // or else the mask has all the tokens below
			to = a.states.after(a.path[n.depth], n.last)
		}
		if to == dead {
			i = int(n.skip)
			continue
		}
		if n.token >= 0 {
			mask.set(n.token)
		}
		a.path[n.depth+1] = to
		i++
	}
	from.mask = mask
	a.states.bytes += 4 * len(mask)
	return mask
}

// A Matcher follows one text, token by token. One goroutine may use it at a time. A copy goes its own way.
type Matcher struct {
	automaton *Automaton
	state     *state
}

// Start returns a matcher at the start of a text.
func (a *Automaton) Start() Matcher {
	a.mu.Lock()
	defer a.mu.Unlock()
	return Matcher{a, a.states.reach([]*stack{a.states.push(a.grammar.root, 0, nil)})}
}

// ErrNoToken means that the vocabulary cannot spell what the grammar wants next.
var ErrNoToken = errors.New("no token of the vocabulary can continue the text")

// Allowed returns the tokens that may come next. The caller must not change the mask.
func (m *Matcher) Allowed() (Mask, error) {
	m.automaton.mu.Lock()
	defer m.automaton.mu.Unlock()
	mask := m.automaton.mask(m.state)
	if m.state.complete || slices.ContainsFunc(mask, func(word uint32) bool { return word != 0 }) {
		return mask, nil
	}
	head := m.state.heads[0]
	wanted := string(rune(head.term.low))
	if head.term.kind == kindText {
		wanted = head.term.text[head.done:]
	}
	return nil, fmt.Errorf("%w, as with %.20q", ErrNoToken, wanted)
}

// Accept moves past a token. If the token is not allowed, it changes nothing and returns false.
func (m *Matcher) Accept(id int32) bool {
	a := m.automaton
	a.mu.Lock()
	defer a.mu.Unlock()
	spelling := a.vocabulary.spellings[id]
	to := m.state
	for i := 0; i < len(spelling) && to != dead; i++ {
		to = a.states.after(to, spelling[i])
	}
	if to == dead || spelling == "" {
		return false
	}
	m.state = to
	return true
}

// Complete reports whether the text so far is one of the grammar's.
func (m *Matcher) Complete() bool { return m.state.complete }

// Finished reports whether the text is complete, and nothing can follow it.
func (m *Matcher) Finished() bool { return len(m.state.heads) == 0 }
