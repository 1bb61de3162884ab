package model

import "github.com/vkattn/vkattn/engine"

// A tile is the share of a linear layer that one workgroup computes.
type tile struct {
	// matvec.comp cuts width invocations into teams, and gives each team span
	// rows, an even number, for that many tokens.
	width, team, span, tokens int
	// A depth above zero selects matmul.comp, with square tiles of that many tokens.
	depth int
}

// rows returns the matrix rows of a workgroup.
func (t tile) rows() int {
	if t.depth > 0 {
		return t.tokens
	}
	return t.width / t.team * t.span
}

// A tiling fits the kernels to a device.
type tiling struct {
	lanes   int  // invocations that exchange values
	shuffle bool // as one subgroup, rather than through shared memory
	tile    func(lanes, tokens, columns int) tile
}

func tilingFor(info engine.Info) tiling {
	t := tiling{lanes: 32, shuffle: info.Features.Shuffle, tile: gpuTile}
	if t.shuffle {
		t.lanes = min(max(t.lanes, info.Features.MinSubgroupSize), info.Features.MaxSubgroupSize)
	}
	if info.Kind == engine.CPU {
		t.tile = cpuTile
		if !t.shuffle {
			t.lanes = 8
		}
	}
	return t
}

// subgroup returns the subgroup size to require, or 0 for none.
func (t tiling) subgroup() int {
	if t.shuffle {
		return t.lanes
	}
	return 0
}

// gpuTile keeps many loads in flight for few tokens, where memory is the limit,
// and stages tiles in shared memory for many.
func gpuTile(lanes, tokens, columns int) tile {
	team := min(lanes, 32)
	if columns < 2048 {
		team = min(lanes, 16) // a wider one would idle in the last of few passes
	}
	switch {
	case tokens == 1:
		return tile{width: 128, team: team, span: 2, tokens: 1}
	case tokens <= 4:
		return tile{width: 128, team: team, span: 4, tokens: 4}
	case tokens <= 32:
		return tile{width: 128, team: team, span: 4, tokens: 8}
	}
	return tile{width: 128, tokens: 64, depth: 32}
}

// cpuTile makes a workgroup one SIMD vector. Loads cost more than arithmetic
// there, and barriers more than either, so tiles are large and in registers.
func cpuTile(lanes, tokens, _ int) tile {
	switch {
	case tokens == 1:
		return tile{width: lanes, team: lanes, span: 32, tokens: 1}
	case tokens <= 4:
		return tile{width: lanes, team: lanes, span: 8, tokens: 4}
	}
	return tile{width: lanes, team: lanes, span: 8, tokens: 8}
}
