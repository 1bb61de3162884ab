// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_CACHE_GLSL
#define GENERATED_CACHE_GLSL

const uint NO_SCALES = 0;
const uint DYNAMIC_SCALES = 1;
const uint STATIC_SCALES = 2;

const uint UNIT_BYTES = 8;

const int FIXED_POINT_BITS = 16;
const int LEAST_FITTED_EXPONENT = -80;

struct Piece {
    uvec2 keys;
    uvec2 values;
    uvec2 scales;
    uint keySkip;
    uint valueSkip;
};

#endif
