// delta_convolve.comp: the short causal convolution of a gated delta net, and its SiLU. A lane
// has one channel of TILE tokens, and the grid is channels by tiles by stretches. Only a
// stretch's first tile reaches back into the state, so it alone writes the new one.
// Reference: Convolve in internal/reference.
#version 450

#include "shared/octet.glsl"
#include "deltanet/stretch.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint TAPS = 4;
layout(constant_id = 2) const uint TILE = 8; // at least PAST, unless it holds every stretch
const uint PAST = TAPS - 1;

layout(push_constant) uniform Parameters {
    uint firstStretch, channels;
    uint inputStride, inputSkip, filterSkip, resultSkip;
    uint slotStride, stateSkip; // the skip reaches past the matrices of slot 0
};

layout(binding = 1) restrict readonly buffer Inputs { float inputs[]; };
layout(binding = 2) restrict readonly buffer Filters { float filters[]; };
layout(binding = 3) restrict buffer States { float states[]; };
layout(binding = 4) restrict writeonly buffer Results { float results[]; };

uint stateAt(int slot, uint age) { return stateSkip + uint(slot) * slotStride + age * channels + gl_GlobalInvocationID.x; }

// inputAt returns the channel of a token, which is below 0 before the stretch.
float inputAt(Stretch s, int token) {
    if (token >= 0) return inputs[inputSkip + uint(s.row + token) * inputStride + gl_GlobalInvocationID.x];
    return s.from < 0 ? 0.0 : states[stateAt(s.from, uint(token + int(PAST)))];
}

// keep stores the inputs before a token. The oldest goes first, so the slot may be the one that is read.
void keep(Stretch s, int slot, int token) {
    [[dont_unroll]] for (uint age = 0; age < PAST; age++) states[stateAt(slot, age)] = inputAt(s, token - int(PAST - age));
}

void main() {
    Stretch s = stretches[firstStretch + gl_WorkGroupID.z];
    uint channel = gl_GlobalInvocationID.x;
    int first = int(gl_WorkGroupID.y * TILE);
    if (channel >= channels || first >= s.tokens) return;

    float taps[TAPS], window[PAST + TILE];
    UNROLLED(i, TAPS) taps[i] = filters[filterSkip + channel * TAPS + i];
    UNROLLED(i, PAST) window[i] = inputAt(s, first - int(PAST - i));
    UNROLLED(t, TILE) window[PAST + t] = inputAt(s, clamp(first + int(t), 0, s.tokens - 1));
    UNROLLED(t, TILE) {
        float sum = 0.0;
        UNROLLED(i, TAPS) sum = fma(taps[i], window[t + i], sum);
        int token = first + int(t);
        if (token < s.tokens) results[resultSkip + uint(s.row + token) * channels + channel] = sum * logistic(sum);
    }

    if (first > 0) return;
    if (s.snapshotAfter > 0) keep(s, s.snapshot, s.snapshotAfter);
    keep(s, s.to, s.tokens);
}
