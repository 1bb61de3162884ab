// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_SAMPLING_GLSL
#define GENERATED_SAMPLING_GLSL

struct Settings {
    float scale;
    uint ranked;
    uint point;
    uint topK;
    float topP;
    float likely;
    float negligible;
    int target;
    uint alternatives;
    float repetition;
    float presence;
    float frequency;
    uint given;
    uint generated;
    uint biases;
    uint mask;
    uint end;
    uint masked;
};

struct Summary {
    float peak;
    int token;
    float total;
    float reach;
};

const int DAMAGED = -1;
const int NO_TOKEN = -2;
const uint SLICE = 1024;
const uint BINS = 1024;
const uint TALLY_WORDS = 3073;
const uint MAX_ALTERNATIVES = 32;

#endif
