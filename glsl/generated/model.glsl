// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_MODEL_GLSL
#define GENERATED_MODEL_GLSL

const uint IDENTITY = 0;
const uint RELU = 1;
const uint SILU = 2;
const uint GELU_TANH = 3;
const uint CLAMPED_SILU = 4;

struct Party {
    uint expert;
    uint first;
    uint count;
};

const uint MOST_EXPERTS = 1024;
const uint MOST_CHOSEN = 32;

#endif
