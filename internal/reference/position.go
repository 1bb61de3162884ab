package reference

import (
	"math"
	"math/cmplx"
)

// Rope is a rotary embedding of the first 2*len(Freqs) elements.
type Rope struct {
	Freqs       []float64
	Interleaved bool
	Offset      int64 // is added to every position
	// Cos and Sin, if set, are [positions, len(Freqs)], and replace the angles.
	Cos, Sin []float32
}

// has reports whether a position has an angle.
func (r Rope) has(position int) bool {
	return r.Cos == nil || max(position, -position) < len(r.Cos)/len(r.Freqs)
}

// factor returns what a pair is multiplied by at a position.
func (r Rope) factor(position int64, pair int) complex128 {
	switch at := int(position)*len(r.Freqs) + pair; {
	case r.Cos == nil:
		return cmplx.Rect(1, float64(position)*r.Freqs[pair])
	case position < 0:
		return cmplx.Conj(r.factor(-position, pair))
	default:
		return complex(float64(r.Cos[at]), float64(r.Sin[at]))
	}
}

// Freqs returns the default frequencies for a rotary size.
func Freqs(theta float64, dim int) []float64 {
	freqs := make([]float64, dim/2)
	for i := range freqs {
		freqs[i] = math.Exp(-2 * float64(i) / float64(dim) * math.Log(theta))
	}
	return freqs
}

// Rotate returns x turned for a position.
func (r Rope) Rotate(x []float32, position int) []float64 {
	turned := make([]float64, len(x))
	for d := range x {
		turned[d] = float64(x[d])
	}
	for i := range r.Freqs {
		a, b := i, i+len(r.Freqs)
		if r.Interleaved {
			a, b = 2*i, 2*i+1
		}
		z := complex(turned[a], turned[b]) * r.factor(r.Offset+int64(position), i)
		turned[a], turned[b] = real(z), imag(z)
	}
	return turned
}

// Relative is T5's position bias. Table is [Buckets, heads].
type Relative struct {
	Table                []float32
	Buckets, MaxDistance int
	Bidirectional        bool
}

// bucket maps key position minus query position to a row of the table.
func (r Relative) bucket(distance int) int {
	buckets, offset, n := r.Buckets, 0, max(-distance, 0)
	if r.Bidirectional {
		buckets /= 2
		if distance > 0 {
			offset, n = buckets, distance
		}
	}
	exact := buckets / 2
	if n < exact {
		return offset + n
	}
	// The small term keeps exact powers, such as 16 of 8 to 128, from rounding down.
	far := math.Log(float64(n)/float64(exact))/math.Log(float64(r.MaxDistance)/float64(exact))*float64(buckets-exact) + 1e-9
	return offset + min(exact+int(far), buckets-1)
}
