package kernel

import (
	"cmp"

	"github.com/vkattn/vkattn/engine"
)

// SubgroupSize returns the size to run at that is nearest to wanted, or to 32 if
// that is zero. It returns 0 if the device's shuffles cannot be trusted.
func SubgroupSize(f engine.Features, wanted int) int {
	if !f.Shuffle {
		return 0
	}
	return min(max(cmp.Or(wanted, 32), f.MinSubgroupSize), f.MaxSubgroupSize)
}

// MatrixSpan is a multiple of N and K in every MatrixTile.
const MatrixSpan = 32

// A MatrixTile is one cooperative multiplication, as glsl/matrices.glsl sees it.
type MatrixTile struct {
	M int `glsl:"M"`
	N int `glsl:"N"`
	K int `glsl:"K"`
}

// BestMatrixTile returns the largest listed shape that kernels can use: one to
// four lanes for each of its rows, and whole octets that divide MatrixSpan.
func BestMatrixTile(f engine.Features, lanes int) (best MatrixTile, ok bool) {
	divides := func(n int) bool { return n >= 8 && MatrixSpan%n == 0 }
	for _, s := range f.Matrices {
		fits := s.M > 0 && lanes >= s.M && lanes%s.M == 0 && lanes/s.M <= 4 && divides(s.N) && divides(s.K)
		if fits && s.M*s.N*s.K > best.M*best.N*best.K {
			best, ok = MatrixTile(s), true
		}
	}
	return best, ok
}
