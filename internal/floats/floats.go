// Package floats converts between float32 and the narrow formats that tensors
// are stored in. glsl/shared/formats.glsl does the same in shaders, bit for bit.
//
// Encoding rounds to nearest, ties to even. A NaN stays a NaN and keeps its
// sign, but not its payload.
package floats

import "math"

// The largest finite value of each saturating format.
const (
	MaxF16  = 65504
	MaxE4M3 = 448
	MaxE5M2 = 57344
)

// The layout of a float32.
const (
	signBit      = 1 << 31
	fractionBits = 23
	fractionMask = 1<<fractionBits - 1
	exponentBias = 127
	infinityBits = 0xff << fractionBits
	quietNaNBits = infinityBits | 1<<(fractionBits-1)
)

// F16 encodes x as IEEE binary16. Overflow and infinities saturate.
func F16(x float32) uint16 {
	bits := math.Float32bits(x)
	return uint16(bits>>16&0x8000 | narrow(bits&^signBit, 10, 15, 0x7bff, 0x7e00))
}

// FromF16 decodes IEEE binary16 exactly.
func FromF16(code uint16) float32 {
	sign, magnitude := uint32(code&0x8000)<<16, uint32(code&0x7fff)
	switch {
	case magnitude > 0x7c00:
		return math.Float32frombits(sign | quietNaNBits)
	case magnitude == 0x7c00:
		return math.Float32frombits(sign | infinityBits)
	}
	return math.Float32frombits(sign | widen(magnitude, 10, 15))
}

// BF16 encodes x as bfloat16. Infinities are kept, and the few finite values
// that round past the largest bfloat16 become infinite.
func BF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if bits&^signBit > infinityBits {
		return uint16((bits&signBit | quietNaNBits) >> 16)
	}
	return uint16(roundShift(bits, 16))
}

// FromBF16 decodes bfloat16 exactly.
func FromBF16(code uint16) float32 {
	return math.Float32frombits(uint32(code) << 16)
}

// E4M3 encodes x as FP8 E4M3FN. Overflow and infinities saturate.
func E4M3(x float32) uint8 {
	bits := math.Float32bits(x)
	return uint8(bits>>24&0x80 | narrow(bits&^signBit, 3, 7, 0x7e, 0x7f))
}

// FromE4M3 decodes FP8 E4M3FN exactly. The format has no infinity.
func FromE4M3(code uint8) float32 {
	sign, magnitude := uint32(code&0x80)<<24, uint32(code&0x7f)
	if magnitude == 0x7f {
		return math.Float32frombits(sign | quietNaNBits)
	}
	return math.Float32frombits(sign | widen(magnitude, 3, 7))
}

// E5M2 encodes x as FP8 E5M2. Overflow and infinities saturate.
func E5M2(x float32) uint8 {
	bits := math.Float32bits(x)
	return uint8(bits>>24&0x80 | narrow(bits&^signBit, 2, 15, 0x7b, 0x7e))
}

// FromE5M2 decodes FP8 E5M2, the upper byte of a binary16, exactly.
func FromE5M2(code uint8) float32 {
	return FromF16(uint16(code) << 8)
}

// narrow rounds the bits of a non-negative float32 to a format with the given
// fraction width and exponent bias, whose largest finite code is largest.
func narrow(magnitude, width, bias, largest, nan uint32) uint32 {
	if magnitude > infinityBits {
		return nan
	}
	exponent, lowest := magnitude>>fractionBits, exponentBias-bias+1
	if exponent >= lowest {
		// A carry out of the fraction lands in the exponent, as it should.
		return min(roundShift(magnitude-(lowest-1)<<fractionBits, fractionBits-width), largest)
	}
	significand := magnitude&fractionMask | 1<<fractionBits
	return roundShift(significand, min(fractionBits-width+lowest-exponent, 31))
}

// widen gives the float32 bits of a finite, non-negative code.
func widen(magnitude, width, bias uint32) uint32 {
	if magnitude>>width == 0 {
		step := math.Float32frombits((exponentBias + 1 - bias - width) << fractionBits)
		return math.Float32bits(float32(magnitude) * step)
	}
	return magnitude<<(fractionBits-width) + (exponentBias-bias)<<fractionBits
}

// roundShift divides by 2^shift, rounding to nearest even.
func roundShift(value, shift uint32) uint32 {
	return (value + (1<<(shift-1) - 1) + value>>shift&1) >> shift
}
