package paged

import "slices"

// Block is the state of one block of a pool. It is plain data.
type Block struct {
	Holders int  // sequences and open batches that hold it
	Cached  bool // held by none, but kept for Match
}

// Blocks returns the state of each block of a layer's pool, for displays and
// debugging. It is nil if there is no such layer.
func (c *Cache) Blocks(layer int) []Block {
	if c.usable() != nil || layer < 0 || layer >= len(c.groupOf) {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	group := c.groupOf[layer]
	states := make([]Block, c.groups[group].Blocks)
	for id := range states {
		states[id].Holders, states[id].Cached = c.manager.Block(group, id)
	}
	return states
}

// Table returns a copy of the sequence's blocks in a layer, as [Batch.Table]
// gives them, with those of an open batch. They are nil if there is no such layer.
func (s *Sequence) Table(layer int) (first int, blocks []int32) {
	if s == nil || s.cache.usable() != nil || layer < 0 || layer >= len(s.cache.groupOf) {
		return 0, nil
	}
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	first, blocks = s.list.Table(s.cache.groupOf[layer])
	return first, slices.Clone(blocks)
}
