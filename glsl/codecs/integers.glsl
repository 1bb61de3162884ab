// integers.glsl: the codecs INT8 and INT4, whose codes are whole numbers in two's
// complement. floats.glsl explains the functions, and cache/fit.glsl chooses the codes.
// Reference: internal/codec/integers.go.

// Encode takes whole numbers within the codec's range. Past 2^23 a float's low bits are its value.
uvec4 integersEncode(uint codec, vec4 x) { return floatBitsToUint(x + 12582912.0) & ((1u << codeBits(codec)) - 1); }

// wholeNumbersAt converts the codes of `bits` bits that start at the given bits of
// `words`, all within a mantissa, with their signs flipped. Each is left where it is,
// under the exponent that makes its lowest bit worth 1. That takes two ordinary
// operations, where a GPU's conversion of integers runs at a fraction of their rate.
vec4 wholeNumbersAt(uvec4 words, uvec4 at, uint bits) {
    uvec4 exponent = (150 - at) << 23;
    precise vec4 x = uintBitsToFloat(words & uvec4((1u << bits) - 1) << at | exponent) - uintBitsToFloat(uvec4(1u << bits - 1) << at | exponent);
    return x;
}

vec4 integersDecode(uint codec, uvec4 codes) { return wholeNumbersAt(codes ^ 1u << signShift(codec), uvec4(0), codeBits(codec)); }

Octet integersWiden(uint codec, uvec4 words) {
    uvec2 low = words.xy ^ (codec == INT8 ? 0x80808080u : 0x88888888u), high = low >> 16;
    if (codec == INT4) return Octet(wholeNumbersAt(low.xxxx, uvec4(0, 4, 8, 12), 4), wholeNumbersAt(high.xxxx, uvec4(0, 4, 8, 12), 4));
    return Octet(wholeNumbersAt(uvec4(low.xx, high.xx), uvec4(0, 8, 0, 8), 8), wholeNumbersAt(uvec4(low.yy, high.yy), uvec4(0, 8, 0, 8), 8));
}

float integersGain(uint codec) { return 1; }
