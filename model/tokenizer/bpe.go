package tokenizer

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"
)

// bpe starts from characters and merges neighbors: the lowest rank first, and there the leftmost.
type bpe struct {
	vocab        map[string]int32
	merges       map[[2]int32]merge
	bytes        byteTokens
	unknown      []int32 // the unknown token, or none, which drops unknown characters
	fuseUnknown  bool
	ignoreMerges bool
	wholeBreaks  bool // as ignoreMerges, for words that start with a line break
}

type merge struct{ rank, id int32 }

// mergeSpec is a pair of tokens, written "a b" or ["a", "b"].
type mergeSpec []string

func (m *mergeSpec) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]string)(m))
	}
	var line string
	err := json.Unmarshal(data, &line)
	*m = strings.Split(line, " ")
	return err
}

func newBPE(s *modelSpec) (model, map[string]int32, error) {
	switch {
	case s.Dropout != 0:
		return nil, nil, unsupported("BPE option", "dropout")
	case s.Prefix != "":
		return nil, nil, unsupported("BPE option", "continuing_subword_prefix")
	case s.Suffix != "":
		return nil, nil, unsupported("BPE option", "end_of_word_suffix")
	}
	m := &bpe{merges: make(map[[2]int32]merge, len(s.Merges)), fuseUnknown: s.FuseUnk, ignoreMerges: s.IgnoreMerges}
	if err := json.Unmarshal(s.Vocab, &m.vocab); err != nil || len(m.vocab) == 0 {
		return nil, nil, fmt.Errorf("the BPE vocab %.40q is not a map from tokens to ids", s.Vocab)
	}
	m.bytes = newByteTokens(m.vocab, s.ByteFallback)
	if s.UnkToken != nil {
		id, ok := m.vocab[*s.UnkToken]
		if !ok {
			return nil, nil, fmt.Errorf("unk_token %q is not in the vocab", *s.UnkToken)
		}
		m.unknown = []int32{id}
	}
	for rank, pair := range s.Merges {
		if len(pair) != 2 {
			return nil, nil, fmt.Errorf("merge %d, %q, is not a pair", rank, []string(pair))
		}
		var ids [3]int32
		for i, token := range [...]string{pair[0], pair[1], pair[0] + pair[1]} {
			var ok bool
			if ids[i], ok = m.vocab[token]; !ok {
				return nil, nil, fmt.Errorf("merge %d needs %q, which is not in the vocab", rank, token)
			}
		}
		m.merges[[2]int32{ids[0], ids[1]}] = merge{int32(rank), ids[2]}
	}
	return m, m.vocab, nil
}

func (m *bpe) appendIDs(ids []int32, word string) ([]int32, error) {
	if m.ignoreMerges || m.wholeBreaks && strings.HasPrefix(word, "\n") {
		if id, ok := m.vocab[word]; ok {
			return append(ids, id), nil
		}
	}
	start := len(ids)
	ids = m.appendCharacters(ids, word)
	return ids[:start+m.mergeInPlace(ids[start:])], nil
}

func (m *bpe) appendCharacters(ids []int32, word string) []int32 {
	var pending []int32 // an unknown token that later unknown characters may join
	for at, r := range word {
		character := word[at : at+utf8.RuneLen(r)]
		id, ok := m.vocab[character]
		if ok {
			ids, pending = append(append(ids, pending...), id), nil
			continue
		}
		if ids, ok = m.bytes.appendIDs(ids, character); ok {
			continue
		}
		if !m.fuseUnknown {
			ids = append(ids, pending...)
		}
		pending = m.unknown
	}
	return append(ids, pending...)
}

// mergeInPlace applies the merges and returns how many ids are left at the front.
// A linked list and a heap keep long words to O(n log n).
func (m *bpe) mergeInPlace(ids []int32) int {
	if len(ids) < 2 {
		return len(ids)
	}
	const gone = -1
	links := make([]struct{ previous, next int }, len(ids))
	queue := make(candidates, 0, len(ids))
	mergeAt := func(at int) (merge, bool) {
		if at < 0 || links[at].next == len(ids) {
			return merge{}, false
		}
		found, ok := m.merges[[2]int32{ids[at], ids[links[at].next]}]
		return found, ok
	}
	offer := func(at int) {
		if found, ok := mergeAt(at); ok {
			queue.push(candidate{found, at})
		}
	}
	for at := range ids {
		links[at].previous, links[at].next = at-1, at+1
		offer(at)
	}
	for len(queue) > 0 {
		best := queue.pop()
		if now, ok := mergeAt(best.at); !ok || now.id != best.id {
			continue // an earlier merge took one of the two
		}
		right := links[best.at].next
		ids[best.at], ids[right] = best.id, gone
		after := links[right].next
		if links[best.at].next = after; after < len(ids) {
			links[after].previous = best.at
		}
		offer(links[best.at].previous)
		offer(best.at)
	}
	count := 0
	for at := 0; at < len(ids); at = links[at].next {
		ids[count] = ids[at]
		count++
	}
	return count
}

// candidate is a merge of the token at a position with its right neighbor.
type candidate struct {
	merge
	at int
}

func (c candidate) before(other candidate) bool {
	return c.rank < other.rank || c.rank == other.rank && c.at < other.at
}

// candidates is a binary heap. container/heap would allocate for every element.
type candidates []candidate

func (c *candidates) push(item candidate) {
	*c = append(*c, item)
	h := *c
	for i := len(h) - 1; i > 0 && h[i].before(h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

func (c *candidates) pop() candidate {
	h := *c
	top, last := h[0], len(h)-1
	h[0], *c = h[last], h[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && h[child+1].before(h[child]) {
			child++
		}
		if !h[child].before(h[i]) {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	return top
}
