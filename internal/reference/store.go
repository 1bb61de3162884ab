package reference

import (
	"math"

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
// for dynamic scales.
func Store(t engine.DType, values []float32, dim int, static float32) []float32 {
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

func dynamicScale(c codec.Codec, vector []float32) float32 {
	amax := 0.0
	for _, x := range vector {
		amax = max(amax, math.Abs(float64(x)))
	}
	if amax == 0 || math.IsInf(amax, 0) || math.IsNaN(amax) {
		return 1
	}
	return c.Definition().Cache.Scale(float32(amax))
}
