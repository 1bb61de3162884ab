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

// A hit is a block that Match found, in its pool or else on the host.
type hit struct {
	id   int32
	host *HostBlock
	// taken counts the blocks that stop being available if the hits up to this one are used.
	taken int
}

// A hitRun is one group's unbroken run of blocks, up to the one that Match is looking at.
type hitRun []hit

func (h hitRun) taken() int {
	if len(h) == 0 {
		return 0
	}
	return h[len(h)-1].taken
}

// extend looks up the next block. It returns nil if that breaks the run.
func (h hitRun) extend(p *pool, key, parent digest, ids []int32) hitRun {
	next := hit{taken: h.taken()}
	id, found := p.find(key, parent, ids)
	if found {
		next.id = id
	} else if next.host = p.host.find(p.group, key, parent, ids); next.host == nil {
		return nil
	}
	if !found || p.blocks[id].refs == 0 {
		next.taken++
	}
	return append(h, next)
}

// usable reports whether the run has n blocks, and the pool has room for the last n.
func (h hitRun) usable(p *pool, n int) bool {
	return len(h) >= n && h.taken()-h[:len(h)-n].taken() <= p.available()
}

// Match returns a new sequence that holds the longest cached prefix of ids, in
// whole blocks. It may be empty. A windowed group needs only the blocks of the
// window at the end of that prefix. Blocks on the host count as far as the pools
// have room for them. With states, the prefix ends at a snapshot. The sequence's later full blocks are offered under namespace.
func (m *Manager) Match(namespace string, ids []int32) *Sequence {
	s := m.NewSequence()
	s.namespace = namespace
	size := m.blockSize
	found, best := make([]hitRun, len(m.pools)), make([]hitRun, len(m.pools))
	var snapshot hitRun

search:
	for i := range min(len(ids), MaxTokens) / size {
		parent, tokens := s.parent(i), ids[i*size:(i+1)*size]
		key := m.link(parent, tokens)
		s.chain = append(s.chain, key)
		complete := true
		for g := range m.pools {
			p := &m.pools[g]
			found[g] = found[g].extend(p, key, parent, tokens)
			usable := found[g].usable(p, i+1-m.firstLive(g, (i+1)*size))
			if !usable && p.window == 0 {
				break search
			}
			complete = complete && usable
		}
		if complete && m.states != nil {
			here := hitRun(nil).extend(m.states, key, parent, tokens)
			complete = here.usable(m.states, 1)
			if complete {
				snapshot = here
			}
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
		s.tables[g] = table{floor: first * size, first: first, blocks: s.hold(&m.pools[g], live)}
	}
	if snapshot != nil {
		s.recurrence.slot = s.hold(m.states, snapshot)[0]
	}
	m.lookedUp += int64(len(ids))
	m.hit += int64(s.length)
	return s
}

// hold returns the blocks of hits, with a reference to each. It retains those in the
// pool first, so that making room for the others cannot evict them.
func (s *Sequence) hold(p *pool, live hitRun) []int32 {
	ids := make([]int32, len(live))
	for i, h := range live {
		if h.host == nil {
			ids[i] = h.id
			p.retain(h.id)
		}
	}
	for i, h := range live {
		if h.host != nil {
			ids[i] = p.host.load(p, h.host, s)
		}
	}
	return ids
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

// Evict frees every cached block and snapshot, on the host too.
func (m *Manager) Evict() {
	m.host.clear()
	for _, p := range m.allPools() {
		for p.usage.Cached > 0 {
			p.evict(p.blocks[p.ring()].newer)
		}
	}
}
