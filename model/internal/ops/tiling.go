package ops

import (
	"cmp"

	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// A tile is the share of a linear layer that one workgroup computes.
type tile struct {
	// matvec.comp cuts width invocations into teams, and gives each team span
	// rows, an even number, for that many tokens. A run above zero is its RUN.
	width, team, span, tokens, run int
	// A depth above zero selects matmul.comp, with square tiles of that many tokens.
	depth int
	// If it is set, matmul_matrix.comp gives each team a token, and span rows to all.
	matrix profile.Matrix
}

// rows returns the matrix rows of a workgroup.
func (t tile) rows() int {
	switch {
	case t.matrix.M > 0:
		return t.span
	case t.depth > 0:
		return t.tokens
	default:
		return t.width / t.team * t.span
	}
}

// A Tiling fits the kernels to a device.
type Tiling struct {
	lanes      int  // invocations that exchange values
	shuffle    bool // as one subgroup, rather than through shared memory
	texels     bool
	fastUnpack bool // see kernel.FastUnpack
	tile       func(lanes, tokens, columns int) tile
}

// portableTiling needs nothing optional of a device.
func portableTiling() Tiling { return Tiling{lanes: 32, tile: gpuTile} }

// tilingFor returns the profile's tiling without cooperative matrices. It keeps its
// shape on a device that lacks subgroups of that size.
func tilingFor(p *profile.Profile) Tiling {
	t := Tiling{lanes: cmp.Or(p.Lanes, 32), shuffle: p.Lanes > 0 && p.Shuffles(p.Lanes) > 0, texels: p.Texels, tile: gpuTile}
	if p.ForCPU() {
		t.lanes, t.tile = cmp.Or(p.Lanes, 8), cpuTile
	}
	return t
}

// withMatrices returns t with cooperative matrices for more than 16 tokens, if
// the device has them.
func (t Tiling) withMatrices(m profile.Matrices) (Tiling, bool) {
	if !m.Present() {
		return t, false
	}
	shape := m.Shape
	width, few := max(min(4*m.Lanes, 128), m.Lanes), t.tile
	many := tile{width: width, team: m.Lanes / shape.M, span: 64, tokens: width / m.Lanes * shape.M, depth: profile.MatrixSpan, matrix: shape}
	if m.Emulated { // large tiles take long to compile
		many.span, many.depth = 2*shape.N, 2*shape.K
	}
	t.tile = func(lanes, tokens, columns int) tile {
		if tokens > 16 {
			return many
		}
		return few(lanes, tokens, columns)
	}
	return t, true
}

// subgroup returns the subgroup size to require, or 0 for none.
func (t Tiling) subgroup() int {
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
func cpuTile(lanes, tokens, columns int) tile {
	passes := kernel.CeilDiv(columns, 8*lanes)
	if tokens == 1 {
		return tile{width: lanes, team: lanes, span: 32, tokens: 1, run: kernel.EvenShare(passes, 24)}
	}
	return tile{width: lanes, team: lanes, span: 16, tokens: 4, run: kernel.EvenShare(passes, 9)}
}
