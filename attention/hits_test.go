package attention_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

// A drafter records steps of four tokens into a cache whose blocks hold one, so
// that Match counts tokens.
type drafter struct {
	t     *testing.T
	attn  *attention.Attention
	cache *paged.Cache
	rec   *engine.Recording
	args  attention.Args
}

func newDrafter(t *testing.T, impl string) *drafter {
	dev := enginetest.Device(t)
	attn, err := attention.Instantiate(dev, impl, small, nil)
	require.NoError(t, err)
	cache, err := paged.New(dev, paged.Config{Layers: 1, KVHeads: 1, HeadDim: 8, BlockSize: 1, Blocks: 16})
	require.NoError(t, err)
	zeros := func(heads int) *engine.Tensor {
		return enginetest.Tensor(t, dev, engine.F32, make([]float32, 4*heads*8), 4, heads, 8)
	}
	d := &drafter{t, attn, cache, dev.Record(), attention.Args{Layer: cache.Layer(0), Q: zeros(2), K: zeros(1), V: zeros(1), Out: zeros(2)}}
	t.Cleanup(func() {
		assert.NoError(t, d.rec.Close())
		assert.NoError(t, cache.Close())
	})
	return d
}

func (d *drafter) record(ids []int32, tree attention.Tree) *paged.Batch {
	batch, err := d.cache.Append(d.cache.NewSequence().IDs(ids))
	require.NoError(d.t, err)
	var options []attention.PlanOption
	if tree.Parents != nil {
		options = append(options, attention.Trees(tree))
	}
	plan, err := d.attn.Plan(batch, options...)
	require.NoError(d.t, err)
	d.attn.Forward(d.rec, plan, d.args)
	return batch
}

func TestOnlyChainsAreOffered(t *testing.T) {
	forked := attention.Tree{Parents: []int{-1, 0, 0, 2}}
	for name, c := range map[string]struct {
		tree        attention.Tree
		path        []int // nil for no Keep
		unsubmitted bool
		masked      bool
		hits        int
	}{
		"a plain step":               {hits: 4},
		"a tree that is a chain":     {tree: attention.Tree{Parents: []int{-1, 0, 1, 2}}, hits: 4},
		"a chain at other positions": {tree: attention.Tree{Parents: []int{-1, 0, 1, 2}, Positions: []int{0, 2, 3, 4}}, hits: 1},
		"a tree without Keep":        {tree: forked, hits: 2},
		"an accepted path":           {tree: forked, path: []int{0, 2, 3}, hits: 3},
		"a path of siblings":         {tree: forked, path: []int{0, 1, 2, 3}, hits: 2},
		"a path without its root":    {tree: forked, path: []int{2, 3}},
		"a Keep never submitted":     {tree: forked, path: []int{0, 2, 3}, unsubmitted: true, hits: 1},
		"a plain step with a gap":    {path: []int{0, 2, 3}, hits: 1},
		"the application's own mask": {path: []int{0, 2, 3}, masked: true, hits: 3},
	} {
		t.Run(name, func(t *testing.T) {
			d, ids := newDrafter(t, attention.Reference), []int32{0, 1, 2, 3}
			if c.masked {
				d.args.Mask = enginetest.Tensor(t, d.cache.Device(), engine.U8, nil, 4, 4)
				require.NoError(t, d.args.Mask.SetInts(t.Context(), []int32{1, 0, 0, 0, 1, 1, 0, 0, 1, 0, 1, 0, 1, 0, 1, 1}))
			}
			batch := d.record(ids, c.tree)
			require.NoError(t, d.rec.Submit(t.Context()))
			if c.path != nil {
				d.rec.Reset()
				batch.Keep(d.rec, 0, c.path)
				if !c.unsubmitted {
					require.NoError(t, d.rec.Submit(t.Context()))
				}
				ids = nil
				for _, token := range c.path {
					ids = append(ids, int32(token))
				}
			}
			require.NoError(t, batch.Commit())
			assert.Equal(t, c.hits, d.cache.Match("", ids).Len())
		})
	}
}

func TestReplayedStepsAreOfferedOnlyIfTheyRan(t *testing.T) {
	d := newDrafter(t, attention.Tuned)
	batch := d.record([]int32{0, 0, 0, 0}, attention.Tree{Parents: []int{-1, 0, 1, 0}})
	require.NoError(t, d.rec.Submit(t.Context()))
	require.NoError(t, batch.Commit())
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for i, c := range []struct {
		submit func()
		hits   int
	}{
		{func() { require.NoError(t, d.rec.Submit(t.Context())) }, 3}, // it is still a tree
		{func() { require.ErrorIs(t, d.rec.Submit(cancelled), context.Canceled) }, 0},
		{func() {}, 0},
	} {
		ids := []int32{int32(i + 1), 0, 0, 0}
		require.NoError(t, batch.Append(d.cache.NewSequence().IDs(ids)))
		c.submit()
		require.NoError(t, batch.Commit())
		assert.Equal(t, c.hits, d.cache.Match("", ids).Len(), "replay %d", i)
	}
}
