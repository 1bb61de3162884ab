// divide.glsl: division with the host's bits.
#ifndef DIVIDE_GLSL
#define DIVIDE_GLSL

#include "shared/octet.glsl"

// divide is x / by, for a positive normal divisor, rounded to nearest even like
// the host's division; a driver's may be 2.5 units off, which would flip ties.
vec4 divide(vec4 x, float by) {
    uvec4 bits = floatBitsToUint(x), magnitude = bits & MAGNITUDE_BITS;
    uint divisor = floatBitsToUint(by) & 0x7fffff | 0x800000;
    uvec4 rest = magnitude & 0x7fffff | 0x800000, quotient = uvec4(0);
    uvec4 below = uvec4(lessThan(rest, uvec4(divisor)));
    rest <<= below;
    UNROLLED(digit, 4) {
        rest <<= 7;
        quotient = quotient << 7 | rest / divisor;
        rest %= divisor;
    }
    ivec4 exponent = ivec4(magnitude >> 23) - (floatBitsToInt(by) >> 23) - ivec4(below) + 126;
    uvec4 exact = (uvec4(clamp(exponent, 0, 252)) << 23) + shiftToNearestEven(quotient | min(rest, 1), uvec4(5));
    bvec4 ordinary = lessThan(magnitude - 0x800000, uvec4(INFINITY_BITS - 0x800000));
    return mix(x / by, uintBitsToFloat(exact | bits & ~MAGNITUDE_BITS), ordinary);
}

#endif
