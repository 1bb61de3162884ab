package codec

import (
	"encoding/binary"
	"math"

	"github.com/vkattn/vkattn/internal/floats"
)

// The quantized weight types of GGUF files, under the names that they have there.
const (
	Q8_0   Codec = 16
	Q4_0   Codec = 17
	Q4_1   Codec = 18
	Q5_0   Codec = 19
	Q5_1   Codec = 20
	Q2_K   Codec = 21
	Q3_K   Codec = 22
	Q4_K   Codec = 23
	Q5_K   Codec = 24
	Q6_K   Codec = 25
	IQ4_NL Codec = 26
	IQ4_XS Codec = 27
	MXFP4  Codec = 28
)

// The types whose block is one pack. It has its scales first, and kernels read them as they are.
var (
	q80 = onePack(2, scaleOnly, quantization{
		name: "q8_0", bits: 8, zero: 128, quantize: quantizeQ80,
		codes: func(b []byte, _ int) packCodes {
			const signs = 0x80 * eachByte
			return packCodes{octet(b, 2) ^ signs, octet(b, 10) ^ signs, octet(b, 18) ^ signs, octet(b, 26) ^ signs}
		},
	})
	q40   = onePack(2, scaleOnly, quantization{name: "q4_0", bits: 4, zero: 8, codes: fourBits(2), quantize: quantizeQ40})
	q41   = onePack(4, scaleAndOffset, quantization{name: "q4_1", bits: 4, codes: fourBits(4)})
	q50   = onePack(2, scaleOnly, quantization{name: "q5_0", bits: 5, zero: 16, codes: fiveBits(2)})
	q51   = onePack(4, scaleAndOffset, quantization{name: "q5_1", bits: 5, codes: fiveBits(4)})
	iq4nl = onePack(2, scaleOnly, quantization{name: "iq4_nl", bits: 4, levels: iq4Levels, codes: fourBits(2)})
	mxfp4 = onePack(1, powerOfTwo, quantization{name: "mxfp4", bits: 4, levels: doubledE2M1, codes: fourBits(1)})
)

var (
	iq4Levels   = []int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
	doubledE2M1 = []int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}
)

func onePack(scaleBytes int, scale func([]byte, int) (float32, float32), q quantization) Definition {
	q.elements, q.bytes = PackElements, scaleBytes+4*q.bits
	q.scale, q.packScaleBytes = scale, scaleBytes
	q.putScales = func(_, ofPacks, b []byte) { copy(ofPacks, b) }
	return q.definition()
}

func scaleOnly(b []byte, _ int) (scale, minimum float32)      { return half(b, 0), 0 }
func scaleAndOffset(b []byte, _ int) (scale, minimum float32) { return half(b, 0), -half(b, 2) }

// powerOfTwo halves an E8M0 scale, since its levels are doubled.
func powerOfTwo(b []byte, _ int) (scale, minimum float32) {
	return float32(math.Ldexp(1, int(b[0])-128)), 0
}

// fourBits reads 16 bytes: their low nibbles are the first half of a pack.
func fourBits(at int) func([]byte, int) packCodes {
	return func(b []byte, pack int) packCodes {
		const nibbles = 0x0f * eachByte
		first, second := octet(b, at+16*pack), octet(b, at+16*pack+8)
		return packCodes{first & nibbles, second & nibbles, first >> 4 & nibbles, second >> 4 & nibbles}
	}
}

// fiveBits reads a word with the top bit of each code, and then fourBits.
func fiveBits(at int) func([]byte, int) packCodes {
	low := fourBits(at + 4)
	return func(b []byte, _ int) packCodes {
		codes := low(b, 0)
		for i := range codes {
			ownBit := uint64(b[at+i]) * eachByte & 0x8040201008040201 // byte k keeps bit k
			codes[i] |= (ownBit + 0x7f*eachByte) >> 3 & (0x10 * eachByte)
		}
		return codes
	}
}

