// weights.glsl: a matrix in its codec, at binding 0. Each row starts on a quad, and
// storedWeights(WEIGHT_CODEC, row * rowQuads, octets, octet) widens an octet of it.
// Reference: Weights in internal/codec.
#ifndef WEIGHTS_GLSL
#define WEIGHTS_GLSL

#include "shared/octet.glsl"

layout(constant_id = 10) const uint WEIGHT_CODEC = F32;

DEFINE_READABLE(0, Weights, weight)
uvec4 weightQuad(uint at) { return READ(weightQuads, at); }
uvec2 weightPair(uint at) { return READ(weightPairs, at); }
uint weightWord(uint at) { return READ(weightWords, at); }

#include "generated/weight_codecs.glsl"

const bool QUANTIZED = WEIGHT_CODEC >= Q8_0; // it is read through codecs/packs.glsl

#endif
