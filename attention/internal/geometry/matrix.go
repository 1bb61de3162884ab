package geometry

import (
	"cmp"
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
	if !slices.Contains([]int{0, 1, 2, 4, 8}, s.MatrixSubgroups) {
		return invalid(`option "matrix_subgroups" is %d, want 1, 2, 4 or 8`, s.MatrixSubgroups)
	}
	m, head := p.Matrices, max(g.Heads.KeyDim, g.Heads.ValueDim)
	wanted := s.Matrices.Or(m.Preferred && head <= m.LargestHead)
	if wanted && m.Present() && g.hasSubgroups(p, s) && head <= largestMatrixHead {
		if err := g.addMatrices(p, s); err != nil {
			return err
		}
	}
	if s.Matrices == Yes && !g.HasMatrices() {
		return fmt.Errorf("%w: the device has no cooperative matrices for a head size of %d", engine.ErrUnsupported, g.Heads.KeyDim)
	}
	return nil
}

// A MatrixTile is the part of a matrix kernel's specialization that the geometry decides.
type MatrixTile struct {
	dims
	Tiling
	profile.Matrix
	Lanes int
}

// Module implements [kernel.Described], for prefill on matrices whose fragments are unknown.
func (t MatrixTile) Module() kernel.Module {
	return kernel.Module{Name: "prefill_matrix", Lanes: t.Lanes, OnlySubgroups: true}
}

// A FragmentTile is the same for the kernels that know the fragments.
type FragmentTile struct {
	MatrixTile
	Run    int `glsl:"RUN"`
	Kernel Kernel
}

// Module implements [kernel.Described].
func (t FragmentTile) Module() kernel.Module {
	return kernel.Module{Name: [...]string{"decode_fragments", "prefill_fragments"}[t.Kernel], Lanes: t.Lanes, OnlySubgroups: true}
}

// MatrixTile returns prefill's, where fragments are unknown.
func (g *Geometry) MatrixTile() MatrixTile { return g.FragmentTile(Prefill).MatrixTile }

// FragmentTile returns a kernel's, where they are known.
func (g *Geometry) FragmentTile(k Kernel) FragmentTile {
	m := &g.Matrices
	return FragmentTile{MatrixTile{dims{g.Heads.KeyDim, g.Heads.ValueDim}, *g.Tiling(k, true), m.Shape, m.Lanes}, m.Fragments.Run, k}
}

// addMatrices sets prefill's tiling on matrices: as many subgroups as shared memory
// allows, usually up to four, and then as long a burst.
func (g *Geometry) addMatrices(p *profile.Profile, s Settings) error {
	m, bursts := p.Matrices, []int{shortBurst}
	if s.Fragments == No {
		m.Fragments = profile.Fragments{}
	}
	switch head := max(g.Heads.KeyDim, g.Heads.ValueDim); {
	case s.MatrixBurst == 0 && m.Emulated:
		bursts[0] = max(shortBurst/2, m.Shape.N, m.Shape.K, 8*m.Lanes/m.Shape.M)
	case head > m.LongBurstHead && m.Fragments.Known(): // sums take most registers, and queries most shared memory
		bursts[0] = max(shortBurst/2, m.Shape.N)
	case s.MatrixBurst == longBurst, s.MatrixBurst == 0 && head <= m.LongBurstHead:
		bursts = []int{longBurst, shortBurst}
	}
	team, trial := cmp.Or(m.Fragments.Team, m.Lanes/m.Shape.M), *g
	trial.Matrices = m
	for subgroups := cmp.Or(s.MatrixSubgroups, min(4, widest/m.Lanes)); subgroups > 0; subgroups /= 2 {
		for _, burst := range bursts {
			trial.Matrix = Tiling{Width: subgroups * m.Lanes, Team: team, Rows: m.Shape.M * team / m.Lanes, Burst: burst, TileRows: subgroups * m.Shape.M}
			fits, err := trial.fits(p, Prefill)
			if fits {
				*g = trial
			}
			if fits || err != nil {
				return err
			}
		}
	}
	return nil
}

// fits reports whether the device has room for a workgroup of a kernel on matrices.
func (g *Geometry) fits(p *profile.Profile, k Kernel) (bool, error) {
	tile := g.FragmentTile(k)
	var described kernel.Described = tile
	if !g.Matrices.Fragments.Known() {
		described = tile.MatrixTile
	}
	shared, err := kernel.SharedBytes(described)
	scales := 8 * tile.Burst // which only some caches have
	return err == nil && shared+scales <= p.Limits.SharedBytes && tile.Width <= p.Limits.WorkgroupSize, err
}

// largestMatrixDecodeHead is the largest at which registers hold a burst of keys and one of values.
const largestMatrixDecodeHead = 128

// WithMatrixDecode returns g with decode on cooperative matrices, or nil where it has no such form.
// Each query takes two of their rows, so that products are nearly as exact as in f32.
func (g *Geometry) WithMatrixDecode(p *profile.Profile, s Settings) (*Geometry, error) {
	m := &g.Matrices
	if !m.Fragments.Known() || g.Matrix.Rows < 2 || s.MatrixDecode != Yes || max(g.Heads.KeyDim, g.Heads.ValueDim) > largestMatrixDecodeHead {
		return nil, nil
	}
	on := *g
	on.DecodesOnMatrices, on.Crews = true, min(4, widest/m.Lanes)
	on.Decode = Tiling{
		Width: on.Crews * m.Lanes, Team: m.Fragments.Team, Rows: g.Matrix.Rows / 2, TileRows: m.Shape.M / 2,
		Burst: max(m.Shape.K, 2*m.Fragments.Team),
	}
	on.Decode.Tiles = on.Decode.TilesFor(g.Heads.Group())
	// Its subgroups keep far more loads in flight, so half as many fill the device.
	on.Fill.Groups[Decode] = max(g.Fill.Groups[Decode]*g.Subgroups(&g.Decode)/(2*on.Crews), 1)
	fits, err := on.fits(p, Decode)
	if !fits {
		return nil, err
	}
	return &on, nil
}
