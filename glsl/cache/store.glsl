// store.glsl: where one layer keeps its keys, values and scales.
// Offsets count elements from the start of a piece of the pool.
// Reference: Geometry in internal/kvstore.
#ifndef STORE_GLSL
#define STORE_GLSL

#include "shared/octet.glsl"
#include "generated/cache.glsl"
#include "generated/cache_codecs.glsl"

layout(constant_id = 10) const uint KEY_CODEC = F16;
layout(constant_id = 11) const uint SCALES = NO_SCALES;
layout(constant_id = 12) const uint BLOCK_SIZE = 64;
layout(constant_id = 13) const uint KV_HEADS = 1;
layout(constant_id = 14) const uint KEY_DIM = 64;
layout(constant_id = 15) const uint VALUE_DIM = 64;
layout(constant_id = 16) const uint KEY_BLOCK_STRIDE = 4096;
layout(constant_id = 17) const uint KEY_HEAD_STRIDE = 4096;
layout(constant_id = 18) const uint KEY_TOKEN_STRIDE = 64;
layout(constant_id = 19) const uint VALUE_BLOCK_STRIDE = 4096;
layout(constant_id = 20) const uint VALUE_HEAD_STRIDE = 4096;
layout(constant_id = 21) const uint VALUE_TOKEN_STRIDE = 64;
layout(constant_id = 22) const uint DIM_STRIDE = 1;
layout(constant_id = 23) const bool STORE_ALIGNED = true; // vectors are whole, aligned octets, padded with zeros
layout(constant_id = 80) const uint VALUE_CODEC = F16;
// Integer codecs hold the Hadamard transforms of runs of this many octets. Others have 0.
layout(constant_id = 81) const uint KEY_HADAMARD = 0;
layout(constant_id = 82) const uint VALUE_HADAMARD = 0;
layout(constant_id = 83) const bool CENTRED = false; // each head's keys are held less a centre

const uint KEY_BITS = CODE_BITS(KEY_CODEC), VALUE_BITS = CODE_BITS(VALUE_CODEC);
const uint KEY_OCTETS = CEIL_DIV(KEY_DIM, 8), VALUE_OCTETS = CEIL_DIV(VALUE_DIM, 8);
// The transform fills a vector's padding too.
const uint KEY_LENGTH = KEY_HADAMARD > 0 ? 8 * KEY_OCTETS : KEY_DIM, VALUE_LENGTH = VALUE_HADAMARD > 0 ? 8 * VALUE_OCTETS : VALUE_DIM;

// A Place holds one token's key and value for one head.
struct Place {
    uint block, head, token;
};

uint keyOffset(Place at, uint octet) {
    return at.block * KEY_BLOCK_STRIDE + at.head * KEY_HEAD_STRIDE + at.token * KEY_TOKEN_STRIDE + octet * 8 * DIM_STRIDE;
}

uint valueOffset(Place at, uint octet) {
    return at.block * VALUE_BLOCK_STRIDE + at.head * VALUE_HEAD_STRIDE + at.token * VALUE_TOKEN_STRIDE + octet * 8 * DIM_STRIDE;
}

// The scales are pairs of words. The centres come before them, as f32 in whole octets.
const uint CENTRE_PAIRS = CENTRED ? KV_HEADS * KEY_OCTETS * 4 : 0;

uint centreIndex(uint head, uint octet) { return (head * KEY_OCTETS + octet) * 4; }
Octet centreOf(uvec2 pairs[4]) { return Octet(uintBitsToFloat(uvec4(pairs[0], pairs[1])), uintBitsToFloat(uvec4(pairs[2], pairs[3]))); }

// DEFINE_CENTRE defines Octet keyCentre(head, octet) over a buffer of `scales`.
#define DEFINE_CENTRE                                                             \
    Octet keyCentre(uint head, uint octet) {                                      \
        uvec2 pairs[4];                                                           \
        UNROLLED(i, 4) pairs[i] = scales[centreIndex(head, octet) + i];           \
        return centreOf(pairs);                                                   \
    }

// scaleIndex locates the scale words of a key and a value.
uint scaleIndex(Place at) {
    return SCALES == STATIC_SCALES ? at.head : CENTRE_PAIRS + (at.block * KV_HEADS + at.head) * BLOCK_SIZE + at.token;
}

// scaleAndOffset reads a scale word: a code stands for itself times the scale, plus the
// offset. Only INT4 has an offset, as a bf16 below that of its scale.
vec2 scaleAndOffset(uint codec, uint word) {
    return codec == INT4 ? uintBitsToFloat(uvec2(word & 0xffff0000u, word << 16)) : vec2(uintBitsToFloat(word), 0);
}

#endif
