package reference

// Pools is a cache whose blocks an application manages. Keys and Values are
// [Blocks, BlockSize, Heads, dim], or with HeadsFirst [Blocks, Heads, BlockSize, dim].
// The lists may be nil.
type Pools struct {
	Blocks, BlockSize, Heads, KeyDim, ValueDim int
	HeadsFirst                                 bool
	Keys, Values                               []float32

	Table                   [][]int32
	Lengths, Index, Padding []int32
	// Room is the most keys of a sequence.
	Room int
}

func entryOr(list []int32, i, absent int) int {
	if list == nil {
		return absent
	}
	return int(list[i])
}

// Length returns the keys that a sequence has before the step.
func (c *Pools) Length(sequence int) int { return entryOr(c.Lengths, sequence, 0) }

// blocks returns a sequence's row of the table, or nil if there is no such row.
func (c *Pools) blocks(sequence int) []int32 {
	switch row := entryOr(c.Index, sequence, sequence); {
	case row >= 0 && row < len(c.Table):
		return c.Table[row]
	case row >= 0 && row < c.Blocks && c.Table == nil:
		return []int32{int32(row)}
	default:
		return nil
	}
}

// Vectors returns where the pools hold one head of a sequence's token, or nil if its block is not theirs.
func (c *Pools) Vectors(sequence, token, head int) (key, value []float32) {
	block := int(c.blocks(sequence)[token/c.BlockSize])
	if block < 0 || block >= c.Blocks {
		return nil, nil
	}
	vector := (block*c.BlockSize+token%c.BlockSize)*c.Heads + head
	if c.HeadsFirst {
		vector = (block*c.Heads+head)*c.BlockSize + token%c.BlockSize
	}
	return c.Keys[vector*c.KeyDim:][:c.KeyDim], c.Values[vector*c.ValueDim:][:c.ValueDim]
}

// Read gives p the keys, the values and the padding of a sequence with seen keys and
// then fresh ones. If the sequence is refused, it reports false and leaves p without keys.
func (c *Pools) Read(p *Problem, sequence, seen, fresh int) bool {
	p.K, p.V, p.Padding = nil, nil, entryOr(c.Padding, sequence, 0)
	keys := seen + fresh
	if c.Length(sequence) < 0 || keys > c.Room || p.Padding < 0 || c.blocks(sequence) == nil || fresh > 0 && !p.Rope.has(keys-1) {
		return false
	}
	for query := range p.Queries() {
		if !p.Rope.has(p.turn(query, keys-p.Queries()+query)) {
			return false
		}
	}
	k, v := make([]float32, keys*c.Heads*c.KeyDim), make([]float32, keys*c.Heads*c.ValueDim)
	for token := range keys {
		behindAll := p.Behind > 0 && keys-p.Queries()-token >= p.Behind || p.Window > 0 && keys-p.Queries()-token >= p.Window
		if token < seen && (p.Queries() == 0 || token < p.Padding || behindAll) {
			continue
		}
		for head := range c.Heads {
			key, value := c.Vectors(sequence, token, head)
			if key == nil {
				return false
			}
			copy(k[(token*c.Heads+head)*c.KeyDim:], key)
			copy(v[(token*c.Heads+head)*c.ValueDim:], value)
		}
	}
	p.K, p.V = k, v
	return true
}
