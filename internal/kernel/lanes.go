package kernel

import (
	"cmp"

	"github.com/vkattn/vkattn/engine"
)

// PCI vendor ids.
const (
	AMD   = 0x1002
	Intel = 0x8086
)

// SubgroupSize returns the size to run at that is nearest to wanted, or to the
// best if that is zero. It returns 0 if the device's shuffles cannot be trusted.
func SubgroupSize(info engine.Info, wanted int) int {
	f, best := info.Features, 32
	if !f.Shuffle {
		return 0
	}
	if info.VendorID == Intel { // its lanes share a fixed set of registers, and kernels spill at 32
		best = f.MinSubgroupSize
	}
	return min(max(cmp.Or(wanted, best), f.MinSubgroupSize), f.MaxSubgroupSize)
}

// PrefersMatrices reports whether an untuned device should use the cooperative
// matrices that it lists. CPU drivers emulate them, as do most Intel chips, and
// on the others the kernels spill.
func PrefersMatrices(info engine.Info) bool {
	return info.Kind != engine.CPU && info.VendorID != Intel
}

// MatrixSpan is a multiple of N and K in every MatrixTile.
const MatrixSpan = 32

// A MatrixTile is one cooperative multiplication, as glsl/shared/matrices.glsl sees it.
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