// The types whose block is eight packs. Small integers, for 16 or 32 weights each,
// multiply the block's f16 scale. Kernels get those as bytes, but for Q4_K and Q5_K.
var (
	q2k = quantization{
		name: "q2_k", elements: 256, bytes: 84, bits: 2, blockScaleBytes: 4, packScaleBytes: 2,
		codes: func(b []byte, pack int) packCodes { return fields(b[16:], pack, 2) },
		scale: func(b []byte, i int) (scale, minimum float32) {
			return half(b, 80) * float32(b[i/16]&15), half(b, 82) * float32(b[i/16]>>4)
		},
		putScales: func(ofBlock, ofPacks, b []byte) {
			copy(ofBlock, b[80:])
			copy(ofPacks, b)
		},
	}.definition()

	q3k = signedScales(108, 16, q3kScale, quantization{
		name: "q3_k", bytes: 110, bits: 3, zero: 4,
		codes: func(b []byte, pack int) packCodes { return joined(fields(b[32:], pack, 2), fields(b, pack, 1), 2) },
	})

	q4k = sixBitScales(quantization{
		name: "q4_k", bytes: 144, bits: 4,
		codes: func(b []byte, pack int) packCodes { return fields(b[16:], pack, 4) },
	})

	q5k = sixBitScales(quantization{
		name: "q5_k", bytes: 176, bits: 5,
		codes: func(b []byte, pack int) packCodes { return joined(fields(b[48:], pack, 4), fields(b[16:], pack, 1), 4) },
	})

	q6k = signedScales(208, 16, func(b []byte, i int) int8 { return int8(b[192+i]) }, quantization{
		name: "q6_k", bytes: 210, bits: 6, zero: 32,
		codes: func(b []byte, pack int) packCodes {
			low := fields(b[pack/4*64+pack%2*32:], pack/2%2, 4) // 64 bytes hold two packs below two more
			return joined(low, fields(b[128:], pack, 2), 4)
		},
	})

	iq4xs = signedScales(0, 32, iq4xsScale, quantization{name: "iq4_xs", bytes: 136, bits: 4, levels: iq4Levels, codes: fourBits(8)})
)

// signedScales completes a type with an f16 at that byte, and a factor for each run of elements.
func signedScales(at, run int, factor func(block []byte, i int) int8, q quantization) Definition {
	q.elements, q.blockScaleBytes, q.packScaleBytes = 256, 2, PackElements/run
	q.scale = func(b []byte, i int) (scale, minimum float32) { return half(b, at) * float32(factor(b, i/run)), 0 }
	q.putScales = func(ofBlock, ofPacks, b []byte) {
		copy(ofBlock, b[at:])
		for i := range ofPacks {
			ofPacks[i] = byte(factor(b, i))
		}
	}
	return q.definition()
}

func q3kScale(b []byte, i int) int8 {
	low, high := b[96+i%8]>>(i/8*4)&15, b[104+i%4]>>(i/4*2)&3
	return int8(low|high<<4) - 32
}

func iq4xsScale(b []byte, i int) int8 {
	low, high := b[4+i/2]>>(i%2*4)&15, b[2+i/4]>>(i%4*2)&3
	return int8(low|high<<4) - 32
}

// sixBitScales completes Q4_K or Q5_K. Kernels read all of a block's scales as one quad:
// the two f16, and three words with a nibble for each pack. Those hold the low bits of its
// scale, the low bits of its minimum, and the two high bits of both.
func sixBitScales(q quantization) Definition {
	q.elements, q.blockScaleBytes = 256, QuadBytes
	q.scale = func(b []byte, i int) (scale, minimum float32) {
		s, m := sixBitPair(b, i/PackElements)
		return half(b, 0) * float32(s), half(b, 2) * float32(m)
	}
	q.putScales = func(ofBlock, _, b []byte) {
		var scales, minimums, highs uint32
		for pack := range 8 {
			s, m := sixBitPair(b, pack)
			scales |= uint32(s&15) << (4 * pack)
			minimums |= uint32(m&15) << (4 * pack)
			highs |= uint32(s>>4|m>>4<<2) << (4 * pack)
		}
		copy(ofBlock, b[:4])
		for i, word := range [...]uint32{scales, minimums, highs} {
			binary.LittleEndian.PutUint32(ofBlock[4+4*i:], word)
		}
	}
	return q.definition()
}

// sixBitPair reads 12 bytes. The last four packs have their high bits above the first four's.
func sixBitPair(b []byte, pack int) (scale, minimum byte) {
	scale, minimum = b[4+pack%4], b[8+pack%4]
	if pack < 4 {
		return scale & 63, minimum & 63
	}
	lows := b[12+pack%4]
	return lows&15 | scale>>6<<4, lows>>4 | minimum>>6<<4
}

// fields reads a pack from runs of 32 bytes, each of which holds 8/bits packs, the first lowest.
func fields(b []byte, pack, bits int) packCodes {
	b = b[pack*bits/8*PackElements:]
	shift, mask := pack*bits%8, uint64(1<<bits-1)*eachByte
	return packCodes{octet(b, 0) >> shift & mask, octet(b, 8) >> shift & mask, octet(b, 16) >> shift & mask, octet(b, 24) >> shift & mask}
}

func joined(low, high packCodes, lowBits int) packCodes {
	for i := range low {
		low[i] |= high[i] << lowBits
	}
	return low
}

func octet(b []byte, at int) uint64 { return binary.LittleEndian.Uint64(b[at:]) }
func half(b []byte, at int) float32 { return floats.FromF16(binary.LittleEndian.Uint16(b[at:])) }
