// scale_update.comp: gives a meta its next scale. One workgroup.
// Reference: reset and roll in scaling/state.go, bit for bit.
#version 450

#include "shared/formats.glsl"
#include "scaling/scale_state.glsl"

const uint RESET = 0;      // from the newest amax
const uint IN_TIME = 1;    // the same, after Measured has replaced that amax
const uint ROLL = 2;       // from the whole window, which then moves on
const uint GROUP_ROLL = 3; // the same, after the agreed amax has replaced the newest

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint OPERATION = RESET;

layout(binding = 0) coherent buffer State { SCALE_STATE } state;
layout(binding = 1) readonly buffer Measured { uint measured[]; };

layout(push_constant) uniform Parameters {
    uint type, window;
    int margin;
    uint measuredAt;
    uint warmup; // IN_TIME does nothing once the counter has reached this; 0 means always run
};

shared uint windowPeak;

void rescale(uint amax) {
    bool unscaled = type == F32 || type == BF16;
    if (!unscaled && !hasScale(amax)) return;
    int exponent = unscaled ? 0 : scaleExponent(amax, largestValue(type), margin);
    state.scale = floatBitsToUint(powerOfTwo(exponent));
    state.inverse = floatBitsToUint(powerOfTwo(-exponent));
}

void synchronize() {
    memoryBarrierBuffer();
    barrier();
}

// roll shifts the window in place, a tile at a time from the old end. Each tile
// reads all its entries before it writes any.
void roll(uint lane) {
    bool finite = state.amax[0] < INFINITY_BITS;
    uint newest = OPERATION == GROUP_ROLL ? state.agreed : finite ? state.amax[0] : 0;
    if (lane == 0) windowPeak = 0;

    uint peak = 0;
    for (uint tiles = (window + WIDTH - 1) / WIDTH; tiles > 0; tiles--) {
        uint i = (tiles - 1) * WIDTH + lane;
        uint entry = i == 0 ? newest : i < window ? state.amax[i] : 0;
        peak = max(peak, entry);
        synchronize();
        if (i + 1 < window) state.amax[i + 1] = entry;
    }
    atomicMax(windowPeak, peak);
    barrier();

    if (lane != 0) return;
    rescale(windowPeak);
    state.amax[0] = 0;
    state.counter = finite ? max(state.counter + 1, state.counter) : 0;
}

void main() {
    uint lane = gl_LocalInvocationID.x;
    if (OPERATION >= ROLL) {
        roll(lane);
    } else if (lane == 0 && OPERATION == RESET) {
        rescale(state.amax[0]);
    } else if (lane == 0 && (warmup == 0 || state.counter < warmup)) {
        state.amax[0] = measured[measuredAt];
        rescale(measured[measuredAt]);
    }
}
