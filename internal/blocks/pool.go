package blocks

import "slices"

// block is in one of three states: used (refs > 0), cached (no refs, offered,
// on the eviction list) or free (neither).
type block struct {
	refs         int32
	older, newer int32 // neighbours on the eviction list
	writers      int32 // within Begin: owners that append to this block
	heir         int32 // within Begin: the entry, among those, with most tokens here
	offered      bool
	content      *content // meaningful while offered; kept afterwards for its memory
}

// content says which tokens an offered block holds.
type content struct {
	key, parent digest
	ids         []int32
}

func (c *content) holds(parent digest, ids []int32) bool {
	return c.parent == parent && slices.Equal(c.ids, ids)
}

// pool is the blocks of one group.
type pool struct {
	group  int
	host   *hostTier
	window int
	blocks []block // and one more, which closes the eviction list into a ring
	free   freeSet
	offers map[digest]int32
	usage  Usage
}

func newPool(g Group, index int, host *hostTier) pool {
	p := pool{
		group:  index,
		host:   host,
		window: g.Window,
		blocks: make([]block, g.Blocks+1),
		free:   fullSet(g.Blocks),
		offers: map[digest]int32{},
		usage:  Usage{Total: g.Blocks, Free: g.Blocks},
	}
	ring := p.ring()
	p.blocks[ring].older, p.blocks[ring].newer = ring, ring
	return p
}

func (p *pool) ring() int32 { return int32(p.usage.Total) }

func (p *pool) available() int { return p.usage.Free + p.usage.Cached }

// windowStart returns the first key that the query at position sees.
func (p *pool) windowStart(position int) int {
	if p.window == 0 {
		return 0
	}
	return max(0, position-p.window+1)
}

// take returns the lowest free block with one reference. One must be available.
func (p *pool) take() int32 {
	if p.usage.Free == 0 {
		p.makeRoom()
	}
	id := p.free.takeLowest()
	p.blocks[id].refs = 1
	p.usage.Free--
	p.usage.Used++
	return id
}

// makeRoom evicts the cached block that was released longest ago, to the host tier if there is one.
func (p *pool) makeRoom() {
	id := p.blocks[p.ring()].newer
	p.host.admit(p.group, id, p.blocks[id].content)
	p.evict(id)
}

// retain adds a reference to a used or cached block.
func (p *pool) retain(id int32) {
	b := &p.blocks[id]
	b.refs++
	switch b.refs {
	case 1:
		p.unlink(id)
		p.usage.Used++
	case 2:
		p.usage.Shared++
	}
}

func (p *pool) release(id int32) {
	b := &p.blocks[id]
	b.refs--
	switch {
	case b.refs == 1:
		p.usage.Shared--
	case b.refs == 0 && b.offered:
		p.usage.Used--
		p.linkNewest(id)
	case b.refs == 0:
		p.usage.Used--
		p.free.add(id)
		p.usage.Free++
	}
}

// releaseAll goes from last to first, so that a block is evicted before the
// blocks that a match must pass through to reach it.
func (p *pool) releaseAll(ids []int32) {
	for _, id := range slices.Backward(ids) {
		p.release(id)
	}
}

// offer lets find return the used block id. Of two blocks with one key, a used
// one is preferred, since it costs no memory.
func (p *pool) offer(id int32, key, parent digest, ids []int32) {
	if twin, ok := p.offers[key]; ok {
		if p.blocks[twin].refs > 0 {
			return
		}
		p.evict(twin)
	}
	b := &p.blocks[id]
	if b.content == nil {
		b.content = new(content)
	}
	*b.content = content{key: key, parent: parent, ids: append(b.content.ids[:0], ids...)}
	b.offered = true
	p.offers[key] = id
}

// find returns the block offered under key, if it really holds ids after parent.
func (p *pool) find(key, parent digest, ids []int32) (int32, bool) {
	id, ok := p.offers[key]
	if !ok {
		return 0, false
	}
	return id, p.blocks[id].content.holds(parent, ids)
}

func (p *pool) withdraw(id int32) {
	delete(p.offers, p.blocks[id].content.key)
	p.blocks[id].offered = false
}

// evict frees a cached block.
func (p *pool) evict(id int32) {
	p.unlink(id)
	p.withdraw(id)
	p.free.add(id)
	p.usage.Free++
}

func (p *pool) linkNewest(id int32) { p.linkAfter(p.blocks[p.ring()].older, id) }

func (p *pool) linkAfter(older, id int32) {
	newer := p.blocks[older].newer
	p.blocks[id].older, p.blocks[id].newer = older, newer
	p.blocks[older].newer, p.blocks[newer].older = id, id
	p.usage.Cached++
}

func (p *pool) unlink(id int32) {
	b := &p.blocks[id]
	p.blocks[b.older].newer, p.blocks[b.newer].older = b.newer, b.older
	p.usage.Cached--
}
