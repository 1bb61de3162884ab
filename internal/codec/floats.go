package codec

import (
	"encoding/binary"
	"math"

	"github.com/vkattn/vkattn/internal/floats"
)

// The codecs that store each element as a tensor of the same name does.
const (
	F32  Codec = 1
	F16  Codec = 2
	BF16 Codec = 3
	E4M3 Codec = 4
	E5M2 Codec = 5
)

var f32 = Definition{
	Name: "f32", Include: "floats", BlockElements: 1, BlockBytes: 4,
	Cache: &Cache{Round: func(x float32) float32 { return x }},
	Weights: &Weights{Widen: func(dst []float32, blocks []byte) {
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(blocks[4*i:]))
		}
	}},
}

var (
	f16  = sixteenBits("f16", 0x1p-11, floats.F16, floats.FromF16)
	bf16 = sixteenBits("bf16", 0x1p-8, floats.BF16, floats.FromBF16)
	e4m3 = eightBits("e4m3", 0x1p-4, floats.E4M3, floats.FromE4M3, floats.MaxE4M3)
	e5m2 = eightBits("e5m2", 0x1p-3, floats.E5M2, floats.FromE5M2, floats.MaxE5M2)
)

func sixteenBits(name string, roundingError float64, encode func(float32) uint16, decode func(uint16) float32) Definition {
	return Definition{
		Name: name, Include: "floats", BlockElements: 1, BlockBytes: 2,
		Cache: &Cache{Round: func(x float32) float32 { return decode(encode(x)) }, Error: roundingError},
		Weights: &Weights{Widen: func(dst []float32, blocks []byte) {
			for i := range dst {
				dst[i] = decode(binary.LittleEndian.Uint16(blocks[2*i:]))
			}
		}},
	}
}

// eightBits scales by powers of two, which add no rounding of their own.
func eightBits(name string, roundingError float64, encode func(float32) uint8, decode func(uint8) float32, largest float32) Definition {
	return Definition{
		Name: name, Include: "floats", BlockElements: 1, BlockBytes: 1,
		Cache: &Cache{
			Round: func(x float32) float32 { return decode(encode(x)) },
			Error: roundingError,
			Scale: func(amax float32) float32 { return floats.ScaleFactor(amax, 1, largest, 0) },
		},
	}
}
