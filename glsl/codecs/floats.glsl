// floats.glsl: the codecs F32, F16, BF16, E4M3 and E5M2, and the pattern for others.
//
// The generated dispatch includes a codec under CACHE_CODECS or WEIGHT_CODECS, and
// no kernel wants both. Only a codec that serves both needs to test them. `codec`
// is a specialization constant, so a test of it costs nothing.
// Reference: internal/codec/floats.go.

#include "codecs/halves.glsl"

vec4 widenHalves(uint codec, uvec2 words) {
    return codec == BF16 ? uintBitsToFloat(uvec4(words << 16, words & 0xffff0000u)).xzyw : widenF16(words);
}

#ifdef CACHE_CODECS

// Encode returns the nearest codes, with zeros above each. Zero has the code 0.
uvec4 floatsEncode(uint codec, vec4 x) { return encode(codec, x); }

// Decode returns the exact values of codes, and ignores the bits above each.
vec4 floatsDecode(uint codec, uvec4 codes) { return decode(codec, codes); }

// widenBytes reads FP8 as f16. E4M3 keeps its exponent field, and so comes out 256 times too small.
vec4 widenBytes(uint codec, uint word) {
    if (!FAST_UNPACK) return decode(codec, splitBytes(word));
    uvec2 halves = uvec2(word << 8, word) & 0xff00ff00u;
    if (codec == E4M3) {
        // Adding one carries out of a NaN's seven bits, into the top of its f16 exponent.
        uint magnitudes = word & 0x7f7f7f7fu;
        magnitudes |= (magnitudes + 0x01010101u) & 0x80808080u;
        halves = halves & 0x80008000u | uvec2(magnitudes << 7, magnitudes >> 1) & 0x7f807f80u;
    }
    return vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y)).xzyw;
}

// Widen is the inner loop of attention. It decodes eight codes of at most 16 bits,
// packed from the low bits of words.x on, into their values divided by Gain.
Octet floatsWiden(uint codec, uvec4 words) {
    if (typeBytes(codec) == 1) return Octet(widenBytes(codec, words.x), widenBytes(codec, words.y));
    return Octet(widenHalves(codec, words.xy), widenHalves(codec, words.zw));
}

float floatsGain(uint codec) { return codec == E4M3 && FAST_UNPACK ? 256.0 : 1.0; }

// Scale, for codecs with scales, returns what a vector is multiplied by before it
// is encoded, and then the inverse. amax, its largest magnitude, is a normal number.
vec2 floatsScale(uint codec, float amax) {
    int exponent = scaleExponent(floatBitsToUint(amax), largestValue(codec), 0);
    return vec2(powerOfTwo(exponent), powerOfTwo(-exponent));
}

#endif
#ifdef WEIGHT_CODECS

// Weights returns the exact values of one octet of a row of `octets`. The row
// starts at quad `row`, and is read through weightQuad, weightPair and weightWord.
Octet floatsWeights(uint codec, uint row, uint octets, uint octet) {
    if (codec == F32) return Octet(uintBitsToFloat(weightQuad(row + 2 * octet)), uintBitsToFloat(weightQuad(row + 2 * octet + 1)));
    uvec4 words = weightQuad(row + octet);
    return Octet(widenHalves(codec, words.xy), widenHalves(codec, words.zw));
}

#endif
