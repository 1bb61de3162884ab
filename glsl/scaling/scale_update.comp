// scale_update.comp: gives a meta its next scale. One workgroup. ScaleUpdate in
// internal/abi explains the operations.
// Reference: reset and roll in scaling/state.go, bit for bit.
#version 450

#include "shared/formats.glsl"
#include "generated/scaling.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint OPERATION = RESET;

layout(binding = 0) coherent buffer State { SCALE_STATE uint amax[]; } state;
layout(binding = 1) readonly buffer Measured { uint measured[]; };

layout(push_constant) uniform Parameters {
    uint type, history; // entries of amax
    int margin;
    uint measuredAt;
    uint warmup; // IN_TIME does nothing once the counter has reached this; 0 means always run
};

shared uint historyPeak;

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

// roll shifts the history in place, a tile at a time from the old end. Each tile
// reads all its entries before it writes any.
void roll(uint lane) {
    bool finite = state.amax[0] < INFINITY_BITS;
    uint newest = OPERATION == GROUP_ROLL ? state.agreed : finite ? state.amax[0] : 0;
    if (lane == 0) historyPeak = 0;

    uint peak = 0;
    for (uint tiles = (history + WIDTH - 1) / WIDTH; tiles > 0; tiles--) {
        uint i = (tiles - 1) * WIDTH + lane;
        uint entry = i == 0 ? newest : i < history ? state.amax[i] : 0;
        peak = max(peak, entry);
        synchronize();
        if (i + 1 < history) state.amax[i + 1] = entry;
    }
    atomicMax(historyPeak, peak);
    barrier();

    if (lane != 0) return;
    rescale(historyPeak);
    state.amax[0] = 0;
    state.counter = finite ? max(state.counter + 1, state.counter) : 0;
}

void main() {
    uint lane = gl_LocalInvocationID.x;
    if (OPERATION == ROLL || OPERATION == GROUP_ROLL) {
        roll(lane);
    } else if (lane == 0 && OPERATION == RESET) {
        rescale(state.amax[0]);
    } else if (lane == 0 && (warmup == 0 || state.counter < warmup)) {
        state.amax[0] = measured[measuredAt];
        rescale(measured[measuredAt]);
    }
}
