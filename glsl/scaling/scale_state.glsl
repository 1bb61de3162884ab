// scale_state.glsl: a scaling meta in device memory. Floats are kept as bits,
// so that no driver flushes a subnormal amax or mishandles a NaN.
// Reference: encodeState in scaling/device.go.
#ifndef SCALE_STATE_GLSL
#define SCALE_STATE_GLSL

#define SCALE_STATE                                              \
    uint scale, inverse;                                         \
    uint counter;                                                \
    uint agreed; /* a group's amax, from the host, for a roll */ \
    uint amax[]; /* the window, newest first */

#endif
