// halves.glsl: widens f16 exactly, for codecs whose codes or scales are f16.
// Reference: FromF16 in internal/floats.
#ifndef HALVES_GLSL
#define HALVES_GLSL

#include "shared/formats.glsl"

// Set when kernel.FastUnpack found that unpackHalf2x16 keeps denormals on this device.
layout(constant_id = 25) const bool FAST_UNPACK = false;

vec4 widenF16(uvec2 words) {
    if (!FAST_UNPACK) return decode(F16, splitHalves(words));
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}

#endif
