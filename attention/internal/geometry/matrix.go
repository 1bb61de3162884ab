package geometry

import (
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// largestMatrixHead is the largest head whose sums fit any device's registers.
const largestMatrixHead = 256

// The keys of the matrix kernel's tile.
const shortBurst, longBurst = profile.MatrixSpan, 2 * profile.MatrixSpan

// HasMatrices reports whether prefill can run on cooperative matrices.
func (g *Geometry) HasMatrices() bool { return g.Matrix.TileRows > 0 }

func (g *Geometry) chooseMatrices(p *profile.Profile, s Settings) error {
	if !slices.Contains([]int{0, shortBurst, longBurst}, s.MatrixBurst) {
		return invalid(`option "matrix_step" is %d, want %d or %d`, s.MatrixBurst, shortBurst, longBurst)
	}
	m, head := p.Matrices, max(g.Heads.KeyDim, g.Heads.ValueDim)
	wanted := s.Matrices.Or(m.Preferred && head <= m.LargestHead)
	if wanted && m.Present() && g.hasSubgroups(p, s) && head <= largestMatrixHead {
		if err := g.addMatrices(p, s.MatrixBurst); err != nil {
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

// addMatrices sets the matrix kernel's tiling: as many subgroups as shared memory
// allows, up to four, and then as long a burst, up to the given one.
func (g *Geometry) addMatrices(p *profile.Profile, longest int) error {
	m, bursts := p.Matrices, []int{shortBurst}
	switch head := max(g.Heads.KeyDim, g.Heads.ValueDim); {
	case longest == 0 && m.Emulated:
		bursts[0] = max(shortBurst/2, m.Shape.N, m.Shape.K, 8*m.Lanes/m.Shape.M)
	case longest == longBurst, longest == 0 && head <= m.LongBurstHead:
		bursts = []int{longBurst, shortBurst}
	}
	for subgroups := 4; subgroups > 0; subgroups /= 2 {
		for _, burst := range bursts {
			t := Tiling{Width: subgroups * m.Lanes, Team: m.Lanes / m.Shape.M, Rows: 1, Burst: burst, TileRows: subgroups * m.Shape.M}
			shared, err := kernel.SharedBytes(matrixTile{dims{g.Heads.KeyDim, g.Heads.ValueDim}, t, m.Shape, m.Lanes})
			if err != nil || shared <= p.Limits.SharedBytes && t.Width <= min(p.Limits.WorkgroupSize, widest) {
				g.Matrix, g.Matrices = t, m
				return err
			}
		}
	}
	return nil
}
