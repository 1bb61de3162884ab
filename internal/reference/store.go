package reference

import (
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
)

// Round returns x as a tensor of type t holds it.
func Round(t engine.DType, x float32) float32 {
	if c := codec.Codec(t); c.HoldsCache() {
		return c.Definition().Cache.Round(x)
	}
	return x
}

// Slack is half a unit in the last place of an output type, for Row.Error.
func Slack(t engine.DType) float64 {
	switch t {
	case engine.F16:
		return 0x1p-11
	case engine.BF16:
		return 0x1p-8
	default:
		return 0
	}
}

// Store returns values, which are vectors of dim elements, as a cache of type t
// gives them back. For a type with scales, static is the k_scale or v_scale, or 0
// for dynamic scales. Keys and values may differ, so t is the type of either.
func Store(t engine.DType, values []float32, dim int, static float32) []float32 {
	if c := codec.Codec(t); c.IsInteger() {
		held := make([]float32, 0, len(values))
		for vector := range slices.Chunk(values, dim) {
			held = append(held, storeWhole(c, vector)...)
		}
		return held
	}
	held := make([]float32, len(values))
	for first := 0; first < len(values); first += dim {
		vector, inverse := values[first:first+dim], float32(1)
		if c := codec.Codec(t); c.Scaled() {
			if inverse = static; static == 0 {
				inverse = 1 / dynamicScale(c, vector)
			}
		}
		for d, x := range vector {
			held[first+d] = Round(t, x/inverse) * inverse
		}
	}
	return held
}

// StoreKeys is Store for the keys of a cache of type t, which holds them less the centres
// of their heads if it has integers. Without centres it is Store.
func StoreKeys(t engine.DType, keys []float32, dim int, static float32, centres []float32) []float32 {
	if len(centres) == 0 || !codec.PairOf(t).Keys.IsInteger() {
		return Store(t.Keys(), keys, dim, static)
	}
	moved := func(vectors []float32, sign float32) []float32 {
		sums := make([]float32, len(vectors))
		for i, x := range vectors {
			sums[i] = x + sign*centres[i%len(centres)]
		}
		return sums
	}
	return moved(Store(t.Keys(), moved(keys, -1), dim, static), 1)
}

// RoundedAlike reports whether got and want, which are vectors that a cache of type t gave
// back, may be roundings of inputs that differ only in their last bits.
func RoundedAlike(t engine.DType, got, want []float32, dim int) bool {
	c := codec.Codec(t)
	spacing := 2 * c.RoundingError()
	if !c.IsInteger() {
		return slices.EqualFunc(got, want, func(g, w float32) bool {
			return math.Abs(float64(g-w)) <= spacing*max(math.Abs(float64(w)), 0x1p-6)+1e-6
		})
	}
	alike := len(got) == len(want)
	for first := 0; alike && first < len(want); first += dim {
		var distance, length float64
		for i, w := range want[first:][:dim] {
			distance, length = math.Hypot(distance, float64(got[first+i]-w)), math.Hypot(length, float64(w))
		}
		alike = distance <= spacing*length
	}
	return alike
}

// storeWhole returns a vector as an integer codec gives it back.
func storeWhole(c codec.Codec, vector []float32) []float32 {
	amax := largestMagnitude(vector)
	switch {
	case math.IsInf(amax, 0) || math.IsNaN(amax):
		return slices.Repeat([]float32{float32(math.NaN())}, len(vector))
	case amax < math.Ldexp(1, codec.LeastFittedExponent):
		return make([]float32, len(vector))
	}
	_, exponent := math.Frexp(amax)
	unit := float32(math.Ldexp(1, exponent-codec.FixedPointBits))
	x, order, cache := make([]float32, (len(vector)+7)/8*8), c.Hadamard(len(vector)), c.Definition().Cache
	for i := range vector {
		x[i] = codec.Nearest(vector[i], 1/unit)
	}
	for run := range slices.Chunk(x, order) {
		hadamard(run)
	}
	scale, offset := cache.Fit(x)
	unit /= float32(order) // the transform is its own inverse, but for this factor
	scale, offset = cache.Round(scale*unit), cache.Round(offset*unit)
	for run := range slices.Chunk(x, order) {
		hadamard(run)
		for i := range run {
			run[i] *= scale
		}
		run[0] += offset * float32(order)
	}
	return x[:len(vector)]
}

// hadamard multiplies x by Sylvester's matrix: [H H; H -H], where H is that of half the order.
func hadamard(x []float32) {
	if len(x) == 1 {
		return
	}
	top, bottom := x[:len(x)/2], x[len(x)/2:]
	hadamard(top)
	hadamard(bottom)
	for i := range top {
		top[i], bottom[i] = top[i]+bottom[i], top[i]-bottom[i]
	}
}

func largestMagnitude(vector []float32) (amax float64) {
	for _, x := range vector {
		amax = max(amax, math.Abs(float64(x)))
	}
	return amax
}

func dynamicScale(c codec.Codec, vector []float32) float32 {
	amax := largestMagnitude(vector)
	if amax == 0 || math.IsInf(amax, 0) || math.IsNaN(amax) {
		return 1
	}
	return c.Definition().Cache.Scale(float32(amax))
}
