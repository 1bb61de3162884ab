package codec

import (
	"math"
	"slices"
)

// The codecs that hold a vector's Hadamard transform as whole numbers.
const (
	Int8 Codec = 9
	Int4 Codec = 10
)

// A vector is put in fixed point before its transform, which is then exact in f32.
const (
	// FixedPointBits is the width of the vector's largest magnitude.
	FixedPointBits = 16
	// LeastFittedExponent is that of the smallest such magnitude. A smaller vector is stored as zeros.
	LeastFittedExponent = -80

	largestHadamard = 128
)

var (
	int8Cache = Definition{
		Name: "int8", Include: "integers", BlockElements: 1, BlockBytes: 1,
		Cache: &Cache{Fit: fitInt8, Round: func(x float32) float32 { return x }, Error: 0x1p-7},
	}
	int4Cache = Definition{
		Name: "int4", Include: "integers", BlockElements: 2, BlockBytes: 1,
		Cache: &Cache{Fit: fitInt4, Round: bf16.Cache.Round, Error: 0x1p-3},
	}
)

// Hadamard returns how many neighbouring elements of a vector c transforms together, or 0
// if it does not. That is the largest power of two that divides its whole octets, up to 128.
func (c Codec) Hadamard(dim int) int {
	if !c.IsInteger() {
		return 0
	}
	padded := (dim + 7) / 8 * 8
	return min(padded&-padded, largestHadamard)
}

// The conversions to float32 below keep the compiler from fusing two roundings into one.

// Nearest returns x times a factor, rounded to a whole number with ties upwards.
func Nearest(x, factor float32) float32 { return floor(float32(x*factor) + 0.5) }

func floor(x float32) float32 { return float32(math.Floor(float64(x))) }

// fitInt8 gives the largest magnitude the code 127.
func fitInt8(x []float32) (scale, offset float32) {
	largest := max(-slices.Min(x), slices.Max(x), 1)
	for i := range x {
		x[i] = Nearest(x[i], 127/largest)
	}
	return largest / 127, 0
}

// int4Span is the place of a vector's greatest element; that of its least is the negative.
const int4Span = 512

// A grid gives places their codes. Its ends fall on the ends of the vector, or a little within them.
type grid struct{ slope, shift float32 }

func (g grid) code(place float32) float32 { return min(max(floor(place*g.slope+g.shift), -8), 7) }

// fitInt4 tries eight grids, and keeps the one whose codes correlate most with the places.
// With its offset, that errs less than a scale for every 32 elements would. The scale leaves
// the error at right angles to the vector, where least squares would shrink every vector.
func fitInt4(x []float32) (scale, offset float32) {
	least, count := slices.Min(x), float32(len(x))
	width := max(slices.Max(x)-least, 1)
	var places, sixteenths float32 // of their squares, so that the sum stays exact
	for i := range x {
		x[i] = Nearest(x[i]-least, 2*int4Span/width) - int4Span
		places, sixteenths = places+x[i], sixteenths+floor(x[i]*x[i]/16)
	}

	var best grid
	var covariance, variance, codeSum float32 = 0, 1, 0
	for _, reach := range [...]float32{7.5, 7.875} {
		for _, shift := range [...]float32{-0.375, -0.125, 0.125, 0.375} {
			g := grid{reach / int4Span, shift}
			var codes, squares, products float32
			for _, place := range x {
				code := g.code(place)
				codes, squares, products = codes+code, squares+code*code, products+code*place
			}
			c := float32(count*products) - float32(places*codes)
			v := float32(count*squares) - float32(codes*codes)
			if c*c*variance > covariance*covariance*v {
				best, covariance, variance, codeSum = g, c, v, codes
			}
		}
	}
	for i := range x {
		x[i] = best.code(x[i])
	}
	unit, spacing := width/(2*int4Span), float32(0)
	if covariance > 0 {
		spacing = (float32(16*count*sixteenths) - float32(places*places)) / covariance
	}
	rest := places - float32(spacing*codeSum)
	return spacing * unit, float32((rest/count+int4Span)*unit) + least
}
