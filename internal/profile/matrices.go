package profile

// MatrixSpan is a multiple of N and K in every Matrix that a Profile chooses.
const MatrixSpan = 32

// A Matrix is one cooperative multiplication, as glsl/shared/matrices.glsl sees it.
type Matrix struct {
	M int `glsl:"M"`
	N int `glsl:"N"`
	K int `glsl:"K"`
}

// Matrices says how a device multiplies cooperative matrices. The zero value is not at all.
type Matrices struct {
	// Shape and Lanes are the device's own even when it acts as a card, since
	// matrices have no form in shared memory.
	Shape Matrix
	Lanes int
	// Fragments are known of a named card. A device's come from kernel.Fragments.
	Fragments Fragments
	// Preferred means that they are used without being asked for or tuned.
	Preferred bool
	// LargestHead is the largest head size at which attention prefers them.
	LargestHead int
	// LongBurstHead is the largest at which its registers also hold 64 keys at a time.
	LongBurstHead int
	// Emulated means that the driver spells each multiplication out, so that large
	// tiles take long to compile.
	Emulated bool
}

// Present reports whether kernels can use them.
func (m Matrices) Present() bool { return m.Lanes > 0 }

// Speed returns how many of their multiply-adds count as one of an engine.Grid's Work. The
// rate that dispatches are sized by is that of cards far too old to have them.
func (m Matrices) Speed() int64 {
	if m.Preferred && !m.Emulated {
		return 8
	}
	return 1
}

func matricesOf(target, device Hardware) Matrices {
	lanes := device.Subgroups.Nearest(bestLanes(target))
	shape, ok := bestMatrix(device.Matrices, lanes)
	if !ok || len(target.Matrices) == 0 {
		return Matrices{}
	}
	m := Matrices{Shape: shape, Lanes: lanes, Fragments: device.fragments, LargestHead: 256, LongBurstHead: 128, Emulated: device.Kind == CPU}
	// Most Intel chips emulate them too, and on the others the kernels spill.
	m.Preferred = target.Kind != CPU && target.Vendor != Intel
	if target.Vendor == AMD { // larger heads spill
		m.LargestHead, m.LongBurstHead = 128, 64
	}
	return m
}

// bestMatrix returns the largest shape that kernels can use: one to four lanes
// for each of its rows, and whole octets that divide MatrixSpan.
func bestMatrix(shapes []Matrix, lanes int) (best Matrix, ok bool) {
	divides := func(n int) bool { return n >= 8 && MatrixSpan%n == 0 }
	for _, s := range shapes {
		fits := s.M > 0 && lanes >= s.M && lanes%s.M == 0 && lanes/s.M <= 4 && divides(s.N) && divides(s.K)
		if fits && s.M*s.N*s.K > best.M*best.N*best.K {
			best, ok = s, true
		}
	}
	return best, ok
}
