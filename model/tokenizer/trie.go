package tokenizer

import "iter"

// trie finds the keys that a text starts with. The zero value is empty.
type trie struct {
	starts [256]int32       // the node after a first byte; most searches end here
	edges  map[uint64]int32 // from a node and a byte to the next node
	values []int32          // of node i+1, or -1 where no key ends; node 0 means none
}

func edge(node int32, b byte) uint64 { return uint64(uint32(node))<<8 | uint64(b) }

func (t *trie) next(node int32, b byte) int32 {
	if node == 0 {
		return t.starts[b]
	}
	return t.edges[edge(node, b)]
}

// set gives a key a value that is not negative. The empty key is ignored.
func (t *trie) set(key string, value int32) {
	if t.edges == nil {
		t.edges = map[uint64]int32{}
	}
	var node int32
	for _, b := range []byte(key) {
		next := t.next(node, b)
		if next == 0 {
			t.values = append(t.values, -1)
			next = int32(len(t.values))
			if node == 0 {
				t.starts[b] = next
			} else {
				t.edges[edge(node, b)] = next
			}
		}
		node = next
	}
	if node != 0 {
		t.values[node-1] = value
	}
}

// prefixes yields the length and value of each key that text starts with, shortest first.
func (t *trie) prefixes(text string) iter.Seq2[int, int32] {
	return func(yield func(int, int32) bool) {
		var node int32
		for i := range len(text) {
			if node = t.next(node, text[i]); node == 0 {
				return
			}
			if value := t.values[node-1]; value >= 0 && !yield(i+1, value) {
				return
			}
		}
	}
}
