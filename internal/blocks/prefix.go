package blocks

import (
	"crypto/sha256"
	"encoding/binary"
)

// digest names a namespace and every token id from the start of a sequence to
// the end of one of its blocks.
type digest [sha256.Size]byte

// The tags keep a namespace from spelling out the input of a link.
const (
	namespaceTag = 0
	linkTag      = 1
)

// parent returns the digest that precedes block i of the sequence.
func (s *state) parent(i int) digest {
	if i > 0 {
		return s.chain[i-1]
	}
	return sha256.Sum256(append([]byte{namespaceTag}, s.namespace...))
}

// link returns the digest of a block that holds ids and follows parent.
func (m *Manager) link(parent digest, ids []int32) digest {
	m.hashInput = append(append(m.hashInput[:0], linkTag), parent[:]...)
	for _, id := range ids {
		m.hashInput = binary.LittleEndian.AppendUint32(m.hashInput, uint32(id))
	}
	return sha256.Sum256(m.hashInput)
}

// Match returns a new sequence that holds the longest cached prefix of ids, in
// whole blocks. It may be empty. A windowed group needs only the blocks of the
// window at the end of that prefix. The sequence's later full blocks are
// offered under namespace.
func (m *Manager) Match(namespace string, ids []int32) *Sequence {
	s := m.NewSequence()
	s.namespace = namespace
	size := m.blockSize
	found := make([][]int32, len(m.pools)) // per group, the unbroken run of hits that ends at block i
	best := make([][]int32, len(m.pools))

search:
	for i := range min(len(ids), MaxTokens) / size {
		parent, tokens := s.parent(i), ids[i*size:(i+1)*size]
		key := m.link(parent, tokens)
		s.chain = append(s.chain, key)
		complete := true
		for g := range m.pools {
			p := &m.pools[g]
			id, ok := p.find(key, parent, tokens)
			switch {
			case ok:
				found[g] = append(found[g], id)
			case p.window == 0:
				break search
			default:
				found[g] = nil
			}
			complete = complete && len(found[g]) >= i+1-m.firstLive(g, (i+1)*size)
		}
		if complete {
			s.length = (i + 1) * size
			copy(best, found)
		}
	}

	s.ids = append(s.ids, ids[:s.length]...)
	s.chain = s.chain[:s.length/size]
	for g, run := range best {
		first := m.firstLive(g, s.length)
		live := run[len(run)-(s.length/size-first):]
		s.tables[g] = table{floor: first * size, first: first, blocks: live}
		for _, id := range live {
			m.pools[g].retain(id)
		}
	}
	m.lookedUp += int64(len(ids))
	m.hit += int64(s.length)
	return s
}

// offerFullBlocks offers the blocks that became full, with known ids, since
// the last call. Their data must be in place.
func (s *Sequence) offerFullBlocks() {
	size := s.m.blockSize
	for i := len(s.chain); (i+1)*size <= len(s.ids); i++ {
		parent, tokens := s.parent(i), s.ids[i*size:(i+1)*size]
		key := s.m.link(parent, tokens)
		s.chain = append(s.chain, key)
		for g, t := range s.tables {
			if i*size >= t.floor {
				s.m.pools[g].offer(t.blocks[i-t.first], key, parent, tokens)
			}
		}
	}
}

// Evict frees every cached block.
func (m *Manager) Evict() {
	for g := range m.pools {
		for p := &m.pools[g]; p.usage.Cached > 0; {
			p.evict(p.blocks[p.ring()].newer)
		}
	}
}
