package onhost

import (
	"context"
	"slices"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/reference"
)

// downloadPools reads a call's pools and their tables, or returns nil if it has none.
func downloadPools(ctx context.Context, c *forward.Call) (pools *reference.Pools, err error) {
	p, heads := &c.Pools, &c.Formula.Heads
	if !p.Given() {
		return nil, nil
	}
	pools = &reference.Pools{
		Blocks: p.Keys.Dim(0), BlockSize: p.Tokens(), Heads: heads.KV, KeyDim: heads.KeyDim, ValueDim: heads.ValueDim,
		HeadsFirst: p.HeadsFirst, Room: c.Room(),
	}
	pools.Keys, err = p.Keys.Floats(ctx)
	if err == nil {
		pools.Values, err = p.Values.Floats(ctx)
	}
	var table []int32
	for list, t := range map[*[]int32]*engine.Tensor{&table: p.Table, &pools.Lengths: p.Lengths, &pools.Index: p.Index, &pools.Padding: p.Padding} {
		if t != nil && err == nil {
			*list, err = t.Ints(ctx)
		}
	}
	if table != nil {
		pools.Table = slices.Collect(slices.Chunk(table, p.Table.Dim(1)))
	}
	return pools, err
}

// readPools gives a problem what the pools hold of its sequence.
func readPools(pools *reference.Pools, c *forward.Call, p *reference.Problem, sequence int) {
	e := c.Plan.Entry(sequence)
	seen := e.Seen + pools.Length(sequence)
	p.Turns = turns(c.Formula.QueryTurn, seen, e.Queries)
	pools.Read(p, sequence, seen, e.New)
}
