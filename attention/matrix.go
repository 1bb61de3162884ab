package attention

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// matrixStep is the keys that glsl/prefill_matrix.comp takes at a time.
const matrixStep = 32

// A matrixTile is the shape of one cooperative multiplication.
type matrixTile struct {
	M int `glsl:"M"`
	N int `glsl:"N"`
	K int `glsl:"K"`
}

// matrixShape returns the largest listed shape that the kernel can use: one to
// four lanes for each row, and whole octets that divide a step.
func matrixShape(f engine.Features, lanes int) (best matrixTile, ok bool) {
	divides := func(n int) bool { return n >= 8 && matrixStep%n == 0 }
	for _, s := range f.Matrices {
		fits := s.M > 0 && lanes >= s.M && lanes%s.M == 0 && lanes/s.M <= 4 && divides(s.N) && divides(s.K)
		if fits && s.M*s.N*s.K > best.M*best.N*best.K {
			best, ok = matrixTile(s), true
		}
	}
	return best, ok
}

// addMatrices sets the matrix kernel's tiling, with as many subgroups as shared
// memory allows, up to four. Larger heads would not fit the registers.
func (g *geometry) addMatrices(info engine.Info, c *Config) {
	const largestHead = 256
	tile, ok := matrixShape(info.Features, g.lanes)
	if !ok || max(c.HeadDim, c.ValueDim) > largestHead {
		return
	}
	step := matrixStep
	if info.Kind == engine.CPU { // it emulates each multiplication, which takes long to compile
		step = max(step/2, tile.N, tile.K, 8*g.lanes/tile.M)
	}
	keyLine, valueLine := kernel.RoundUp(c.HeadDim, tile.K)+8, kernel.RoundUp(c.ValueDim, tile.N)+8
	for subgroups := 4; subgroups > 0; subgroups /= 2 {
		rows := subgroups * tile.M
		shared := 2*max(step*(keyLine+valueLine), rows*keyLine) + rows*(2*(step+8)+4*(step+4))
		if width := subgroups * g.lanes; shared <= info.Limits.SharedBytes && width <= min(info.Limits.WorkgroupSize, widest) {
			g.matrixTile, g.matrix = tile, tiling{Width: width, Team: g.lanes / tile.M, Rows: 1, Step: step, rows: rows}
			return
		}
	}
}

func (g *geometry) hasMatrices() bool { return g.matrix.rows > 0 }
