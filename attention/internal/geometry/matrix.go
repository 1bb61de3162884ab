package geometry

import (
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// largestMatrixHead is the largest head whose sums fit any device's registers.
const largestMatrixHead = 256

// HasMatrices reports whether prefill can run on cooperative matrices.
func (g *Geometry) HasMatrices() bool { return g.Matrix.TileRows > 0 }

func (g *Geometry) chooseMatrices(p *profile.Profile, s Settings) error {
	m, head := p.Matrices, max(g.Heads.KeyDim, g.Heads.ValueDim)
	wanted := s.Matrices.Or(m.Preferred && head <= m.LargestHead)
	if wanted && m.Present() && g.hasSubgroups(p, s) && head <= largestMatrixHead {
		if err := g.addMatrices(m, p.Limits); err != nil {
			return err
		}
	}
	if s.Matrices == Yes && !g.HasMatrices() {
		return fmt.Errorf("%w: the device has no cooperative matrices for a head size of %d", engine.ErrUnsupported, g.Heads.KeyDim)
	}
	return nil
}

// A matrixTile is as much of the matrix kernel's specialization as sizes its shared memory.
type matrixTile struct {
	dims
	Tiling
	profile.Matrix
	lanes int
}

func (t matrixTile) Module() kernel.Module {
	return kernel.Module{Name: "prefill_matrix", Lanes: t.lanes, OnlySubgroups: true}
}

// addMatrices sets the matrix kernel's tiling, with as many subgroups as shared
// memory allows, up to four.
func (g *Geometry) addMatrices(m profile.Matrices, limits profile.Limits) error {
	burst := profile.MatrixSpan
	if m.Emulated {
		burst = max(burst/2, m.Shape.N, m.Shape.K, 8*m.Lanes/m.Shape.M)
	}
	for subgroups := 4; subgroups > 0; subgroups /= 2 {
		t := Tiling{Width: subgroups * m.Lanes, Team: m.Lanes / m.Shape.M, Rows: 1, Burst: burst, TileRows: subgroups * m.Shape.M}
		shared, err := kernel.SharedBytes(matrixTile{dims{g.Heads.KeyDim, g.Heads.ValueDim}, t, m.Shape, m.Lanes})
		if err != nil {
			return err
		}
		if shared <= limits.SharedBytes && t.Width <= min(limits.WorkgroupSize, widest) {
			g.Matrix, g.Matrices = t, m
			break
		}
	}
	return nil
}
