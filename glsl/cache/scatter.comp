// scatter.comp: writes new keys and values into their slots, rotating keys and
// quantizing on the way. A team serves one token and head. Slot -1 is skipped.
// Reference: Rotate and Store in internal/reference.
#version 450

#include "shared/lanes.glsl"
#include "cache/slots.glsl"
#define ANGLES_BINDING 6
#include "shared/rope.glsl"

layout(constant_id = 40) const uint KEY_TYPE = F32;
layout(constant_id = 41) const uint VALUE_TYPE = F32;
layout(constant_id = 42) const bool ROWS_ALIGNED = true;

layout(push_constant) uniform Parameters {
    SLOT_PARAMETERS
    uint keyRowSkip, keyRowStride, valueRowSkip, valueRowStride, angleSkip;
};

DEFINE_INPUT(1, KeyRows, newKey, KEY_TYPE, ROWS_ALIGNED, 1)
DEFINE_INPUT(2, ValueRows, newValue, VALUE_TYPE, ROWS_ALIGNED, 1)
DEFINE_CODED_OUTPUT(3, Keys, key, STORE_CODEC, cacheEncode, STORE_ALIGNED, DIM_STRIDE)
DEFINE_CODED_OUTPUT(4, Values, value, STORE_CODEC, cacheEncode, STORE_ALIGNED, DIM_STRIDE)
layout(binding = 5) restrict buffer Scales { vec2 scales[]; };
DEFINE_ROTATED(newKey)
DEFINE_FIND_PLACE

uint token;
Place place;

Octet loadKey(uint octet) {
    uint vector = keyRowSkip + token * keyRowStride + place.head * KEY_DIM;
    return newKeyRotated(vector, octet, KEY_DIM - octet * 8, angleSkip + token * 2 * ROPE_QUADS);
}

Octet loadValue(uint octet) {
    return newValueOctet(valueRowSkip + token * valueRowStride + place.head * VALUE_DIM + octet * 8, VALUE_DIM - octet * 8);
}

// Magnitudes are compared as bits, so that a NaN or a denormal is not lost.
uint largestMagnitude(Octet x) {
    uvec4 m = max(floatBitsToUint(x[0]) & MAGNITUDE_BITS, floatBitsToUint(x[1]) & MAGNITUDE_BITS);
    return max(max(m.x, m.y), max(m.z, m.w));
}

// dynamicScale returns the scale, and its inverse, of a vector whose lanes saw these
// largest magnitudes. Both are 1 if the vector is all zero or not all finite.
vec2 dynamicScale(uint amax) {
    // Lanes exchange only zero or normal numbers, which no driver alters.
    const uint SMALLEST_NORMAL = 1 << 23, NOT_FINITE = INFINITY_BITS - 1;
    Column largest;
    largest.row[0] = uintBitsToFloat(amax == 0 ? 0 : hasScale(amax) ? clamp(amax, SMALLEST_NORMAL, NOT_FINITE - 1) : NOT_FINITE);
    UNROLLED(bit, TEAM_BITS) maxLaneXor(largest, 1u << bit);
    amax = floatBitsToUint(largest.row[0]);
    return amax == 0 || amax == NOT_FINITE ? vec2(1) : cacheScale(STORE_CODEC, largest.row[0]);
}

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

Octet quantize(Octet x, float inverse, float scale) {
    if (SCALES == STATIC_SCALES) return Octet(divide(x[0], inverse), divide(x[1], inverse));
    return SCALES == DYNAMIC_SCALES ? x * scale : x;
}

void main() {
    bool stored = findPlace(gl_WorkGroupID.x * TEAMS + teamIndex(), token, place);

    vec2 scale = vec2(1), inverse = SCALES == STATIC_SCALES ? scales[place.head] : vec2(1);
    if (SCALES == DYNAMIC_SCALES) {
        uvec2 amax = uvec2(0);
        for (uint o = teamLane(); o < KEY_OCTETS; o += TEAM) amax.x = max(amax.x, largestMagnitude(loadKey(o)));
        for (uint o = teamLane(); o < VALUE_OCTETS; o += TEAM) amax.y = max(amax.y, largestMagnitude(loadValue(o)));
        vec2 ofKey = dynamicScale(amax.x), ofValue = dynamicScale(amax.y);
        scale = vec2(ofKey.x, ofValue.x);
        if (stored && teamLane() == 0) scales[scaleIndex(place)] = vec2(ofKey.y, ofValue.y);
    }
    if (!stored) return;

    for (uint o = teamLane(); o < KEY_OCTETS; o += TEAM)
        keyStore(keySkip + keyOffset(place, o), KEY_DIM - o * 8, quantize(loadKey(o), inverse.x, scale.x));
    for (uint o = teamLane(); o < VALUE_OCTETS; o += TEAM)
        valueStore(valueSkip + valueOffset(place, o), VALUE_DIM - o * 8, quantize(loadValue(o), inverse.y, scale.y));
}
