// delta_gate.comp: the RMS normalization of each head of a gated delta net's output, times the
// SiLU of its gate, in place. A team has a head, and the grid is heads by tokens.
// Reference: GatedNorm in internal/reference.
// Variants: SUBGROUP
#version 450

#include "shared/lanes.glsl"

layout(push_constant) uniform Parameters {
    uint heads, dim, valueSkip, gateStride, gateSkip, gainSkip;
    float epsilon;
};

layout(binding = 0) restrict buffer Values { float values[]; };
layout(binding = 1) restrict readonly buffer Gates { float gates[]; };
layout(binding = 2) restrict readonly buffer Gains { float gains[]; };

void main() {
    uint head = gl_WorkGroupID.x * TEAMS + teamIndex(), token = gl_WorkGroupID.y;
    uint first = valueSkip + (token * heads + head) * dim, end = head < heads ? dim : 0;
    Column squares;
    squares.row[0] = 0.0;
    for (uint i = teamLane(); i < end; i += TEAM) squares.row[0] += values[first + i] * values[first + i];
    UNROLLED(bit, TEAM_BITS) addLaneXor(squares, 1u << bit);
    float factor = inversesqrt(squares.row[0] / float(dim) + epsilon);
    for (uint i = teamLane(); i < end; i += TEAM) {
        float gate = gates[gateSkip + token * gateStride + head * dim + i];
        values[first + i] *= factor * gains[gainSkip + i] * gate / (1.0 + exp(min(-gate, 80.0)));
    }
}
