package attention

import (
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

func (g *geometry) chooseMatrices(info engine.Info, c *Config, s settings) error {
	if c.Precision == Full && (s.matrices == yes || s.halfPrecision == yes) {
		return invalid(`options "matrices" and "half_precision" multiply in f16, which Precision Full forbids`)
	}
	if s.matrices.or(kernel.PrefersMatrices(info) && c.Precision != Full) {
		g.addMatrices(info, c)
	}
	if s.matrices == yes && !g.hasMatrices() {
		return fmt.Errorf("%w: the device has no cooperative matrices for a head size of %d", engine.ErrUnsupported, c.HeadDim)
	}
	return nil
}

// addMatrices sets the matrix kernel's tiling, with as many subgroups as shared
// memory allows, up to four. Larger heads would not fit the registers.
func (g *geometry) addMatrices(info engine.Info, c *Config) {
	const largestHead = 256
	tile, ok := kernel.BestMatrixTile(info.Features, g.lanes)
	if !ok || max(c.HeadDim, c.ValueDim) > largestHead {
		return
	}
	step := kernel.MatrixSpan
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
