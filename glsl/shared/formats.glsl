// formats.glsl: the float types of tensors, converted with exact operations only,
// because drivers may round packHalf2x16 either way and may flush denormals.
// Every function is branch-free once its type is known.
// Reference: internal/floats, bit for bit.
#ifndef FORMATS_GLSL
#define FORMATS_GLSL

#include "generated/codecs.glsl"

const uint MAGNITUDE_BITS = 0x7fffffffu, INFINITY_BITS = 0x7f800000u, NAN_BITS = 0x7fc00000u;

uint codeBits(uint codec) { return CODE_BITS(codec); }
uint typeBytes(uint type) { return codeBits(type) / 8; }
uint signShift(uint type) { return codeBits(type) - 1; }

// The fields of f16, E4M3 and E5M2.
uint mantissaBits(uint type) { return type == F16 ? 10 : type == E4M3 ? 3 : 2; }
uint exponentBias(uint type) { return type == E4M3 ? 7 : 15; }
uint largestCode(uint type) { return type == F16 ? 0x7bff : type == E4M3 ? 0x7e : 0x7b; }
uint nanCode(uint type) { return type == BF16 ? NAN_BITS >> 16 : type == F16 ? 0x7e00 : type == E4M3 ? 0x7f : 0x7e; }
float largestValue(uint type) { return type == F16 ? 65504.0 : type == E4M3 ? 448.0 : 57344.0; }

uvec4 shiftToNearestEven(uvec4 x, uvec4 shift) {
    return (x + (uvec4(1) << (shift - 1)) - 1 + ((x >> shift) & 1)) >> shift;
}

// nearestWhole rounds a number from 0 to 2^23, with ties to even, which not
// every driver's roundEven does.
uvec4 nearestWhole(vec4 x) {
    vec4 whole = floor(x);
    // Past 2^23 a float's low bits are its value. Lavapipe would convert lane by lane.
    ivec4 count = floatBitsToInt(whole + 8388608.0) - floatBitsToInt(8388608.0);
    ivec4 toHalf = floatBitsToInt(0.5) - floatBitsToInt(x - whole) - (count & 1);
    return uvec4(count - (toHalf >> 31));
}

// encodeMagnitude rounds to nearest even. It takes the bits of a number that is
// neither negative nor NaN. f16 and FP8 saturate.
uvec4 encodeMagnitude(uint type, uvec4 bits) {
    if (type == F32) return bits;
    if (type == BF16) return shiftToNearestEven(bits, uvec4(16));

    // A power of two turns the type's spacing at this exponent into whole numbers.
    // Below the smallest normal exponent, the spacing stays that of that one.
    uint smallest = (128 - exponentBias(type)) << 23, mantissa = mantissaBits(type);
    bits = min(bits, floatBitsToUint(largestValue(type)));
    uvec4 exponent = max(bits & INFINITY_BITS, smallest);
    vec4 spaces = uintBitsToFloat(bits) * uintBitsToFloat(((254 + mantissa) << 23) - exponent);
    return nearestWhole(spaces) + (exponent >> (23 - mantissa)) - (smallest >> (23 - mantissa));
}

// encode returns one code per component. NaN stays NaN.
uvec4 encode(uint type, vec4 x) {
    uvec4 bits = floatBitsToUint(x), magnitude = bits & MAGNITUDE_BITS;
    if (type == F32) return bits;
    uvec4 code = mix(encodeMagnitude(type, magnitude), uvec4(nanCode(type)), greaterThan(magnitude, uvec4(INFINITY_BITS)));
    return code | (bits >> 31 << signShift(type));
}

// decodeMagnitude returns the absolute value of a finite code, exactly. Like
// decode, it ignores the bits above each code.
vec4 decodeMagnitude(uint type, uvec4 code) {
    code &= (1u << signShift(type)) - 1;
    if (type == F32) return uintBitsToFloat(code);
    if (type == BF16) return uintBitsToFloat(code << 16);

    // A subnormal, read as if it were normal, is halfway to the smallest normal.
    uint bias = exponentBias(type);
    vec4 x = uintBitsToFloat((code << (23 - mantissaBits(type))) + ((127 - bias) << 23));
    return min(x, x + x - uintBitsToFloat((128 - bias) << 23));
}

vec4 decode(uint type, uvec4 code) {
    if (type == F32) return uintBitsToFloat(code);
    if (type == BF16) return uintBitsToFloat(code << 16);

    uvec4 magnitude = code & ((1u << signShift(type)) - 1), bits = floatBitsToUint(decodeMagnitude(type, code));
    bits = mix(bits, uvec4(NAN_BITS), greaterThan(magnitude, uvec4(largestCode(type))));
    if (type != E4M3) bits = mix(bits, uvec4(INFINITY_BITS), equal(magnitude, uvec4(largestCode(type) + 1)));
    return uintBitsToFloat(bits | (code << (31 - signShift(type)) & ~MAGNITUDE_BITS));
}

uvec4 splitHalves(uvec2 words) { return uvec4(words.x, words.x >> 16, words.y, words.y >> 16); }
uvec4 splitBytes(uint word) { return uvec4(word) >> uvec4(0, 8, 16, 24); }
uvec4 splitNibbles(uint word) { return uvec4(word) >> uvec4(0, 4, 8, 12); }
uvec2 joinHalves(uvec4 code) { return code.xz | code.yw << 16; }
uint joinBytes(uvec4 code) { return code.x | code.y << 8 | code.z << 16 | code.w << 24; }
uint joinNibbles(uvec4 code) { return code.x | code.y << 4 | code.z << 8 | code.w << 12; }

// scaleExponent returns the largest e with amax * 2^e <= fpMax, less margin,
// within [-126, 126]. amax is given as its bits, and is positive and finite.
int scaleExponent(uint amax, float fpMax, int margin) {
    int leading = max(23 - findMSB(amax), 0); // above zero for a subnormal
    int normalized = int(amax << leading) - (leading << 23);
    int exponent = (floatBitsToInt(fpMax) - normalized) >> 23;
    return exponent - clamp(margin, exponent - 126, exponent + 126);
}

// hasScale reports whether amax, given as its bits, is positive and finite.
bool hasScale(uint amax) { return amax - 1 < INFINITY_BITS - 1; }

float powerOfTwo(int exponent) { return intBitsToFloat((exponent + 127) << 23); }

#endif
