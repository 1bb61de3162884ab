package model

import (
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/model/internal/network"
	"github.com/vkattn/vkattn/paged"
)

// By default, windowed layers have room for a step and for leastWindows sequences. Beside a pool
// for many more, they get 1/windowShare of its blocks.
const (
	leastWindows = 8
	windowShare  = 8
)

// shapePool gives a cache, whose type is set, the layers of a network.
func shapePool(pool *paged.Config, n *network.Network) {
	pool.Layers, pool.KVHeads, pool.HeadDim, pool.Windows = n.Layers, n.Heads.KV, n.Heads.Dim, n.Windows
	for _, l := range n.PerLayer {
		pool.PerLayer = append(pool.PerLayer, paged.LayerConfig{KVHeads: l.KVHeads, HeadDim: l.HeadDim, Reads: l.Reads, Source: l.Source})
	}
	n.FitKeyBiases(pool)
}

// sizeWindowPool gives windowed layers a smaller pool than the others, if there are both.
// Wanted is its size, or 0 for the default.
func sizeWindowPool(pool *paged.Config, wanted, stepTokens int) {
	window := slices.Max(pool.Windows)
	if window == 0 || !slices.Contains(pool.Windows, 0) || pool.BlockSize < 1 {
		return
	}
	if wanted != 0 {
		pool.WindowBlocks = wanted
		return
	}
	least := leastWindows*(kernel.CeilDiv(window, pool.BlockSize)+1) + kernel.CeilDiv(stepTokens, pool.BlockSize)
	beside := func(blocks int) paged.Config {
		sized := *pool
		sized.Blocks, sized.Bytes, sized.WindowBlocks = blocks, 0, min(blocks, max(least, blocks/windowShare))
		return sized
	}
	blocks := pool.Blocks
	if blocks == 0 {
		blocks = sort.Search(math.MaxInt32, func(blocks int) bool {
			_, bytes, err := beside(blocks + 1).Size()
			return err != nil || bytes > pool.Bytes
		})
	}
	if blocks > 0 && (pool.Blocks == 0 || pool.Bytes == 0) { // the cache explains any other sizes
		*pool = beside(blocks)
	}
}

func describePool(pool paged.Config) string {
	text := fmt.Sprintf("%d blocks of %d tokens", pool.Blocks, pool.BlockSize)
	if pool.WindowBlocks != 0 && pool.WindowBlocks != pool.Blocks {
		text += fmt.Sprintf(", or its %d WindowBlocks", pool.WindowBlocks)
	}
	return text
}
