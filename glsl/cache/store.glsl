// store.glsl: where one layer keeps its keys, values and scales.
// Offsets count elements from the start of a piece of the pool.
// Reference: Geometry in internal/kvstore.
#ifndef STORE_GLSL
#define STORE_GLSL

#include "shared/octet.glsl"
#include "generated/cache.glsl"
#include "generated/cache_codecs.glsl"

layout(constant_id = 10) const uint STORE_CODEC = F16;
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

const uint STORE_BITS = CODE_BITS(STORE_CODEC);
const uint KEY_OCTETS = CEIL_DIV(KEY_DIM, 8), VALUE_OCTETS = CEIL_DIV(VALUE_DIM, 8);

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

// scaleIndex locates the vec2 by which the stored key and value are multiplied.
uint scaleIndex(Place at) {
    return SCALES == STATIC_SCALES ? at.head : (at.block * KV_HEADS + at.head) * BLOCK_SIZE + at.token;
}

#endif
