// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_WEIGHT_CODECS_GLSL
#define GENERATED_WEIGHT_CODECS_GLSL

#define WEIGHT_CODECS
#include "codecs/floats.glsl"
#undef WEIGHT_CODECS

Octet storedWeights(uint codec, uint row, uint octets, uint octet) {
    return floatsWeights(codec, row, octets, octet);
}

#endif
