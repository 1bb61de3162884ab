// pairs.glsl: widens a cache's codes to f16, exactly and two at a time, for cooperative
// matrices. A pair is the same code of each half of a word, so elements come out of order.
// The results are those of cacheWiden under FAST_UNPACK. Every cache codec but F32 and BF16 needs a case here.
#ifndef PAIRS_GLSL
#define PAIRS_GLSL

#include "generated/codecs.glsl"

uint wordPairs(uint codec) { return max(16 / CODE_BITS(codec), 1); }

// codePair returns, as two f16, the i-th code of each half of a word.
uint codePair(uint codec, uint word, uint i) {
    if (codec == F16) return word;
    if (codec == INT8 || codec == INT4) {
        // From 1,024 on, an f16's low bits are its value.
        uint bits = CODE_BITS(codec), zero = (0x6400u | 1u << bits - 1) * 0x10001u;
        precise f16vec2 pair = unpackFloat2x16(word >> i * bits & ((1u << bits) - 1) * 0x10001u ^ zero) - unpackFloat2x16(zero);
        return packFloat2x16(pair);
    }
    uint halves = word << 8 * (1 - i);
    if (codec == E5M2) return halves & 0xff00ff00u;
    uint magnitudes = word & 0x7f7f7f7fu; // as in widenBytes
    magnitudes |= (magnitudes + 0x01010101u) & 0x80808080u;
    return halves & 0x80008000u | (i == 0 ? magnitudes << 7 : magnitudes >> 1) & 0x7f807f80u;
}

// pairAt returns pair p of some words, and pairedElement which of their elements the x-th f16 is.
uint pairAt(uint codec, uvec4 words, uint p) { return codePair(codec, words[p / wordPairs(codec)], p % wordPairs(codec)); }

uint pairedElement(uint codec, uint x) {
    uint pairs = wordPairs(codec);
    return x / (2 * pairs) * 2 * pairs + x % 2 * pairs + x / 2 % pairs;
}

#endif
