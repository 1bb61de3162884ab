// experts_sum.comp: adds up the results of a token's experts by their shares, in the order of their
// ranks, so that a batch changes no bit of the sum. The grid is quads by tokens.
// Reference: Mixture in internal/reference.
#version 450

#include "generated/model.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128;

layout(push_constant) uniform Parameters {
    uint quads, chosen;
    uint stride;   // if not 0, the scores of a token, whose last is the gate of a shared expert
    uint residual; // if not 0, the sum is added to the results
};

layout(binding = 0) restrict readonly buffer Choices { Party choices[]; };
layout(binding = 1) restrict readonly buffer Shares { float shares[]; };
layout(binding = 2) restrict readonly buffer Routed { vec4 routed[]; }; // by place
layout(binding = 3) restrict readonly buffer Scores { float scores[]; };
layout(binding = 4) restrict readonly buffer Shared { vec4 ofShared[]; }; // by token
layout(binding = 5) restrict buffer Results { vec4 results[]; };

void main() {
    uint quad = gl_GlobalInvocationID.x, token = gl_WorkGroupID.y, at = token * quads + quad;
    if (quad >= quads) return;
    vec4 sum = vec4(0);
    for (uint i = token * chosen; i < (token + 1) * chosen; i++) sum += shares[i] * routed[choices[i].first * quads + quad];
    if (stride != 0) {
        float gate = scores[(token + 1) * stride - 1];
        sum += ofShared[at] / (1.0 + exp(gate < -80.0 ? 80.0 : -gate));
    }
    results[at] = residual != 0 ? results[at] + sum : sum;
}
