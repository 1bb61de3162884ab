package codec

import (
	"encoding/binary"
	"math"

	"github.com/vkattn/vkattn/internal/floats"
)

// The quantizers round as GGUF's reference does, step by step in float32, so that a
// model gets the same blocks here as in a converted file.

func quantizeQ80(block []byte, values []float32) {
	inverse := putScale(block, abs(extreme(values))/127)
	for i, x := range values {
		scaled := float64(x * inverse)
		block[2+i] = byte(int32(scaled + math.Copysign(0.5, scaled)))
	}
}

// quantizeQ40 gives the extreme value the level -8, which has no opposite.
func quantizeQ40(block []byte, values []float32) {
	inverse := putScale(block, extreme(values)/-8)
	code := func(x float32) byte { return min(byte(int32(float32(x*inverse)+8.5)), 15) }
	for i, x := range values[:PackElements/2] {
		block[2+i] = code(x) | code(values[PackElements/2+i])<<4
	}
}

// extreme returns the first value of the largest magnitude, or a NaN if there is one.
func extreme(values []float32) (found float32) {
	found = values[0]
	largest := math.Float32bits(abs(found))
	for _, x := range values {
		if magnitude := math.Float32bits(abs(x)); magnitude > largest {
			found, largest = x, magnitude
		}
	}
	return found
}

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ (1 << 31)) }

// putScale stores a block's scale as f16, and returns what its values are multiplied by.
// A scale that f16 cannot hold becomes NaN, so that damage is noticed.
func putScale(block []byte, scale float32) (inverse float32) {
	if fits := abs(scale) <= floats.MaxF16; !fits {
		scale = float32(math.NaN())
	}
	binary.LittleEndian.PutUint16(block, floats.F16(scale))
	if abs(scale) >= 0x1p-126 {
		return 1 / scale
	}
	return 0
}
