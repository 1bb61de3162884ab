// Package grammar says which tokens may come next in a text that must have some form.
//
// [Schema] and [Choices] compile a form into a [Grammar] over bytes, from which every branch
// that cannot be finished has been cut. An [Automaton] joins it to a [Vocabulary], and works
// out states and their masks of tokens as they are reached. A [Matcher] follows one text.
// The package knows no device and no tokenizer.
package grammar

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// ErrUnsupported means that a schema has a keyword that cannot be enforced.
var ErrUnsupported = errors.New("cannot enforce the keyword")

// A Grammar is a set of texts, which is not empty. It never changes, so goroutines may share it.
type Grammar struct{ root *term }

type kind uint8

const (
	kindText     kind = iota // the bytes of text
	kindRange                // one byte from low to high
	kindSequence             // all parts, in order
	kindChoice               // one of the parts
	kindRepeat               // parts[0], from least to most times
	// kindValue is a choice that is a whole JSON value. Only these make cycles. One never
	// matches the empty text, nor begins with another.
	kindValue
)

// unbounded is the most of a repeat that has no limit.
const unbounded = -1

// A term is a node of a grammar, and stands for a set of texts.
type term struct {
	kind        kind
	text        string
	low, high   byte
	parts       []*term
	least, most int
	why         string // a choice of nothing is empty
}

func text(s string) *term           { return &term{kind: kindText, text: s} }
func span(low, high byte) *term     { return &term{kind: kindRange, low: low, high: high} }
func sequence(parts ...*term) *term { return &term{kind: kindSequence, parts: parts} }
func choice(parts ...*term) *term   { return &term{kind: kindChoice, parts: parts} }
func optional(t *term) *term        { return choice(text(""), t) }

func repeat(t *term, least, most int) *term {
	return &term{kind: kindRepeat, parts: []*term{t}, least: least, most: most}
}

// nothing matches no text, for a reason.
func nothing(format string, args ...any) *term {
	return &term{kind: kindChoice, why: fmt.Sprintf(format, args...)}
}

func oneByteOf(set string) *term {
	t := choice()
	for i := range len(set) {
		t.parts = append(t.parts, span(set[i], set[i]))
	}
	return t
}

// Choices returns the grammar of exactly these texts. Spaced is for a decoder that drops
// a space at the start: a text may then have one more, and must if it starts with its own.
func Choices(texts []string, spaced bool) (*Grammar, error) {
	if len(texts) == 0 {
		return nil, errors.New("the list of choices is empty")
	}
	root := choice()
	for i, s := range texts {
		if s == "" || !utf8.ValidString(s) {
			return nil, fmt.Errorf("choice %d is %q, want some text in UTF-8", i+1, s)
		}
		if spaced {
			root.parts = append(root.parts, text(" "+s))
		}
		if !spaced || s[0] != ' ' {
			root.parts = append(root.parts, text(s))
		}
	}
	return &Grammar{root}, nil
}

// prune cuts the branches that match no text, so that whatever is begun can be finished.
// It reports whether root matches any, and otherwise a reason.
func prune(root *term) (why string, ok bool) {
	users := map[*term][]*term{root: nil}
	lacking := map[*term]int{} // how many more of its parts must turn out to match some text
	var proven []*term
	all := []*term{root}
	for i := 0; i < len(all); i++ {
		t := all[i]
		for _, part := range t.parts {
			if _, seen := users[part]; !seen {
				all = append(all, part)
			}
			users[part] = append(users[part], t)
		}
		lacking[t] = t.partsNeeded()
		if lacking[t] == 0 {
			proven = append(proven, t)
		}
	}
	for i := 0; i < len(proven); i++ {
		for _, user := range users[proven[i]] {
			lacking[user]--
			if lacking[user] == 0 {
				proven = append(proven, user)
			}
		}
	}

	empty := func(t *term) bool { return lacking[t] > 0 }
	if empty(root) {
		return reason(root, empty), false
	}
	for _, t := range proven {
		switch {
		case t.kind == kindChoice || t.kind == kindValue:
			if slices.ContainsFunc(t.parts, empty) { // terms that grammars share are never written to
				t.parts = slices.DeleteFunc(t.parts, empty)
			}
		case t.kind == kindRepeat && empty(t.parts[0]):
			t.most = 0
		}
	}
	return "", true
}

// partsNeeded returns how many of its parts must match some text for the term to do so.
func (t *term) partsNeeded() int {
	switch t.kind {
	case kindSequence:
		return len(t.parts)
	case kindChoice, kindValue:
		return 1
	case kindRepeat:
		return min(t.least, 1)
	}
	return 0
}

// reason finds the nearest cause of root being empty.
func reason(root *term, empty func(*term) bool) string {
	seen := map[*term]bool{root: true}
	for queue := []*term{root}; len(queue) > 0; queue = queue[1:] {
		if queue[0].why != "" {
			return queue[0].why
		}
		for _, part := range queue[0].parts {
			if empty(part) && !seen[part] {
				seen[part] = true
				queue = append(queue, part)
			}
		}
	}
	return "a value must contain itself without end"
}
