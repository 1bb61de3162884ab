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
	spills := info.VendorID == kernel.AMD && max(c.HeadDim, c.ValueDim) > 128
	if s.matrices.or(kernel.PrefersMatrices(info) && !spills && c.Precision != Full) {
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
	// These are in bytes, as glsl/attention/prefill_matrix.comp lays them out.
	keyLine, rowLine := 2*kernel.RoundUp(c.HeadDim, tile.K)+16, max(4*step, 4*tile.N+2*step)+16
	keysAndValues := step*keyLine + kernel.RoundUp(c.ValueDim, tile.N)*(2*step+16)
	for subgroups := 4; subgroups > 0; subgroups /= 2 {
		rows := subgroups * tile.M
		shared := max(keysAndValues, rows*keyLine) + rows*rowLine
		if width := subgroups * g.lanes; shared <= info.Limits.SharedBytes && width <= min(info.Limits.WorkgroupSize, widest) {
			g.matrixTile, g.matrix = tile, tiling{Width: width, Team: g.lanes / tile.M, Rows: 1, Step: step, rows: rows}
			return
		}
	}
}

func (g *geometry) hasMatrices() bool { return g.matrix.rows > 0 }
