// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_SCALING_GLSL
#define GENERATED_SCALING_GLSL

#define SCALE_STATE uint scale; uint inverse; uint counter; uint agreed;

const uint RESET = 0;
const uint IN_TIME = 1;
const uint ROLL = 2;
const uint GROUP_ROLL = 3;

#endif
