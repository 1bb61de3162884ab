// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_WEIGHT_CODECS_GLSL
#define GENERATED_WEIGHT_CODECS_GLSL

const uint Q8_0 = 16;
const uint Q4_0 = 17;
const uint Q4_1 = 18;
const uint Q5_0 = 19;
const uint Q5_1 = 20;
const uint Q2_K = 21;
const uint Q3_K = 22;
const uint Q4_K = 23;
const uint Q5_K = 24;
const uint Q6_K = 25;
const uint IQ4_NL = 26;
const uint IQ4_XS = 27;
const uint MXFP4 = 28;

#define WEIGHT_CODECS
#include "codecs/floats.glsl"
#include "codecs/packs.glsl"
#undef WEIGHT_CODECS

Octet storedWeights(uint codec, uint row, uint octets, uint octet) {
    return codec == F32 || codec == F16 || codec == BF16 ? floatsWeights(codec, row, octets, octet)
         : packsWeights(codec, row, octets, octet);
}

#endif
