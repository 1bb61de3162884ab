package reference

import (
	"math"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/floats"
)

// Round returns x as a tensor of type t holds it.
func Round(t engine.DType, x float32) float32 {
	switch t {
	case engine.F16:
		return floats.FromF16(floats.F16(x))
	case engine.BF16:
		return floats.FromBF16(floats.BF16(x))
	case engine.E4M3:
		return floats.FromE4M3(floats.E4M3(x))
	case engine.E5M2:
		return floats.FromE5M2(floats.E5M2(x))
	default:
		return x
	}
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
// gives them back. For FP8, static is the k_scale or v_scale, or 0 for dynamic
// scales.
func Store(t engine.DType, values []float32, dim int, static float32) []float32 {
	held := make([]float32, len(values))
	for first := 0; first < len(values); first += dim {
		vector, inverse := values[first:first+dim], float32(1)
		if t == engine.E4M3 || t == engine.E5M2 {
			if inverse = static; static == 0 {
				inverse = 1 / dynamicScale(t, vector)
			}
		}
		for d, x := range vector {
			held[first+d] = Round(t, x/inverse) * inverse
		}
	}
	return held
}

func dynamicScale(t engine.DType, vector []float32) float32 {
	amax := 0.0
	for _, x := range vector {
		amax = max(amax, math.Abs(float64(x)))
	}
	if t == engine.E4M3 {
		return floats.ScaleFactor(float32(amax), 1, floats.MaxE4M3, 0)
	}
	return floats.ScaleFactor(float32(amax), 1, floats.MaxE5M2, 0)
}
