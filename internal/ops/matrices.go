package ops

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// A matrixTile is what a workgroup of glsl/model/matmul_matrix.comp computes, and how its subgroups share that.
type matrixTile struct {
	Width       int `glsl:"WIDTH"`
	Tokens      int `glsl:"TOKENS"`
	Span        int `glsl:"SPAN"`
	Depth       int `glsl:"DEPTH"`
	TokenShares int `glsl:"TOKEN_SHARES"`
	Slices      int `glsl:"SLICES"`
	Buffers     int `glsl:"BUFFERS"`
}

// matrixTile returns the tile for a step of that many tokens. Few tokens give few tiles,
// so those are smaller, and deeper: memory is then the limit, and wants many loads in flight.
func (t Tiling) matrixTile(fusion fusionSpec, tokens int) tile {
	m, size := t.matrices, t.sizes[OnMatrices]
	side, depth := size.Rows, size.Depth
	sliced := tokens <= 32 || side == 32
	switch {
	case m.Emulated:
	case sliced:
		side, depth = 32, 256
	case tokens <= 128:
		side, depth = min(side, 64), 128
	}
	subgroups := 4
	if side > 64 {
		subgroups = 8
	}
	s := matrixSpec{fusion, m.Shape, matrixTile{subgroups * m.Lanes, side, side, depth, 2, 1, 2}, m.Lanes}
	if sliced {
		s.TokenShares, s.Slices = 1, subgroups
	}
	for s.stagedBytes() > t.limits.SharedBytes {
		if s.Buffers == 1 {
			s.Depth /= 2
		}
		s.Buffers = 1
	}
	return tile{s, s.Span, s.Tokens, s.Depth}
}

func (t matrixTile) stagedBytes() int {
	return t.Buffers * (t.Tokens + t.Span) * (2*t.Depth + codec.QuadBytes)
}

type matrixSpec struct {
	fusionSpec
	profile.Matrix
	matrixTile
	lanes int
}

func (s matrixSpec) Module() kernel.Module {
	return kernel.Module{Name: "matmul_matrix", Lanes: s.lanes, OnlySubgroups: true}
}

func (s matrixSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) {
	return kernel.Pipeline(d, s)
}

type narrowSpec struct {
	Width int  `glsl:"WIDTH"`
	Team  int  `glsl:"TEAM"`
	Norm  bool `glsl:"NORM"`
}

func (s narrowSpec) Module() kernel.Module {
	return kernel.Module{Name: "narrow", Lanes: s.Team, OnlySubgroups: true}
}

// narrow returns the kernel that makes the inputs of s.
func (s matrixSpec) narrow(p *profile.Profile) narrowSpec {
	width := min(8*s.lanes, p.Limits.WorkgroupSize)
	return narrowSpec{width, s.lanes, s.Norm}
}

// deepest is a multiple of every matrixTile's Depth.
const deepest = 512

// narrowedQuads returns the length of a token's row in f16. It has whole steps, and then
// a cache line that ends with its factor.
func narrowedQuads(columns int) int { return kernel.RoundUp(columns, deepest)/8 + 8 }

// narrowed records the tokens of in as the matrix kernel wants them, and returns that
// memory. The next call reuses it.
func (p *Pass) narrowed(s matrixSpec, l *Linear, in *engine.Tensor) engine.Range {
	pipeline, err := kernel.Pipeline(p.Rec.Device(), s.narrow(kernel.Profile(p.Rec.Device())))
	p.Rec.Fail(err)
	quads := narrowedQuads(l.Columns)
	rowBytes := int64(quads) * codec.QuadBytes
	if size := int64(in.Dim(0)) * rowBytes; p.halves.Size() < size {
		p.halves = p.Rec.Scratch(size)
	}
	if p.Rec.Err() != nil {
		return engine.Range{}
	}
	for first, tokens := range p.tokenRuns(in.Dim(0), max(l.Columns, 4*quads), floatWork(2*l.Columns)) {
		p.Rec.Dispatch(pipeline, engine.Grid{X: 1, Y: tokens, Work: floatWork(2*l.Columns) * int64(tokens)},
			engine.Bind("Inputs", rowsOf(in, first, tokens)), kernel.Optional("Gains", l.Gains.Range()),
			engine.Bind("Halves", p.halves.Sub(int64(first)*rowBytes, int64(tokens)*rowBytes)),
			count("octets", l.Columns/8), count("tokenQuads", quads), engine.Float("epsilon", p.epsilon))
	}
	return p.halves
}
