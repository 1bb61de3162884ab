package floats

import "math"

// maxScaleExponent keeps a scale and its inverse finite and normal.
const maxScaleExponent = 126

// ScaleFactor returns 2^(e-margin), where e is the largest integer with
// amax*2^e <= fpMax. The exponent is clamped to [-126, 126]. An amax that is
// not positive and finite gives old. fpMax must be positive and finite.
func ScaleFactor(amax, old, fpMax float32, margin int) float32 {
	if !(amax > 0 && amax <= math.MaxFloat32) {
		return old
	}
	amaxFraction, amaxExponent := math.Frexp(float64(amax))
	limitFraction, limitExponent := math.Frexp(float64(fpMax))
	exponent := limitExponent - amaxExponent
	if amaxFraction > limitFraction {
		exponent--
	}
	// Clamping the margin rather than the difference cannot overflow.
	exponent -= min(max(margin, exponent-maxScaleExponent), exponent+maxScaleExponent)
	return math.Float32frombits(uint32(exponent+exponentBias) << fractionBits)
}
