// head_norm.comp: RMS normalization of each query and key head of a fused QKV,
// in place, as Qwen3 has it. The grid is heads by tokens; WIDTH equals TEAM.
// Reference: RMSNorm in internal/reference.
// Variants: SUBGROUP
#version 450

#include "shared/lanes.glsl"

layout(push_constant) uniform Parameters {
    uint dim, queryHeads, stride; // stride is the elements of a token
    float epsilon;
};

layout(binding = 0) restrict buffer Values { float values[]; };
layout(binding = 1) restrict readonly buffer Gains { float gains[]; }; // for queries, then for keys

void main() {
    uint head = gl_WorkGroupID.y * stride + gl_WorkGroupID.x * dim;
    uint firstGain = gl_WorkGroupID.x < queryHeads ? 0 : dim;
    Column squares;
    squares.row[0] = 0.0;
    for (uint i = teamLane(); i < dim; i += TEAM) squares.row[0] += values[head + i] * values[head + i];
    UNROLLED(bit, TEAM_BITS) addLaneXor(squares, 1u << bit);
    float factor = inversesqrt(squares.row[0] / float(dim) + epsilon);
    for (uint i = teamLane(); i < dim; i += TEAM) values[head + i] *= factor * gains[firstGain + i];
}
