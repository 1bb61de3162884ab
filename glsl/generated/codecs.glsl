// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_CODECS_GLSL
#define GENERATED_CODECS_GLSL

const uint F32 = 1;
const uint F16 = 2;
const uint BF16 = 3;
const uint E4M3 = 4;
const uint E5M2 = 5;
const uint INT8 = 9;
const uint INT4 = 10;

#define CODE_BITS(CODEC) (4u << (0x405acu >> 2u * (CODEC) & 3u))

#endif
