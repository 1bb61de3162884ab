package blocks

import (
	"container/list"
	"fmt"
	"slices"
)

// A HostBlock is an evicted block in host memory. The manager never touches its Records.
type HostBlock struct {
	Records []byte

	group   int
	content content
	place   *list.Element // nil once it is discarded
}

type hostKey struct {
	group int
	key   digest
}

// A Transfer is a copy between a block of a pool and the host.
type Transfer struct {
	Group int
	Block int32
	Host  *HostBlock
}

// Transfers are the copies that a call has made necessary. The spills must run before
// anything writes to their blocks, and that includes the loads.
type Transfers struct {
	Spills, Loads []Transfer
	matched       *Sequence // the one that the loads are for
}

// HostUsage is the use of the host tier.
type HostUsage struct {
	Blocks   int
	Bytes    int64
	Reloaded int64 // blocks that Match has brought back
}

// hostTier keeps evicted blocks, and discards the least recently used when it is full.
// A block that goes back to its pool stays here too, so evicting it again copies nothing.
type hostTier struct {
	budget     int64   // 0 without a tier
	blockBytes []int64 // per group
	blocks     map[hostKey]*HostBlock
	order      list.List // oldest first
	usage      HostUsage
	pending    Transfers
}

// KeepEvicted gives the manager a host tier. The budget is at least any of blockBytes,
// which has the size of each group's blocks. From now on, every call that takes blocks
// must be followed by TakeTransfers.
func (m *Manager) KeepEvicted(budget int64, blockBytes []int64) {
	m.host.budget, m.host.blockBytes, m.host.blocks = budget, blockBytes, map[hostKey]*HostBlock{}
}

// TakeTransfers returns the copies that have become due since the last call.
func (m *Manager) TakeTransfers() Transfers {
	t := m.host.pending
	m.host.pending = Transfers{}
	t.Spills = slices.DeleteFunc(t.Spills, func(spill Transfer) bool { return spill.Host.place == nil })
	return t
}

// FailTransfers forgets all that t, or an earlier spill, may have left unwritten: the
// whole host tier, and the sequence that Match has just returned, which becomes empty.
func (m *Manager) FailTransfers(t Transfers) {
	m.host.clear()
	for _, load := range t.Loads {
		m.allPools()[load.Group].withdraw(load.Block)
	}
	if t.matched != nil {
		m.hit -= int64(t.matched.length)
		m.host.usage.Reloaded -= int64(len(t.Loads))
		m.cut(&t.matched.state, 0)
	}
}

// Offload evicts every cached block to the host tier, or none if they do not all fit.
func (m *Manager) Offload() error {
	var need int64
	pools := m.allPools()
	for g, bytes := range m.host.blockBytes {
		need += int64(pools[g].usage.Cached) * bytes
	}
	if need > m.host.budget {
		return fmt.Errorf("%w: the cached blocks take %d bytes, and it holds %d", ErrHostFull, need, m.host.budget)
	}
	for _, p := range pools {
		for p.usage.Cached > 0 {
			p.makeRoom()
		}
	}
	return nil
}

// admit keeps a block that is being evicted.
func (h *hostTier) admit(group int, id int32, c *content) {
	if h.budget == 0 || len(c.ids) == 0 { // Match could never find a snapshot without ids
		return
	}
	key := hostKey{group, c.key}
	if b := h.blocks[key]; b != nil {
		h.order.MoveToBack(b.place)
		return
	}
	for h.usage.Bytes+h.blockBytes[group] > h.budget {
		h.discardOldest()
	}
	b := &HostBlock{group: group, content: content{c.key, c.parent, slices.Clone(c.ids)}}
	b.place = h.order.PushBack(b)
	h.blocks[key] = b
	h.usage.Blocks++
	h.usage.Bytes += h.blockBytes[group]
	h.pending.Spills = append(h.pending.Spills, Transfer{group, id, b})
}

// find returns the block under key if it really holds ids after parent, and otherwise nil.
func (h *hostTier) find(group int, key, parent digest, ids []int32) *HostBlock {
	if b := h.blocks[hostKey{group, key}]; b != nil && b.content.holds(parent, ids) {
		return b
	}
	return nil
}

// load returns a block of p for s, which will hold what b does.
func (h *hostTier) load(p *pool, b *HostBlock, s *Sequence) int32 {
	id := p.take()
	p.offer(id, b.content.key, b.content.parent, b.content.ids)
	h.usage.Reloaded++
	h.pending.Loads, h.pending.matched = append(h.pending.Loads, Transfer{b.group, id, b}), s
	return id
}

func (h *hostTier) discardOldest() {
	b := h.order.Remove(h.order.Front()).(*HostBlock)
	b.place = nil
	delete(h.blocks, hostKey{b.group, b.content.key})
	h.usage.Blocks--
	h.usage.Bytes -= h.blockBytes[b.group]
}

func (h *hostTier) clear() {
	for h.usage.Blocks > 0 {
		h.discardOldest()
	}
}
