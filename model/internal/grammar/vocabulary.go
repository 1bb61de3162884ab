package grammar

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// A Mask has a bit for each token: bit id%32 of word id/32.
type Mask []uint32

func (m Mask) set(id int32) { m[id/32] |= 1 << (id % 32) }

// Put sets or clears a token's bit.
func (m Mask) Put(id int32, allowed bool) {
	m[id/32] &^= 1 << (id % 32)
	if allowed {
		m.set(id)
	}
}

// Has reports whether the token's bit is set.
func (m Mask) Has(id int32) bool { return m[id/32]>>(id%32)&1 != 0 }

// maxPlainLength is the most characters of a plain token.
const maxPlainLength = 32

// A Vocabulary is a model's tokens, arranged for making masks. It never changes, so goroutines may share it.
//
// Most tokens are plain: whole characters that a JSON string holds as they are. Inside a string,
// where nearly every token is allowed and trying each would be slow, only their length matters.
type Vocabulary struct {
	spellings []string
	trie      trie
	plainUpTo [maxPlainLength + 1]Mask // by the number of characters
	longest   int                      // in bytes
}

// NewVocabulary takes the bytes of each token, by id. A token without bytes is never allowed.
func NewVocabulary(spellings []string) *Vocabulary {
	v := &Vocabulary{spellings: spellings}
	for n := range v.plainUpTo {
		v.plainUpTo[n] = make(Mask, (len(spellings)+31)/32)
	}
	var tokens []spelled
	for id, s := range spellings {
		v.longest = max(v.longest, len(s))
		length := utf8.RuneCountInString(s)
		switch {
		case s == "":
		case length <= maxPlainLength && utf8.ValidString(s) && !strings.ContainsFunc(s, needsEscape):
			tokens = append(tokens, spelled{s, int32(id), uint8(length)})
			v.plainUpTo[length].set(int32(id))
		default:
			tokens = append(tokens, spelled{s, int32(id), maxPlainLength + 1})
		}
	}
	for n := range maxPlainLength {
		for i, word := range v.plainUpTo[n] {
			v.plainUpTo[n+1][i] |= word
		}
	}
	v.trie = newTrie(tokens)
	return v
}

func needsEscape(r rune) bool { return r < ' ' || r == '"' || r == '\\' }

type spelled struct {
	bytes string
	id    int32
	room  uint8 // that a free string must have for it to fit by its length alone
}

// A trie lists its nodes with each before its children, so a walk reads memory in order.
type trie []trieNode

type trieNode struct {
	last  byte  // of the bytes that lead to it
	room  uint8 // the most that a token here or below needs
	depth int32 // how many come before that
	token int32 // that ends here, or -1
	skip  int32 // the next node that is not below this one
}

func newTrie(tokens []spelled) trie {
	slices.SortFunc(tokens, func(a, b spelled) int { return strings.Compare(a.bytes, b.bytes) })
	nodes := make(trie, 0, 3*len(tokens))
	var path []int // the nodes of the previous token
	cut := func(depth int) {
		for _, i := range path[depth:] {
			nodes[i].skip = int32(len(nodes))
		}
		path = path[:depth]
	}
	for _, token := range tokens {
		// The last byte always gets a node of its own, so tokens may be spelled alike.
		shared := 0
		for shared < min(len(path), len(token.bytes)-1) && nodes[path[shared]].last == token.bytes[shared] {
			shared++
		}
		cut(shared)
		for depth := shared; depth < len(token.bytes); depth++ {
			path = append(path, len(nodes))
			nodes = append(nodes, trieNode{last: token.bytes[depth], depth: int32(depth), token: -1})
		}
		nodes[len(nodes)-1].token = token.id
		for _, i := range path {
			nodes[i].room = max(nodes[i].room, token.room)
		}
	}
	cut(0)
	return nodes
}
