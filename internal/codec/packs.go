package codec

import "encoding/binary"

// PackElements is the size of a pack: the weights that a lane loads and scales together.
const PackElements = 32

// packCodes are the codes of a pack, a byte each, in the order of little-endian memory.
type packCodes [PackElements / 8]uint64

// eachByte times a byte repeats it eight times.
const eachByte = 0x0101010101010101

// A quantization is a codec whose weights are scale*level - minimum, where a code of a
// few bits names the level. It says how a file's block holds these.
//
// A device holds a row as planes, each of which has one field of every pack or block,
// so that loads are aligned and neighbouring lanes read neighbouring memory. They are
// the codes' low bits, their high bits, the blocks' scales and the packs' scales.
// Codes of 8 bits have a plane for each half of the pack instead.
// glsl/codecs/packs.glsl reads them.
type quantization struct {
	name            string
	elements, bytes int // of a block
	bits            int // of a code

	codes  func(block []byte, pack int) packCodes
	zero   int    // the code of level 0, if levels are evenly spaced
	levels []int8 // or else the level of each code
	// scale returns what applies to a block's element.
	scale func(block []byte, element int) (scale, minimum float32)

	// putScales gives a block's scales the form that kernels read, of these sizes.
	putScales                       func(ofBlock, ofPacks, block []byte)
	blockScaleBytes, packScaleBytes int

	quantize func(block []byte, values []float32)
}

func (q quantization) definition() Definition {
	packs := q.elements / PackElements
	weights := &Weights{
		Widen: q.widen, Repack: q.repack,
		PackedBytes: q.elements*q.bits/8 + q.blockScaleBytes + packs*q.packScaleBytes,
	}
	if q.quantize != nil {
		weights.Quantize = func(blocks []byte, values []float32) {
			for ; len(values) > 0; blocks, values = blocks[q.bytes:], values[q.elements:] {
				q.quantize(blocks[:q.bytes], values[:q.elements])
			}
		}
	}
	return Definition{Name: q.name, Include: "packs", BlockElements: q.elements, BlockBytes: q.bytes, Weights: weights}
}

func (q *quantization) widen(dst []float32, blocks []byte) {
	for ; len(dst) > 0; dst, blocks = dst[q.elements:], blocks[q.bytes:] {
		var codes packCodes
		var scale, minimum float32
		for i := range q.elements {
			if i%PackElements == 0 {
				codes = q.codes(blocks, i/PackElements)
			}
			if i%16 == 0 {
				scale, minimum = q.scale(blocks, i)
			}
			code := byte(codes[i%PackElements/8] >> (i % 8 * 8))
			dst[i] = float32(scale*q.level(code)) - minimum // the conversion forbids a fused operation
		}
	}
}

func (q *quantization) level(code byte) float32 {
	if q.levels != nil {
		return float32(q.levels[code])
	}
	return float32(int(code) - q.zero)
}

func (q *quantization) repack(row, blocks []byte) {
	count, packsEach := len(blocks)/q.bytes, q.elements/PackElements
	lowBits := min(q.bits&^1, 4)
	highBits := q.bits - lowBits

	packs := count * packsEach
	low, high := row, row[4*lowBits*packs:]
	ofBlocks := high[4*highBits*packs:]
	ofPacks := ofBlocks[q.blockScaleBytes*count:]
	for ; len(blocks) > 0; blocks = blocks[q.bytes:] {
		for pack := range packsEach {
			codes := q.codes(blocks, pack)
			if q.bits == 8 {
				putOctets(low, codes[0], codes[1])
				putOctets(high, codes[2], codes[3])
			} else {
				putBits(low, &codes, 0, lowBits)
				putBits(high, &codes, lowBits, highBits)
			}
			low, high = low[4*lowBits:], high[4*highBits:]
		}
		q.putScales(ofBlocks[:q.blockScaleBytes], ofPacks[:packsEach*q.packScaleBytes], blocks)
		ofBlocks, ofPacks = ofBlocks[q.blockScaleBytes:], ofPacks[packsEach*q.packScaleBytes:]
	}
}

func putOctets(dst []byte, first, second uint64) {
	binary.LittleEndian.PutUint64(dst, first)
	binary.LittleEndian.PutUint64(dst[8:], second)
}

// putBits writes a field of each code, of 0, 1, 2 or 4 bits, as that many words. Four
// neighbouring codes lie in the four bytes of a word, and the next four just above them,
// so that one shift and one mask give a kernel the operand of an integer dot product.
func putBits(dst []byte, codes *packCodes, first, bits int) {
	if bits == 0 {
		return
	}
	mask := uint64(1<<bits-1) * eachByte
	var word uint32
	shift := 0
	for _, octet := range codes {
		fields := octet >> first & mask
		word |= (uint32(fields) | uint32(fields>>32)<<bits) << shift
		shift += 2 * bits
		if shift == 8 {
			binary.LittleEndian.PutUint32(dst, word)
			dst, word, shift = dst[4:], 0, 0
		}
	}
}
