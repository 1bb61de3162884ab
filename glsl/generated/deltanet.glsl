// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_DELTANET_GLSL
#define GENERATED_DELTANET_GLSL

struct Stretch {
    int row;
    int tokens;
    int from;
    int to;
    int snapshot;
    int snapshotAfter;
};

#endif
