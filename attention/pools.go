package attention

import (
	"cmp"
	"math"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Pools are a cache whose blocks the application manages, for a PlanLengths plan.
// The tables and lengths are read on the device, at each Forward of each run, and
// never by the host. New keys and values are stored after those that a sequence has.
//
// The device refuses a sequence whose row, padding or length is out of range, or that
// uses a block which the pools lack. It stores nothing, and its queries see no key.
type Pools struct {
	// Keys is [blocks, block size, KVHeads, HeadDim], and Values likewise with
	// ValueDim. Both are f32, f16 or bf16.
	Keys, Values *engine.Tensor
	// HeadsFirst makes them [blocks, KVHeads, block size, dim].
	HeadsFirst bool

	// Table is i32 [rows, width]: the blocks of each sequence, in order. Entries that the
	// step does not use may hold anything. Without a table, each block is a row of its own.
	Table *engine.Tensor
	// Lengths is i32 [sequences]: the keys that each has before the step, padding
	// included. They are added to the plan's Seen, and are never changed.
	Lengths *engine.Tensor
	// Index is i32 [sequences]: the row of each. Without it, sequence i has row i.
	Index *engine.Tensor
	// Padding is i32 [sequences]: how many leading keys are hidden. They still count as positions.
	Padding *engine.Tensor
	// Refused, if set, receives i32 [sequences]: 1 for a sequence that was refused, and else 0.
	Refused *engine.Tensor
}

// Limits of a call with Pools.
const (
	maxPoolSequences = 65535   // a workgroup each, on any device
	maxPoolEntries   = 1 << 20 // blocks of a sequence, and its new tokens: the loops over them stay short
)

func (c *checker) checkPools() error {
	c.call.Pools = forward.Pools(c.Pools)
	switch {
	case c.plan.Trees != nil:
		return invalid("Trees do not go with Pools: give each tree as a Mask")
	case c.plan.Len() > maxPoolSequences:
		return overLimit("%d sequences in Pools, want at most %d", c.plan.Len(), maxPoolSequences)
	}
	if err := c.checkPoolBlocks(); err != nil {
		return err
	}
	return cmp.Or(c.checkPoolTable(),
		c.checkPoolList("Pools.Lengths", c.Pools.Lengths), c.checkPoolList("Pools.Index", c.Pools.Index),
		c.checkPoolList("Pools.Padding", c.Pools.Padding), c.checkPoolList("Pools.Refused", c.Pools.Refused))
}

func (c *checker) checkPoolBlocks() error {
	p, config := &c.call.Pools, c.config
	if err := cmp.Or(kvstore.CheckFloats(c.dev, "Pools.Keys", p.Keys), kvstore.CheckFloats(c.dev, "Pools.Values", p.Values)); err != nil {
		return err
	}
	blocks, second, third, want := p.Keys.Dim(0), p.Tokens(), config.KVHeads, "[blocks, block size, %d, %d]"
	if p.HeadsFirst {
		second, third, want = third, second, "[blocks, %d, block size, %d]"
	}
	switch {
	case !hasShape(p.Keys, blocks, second, third, config.HeadDim) || p.Keys.Len() == 0:
		return invalid("Pools.Keys is %v, want shape "+want+", with no size zero", p.Keys, config.KVHeads, config.HeadDim)
	case !hasShape(p.Values, blocks, second, third, config.ValueDim) || p.Values.Type() != p.Keys.Type():
		return invalid("Pools.Values is %v, want %v[%d %d %d %d] beside those keys", p.Values, p.Keys.Type(), blocks, second, third, config.ValueDim)
	case blocks*p.Tokens() > math.MaxInt32:
		return overLimit("the pools hold %d tokens, want at most %d", blocks*p.Tokens(), math.MaxInt32)
	}
	return nil
}

func (c *checker) checkPoolTable() error {
	p := &c.call.Pools
	if t := p.Table; t != nil {
		if err := kvstore.CheckTensor(c.dev, "Pools.Table", t); err != nil {
			return err
		}
		if t.Type() != engine.I32 || t.Rank() != 2 || t.Len() == 0 {
			return invalid("Pools.Table is %v, want i32[rows width], with no size zero", t)
		}
		if err := c.checkBinding("Pools.Table", t); err != nil {
			return err
		}
	}
	rows, width := p.TableShape()
	switch keys, _ := c.plan.Longest(); {
	case p.Index == nil && rows < c.plan.Len():
		return invalid("%d sequences, and only %d rows in Pools.Table, or without one, blocks in Pools.Keys", c.plan.Len(), rows)
	case keys > width*p.BlockSize():
		return invalid("a sequence has %d keys, and its row of the pools has room for %d", keys, width*p.BlockSize())
	}
	return nil
}

// checkPoolList checks a tensor with an entry for each sequence, which may be absent.
func (c *checker) checkPoolList(name string, t *engine.Tensor) error {
	if t == nil {
		return nil
	}
	if err := kvstore.CheckTensor(c.dev, name, t); err != nil {
		return err
	}
	if t.Type() != engine.I32 || !hasShape(t, c.plan.Len()) {
		return invalid("%s is %v, want i32[%d] (sequences)", name, t, c.plan.Len())
	}
	return nil
}

func (c *checker) checkBinding(name string, t *engine.Tensor) error {
	if limit := kernel.BindingBytes(c.dev); t.Bytes() > limit {
		return overLimit("%s takes %d bytes, and the device binds %d", name, t.Bytes(), limit)
	}
	return nil
}

// checkPoolUse follows the checks of all other arguments.
func (c *checker) checkPoolUse() error {
	p, room, fresh := &c.call.Pools, c.call.Room(), c.call.Fresh
	switch newRows := max(c.plan.MostNew, fresh.Padded); {
	case room > maxTokens || kernel.CeilDiv(room, p.BlockSize()) > maxPoolEntries:
		return overLimit("a sequence in Pools has room for %d keys, want at most %d, in %d blocks: give the plan a Capacity", room, maxTokens, maxPoolEntries)
	case newRows > maxPoolEntries || 4*int64(fresh.Rows()) > kernel.BindingBytes(c.dev):
		return overLimit("%d new tokens for Pools, %d of them in one sequence; want at most %d and %d",
			fresh.Rows(), newRows, kernel.BindingBytes(c.dev)/4, maxPoolEntries)
	}

	// What the call may write comes first.
	tensors := [...]*engine.Tensor{
		p.Refused, p.Keys, p.Values,
		p.Table, p.Lengths, p.Index, p.Padding, c.QKV, c.Q, c.K, c.V, c.Mask, c.Bias, c.RelativeBias, c.Sinks, c.Slopes, c.Cos, c.Sin, c.Out, c.LSE,
	}
	written := 1
	if fresh.Tokens() > 0 {
		written = 3
	}
	for i, t := range tensors[:written] {
		for _, other := range tensors[i+1:] {
			if forward.RangeOf(t).Overlaps(forward.RangeOf(other)) {
				return invalid("Pools.Refused, and Pools.Keys and Pools.Values if there are new tokens, must share no memory with another tensor")
			}
		}
	}
	return nil
}
