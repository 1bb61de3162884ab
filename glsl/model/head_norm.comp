// head_norm.comp: RMS normalization of the first heads of a fused QKV, in place. Queries,
// keys and values have gains of their own. The grid is heads by tokens; WIDTH equals TEAM.
// Reference: RMSNorm in internal/reference.
// Variants: SUBGROUP
#version 450

#include "shared/lanes.glsl"

layout(push_constant) uniform Parameters {
    uint dim, stride;                  // the elements of a head, and of a token
    uint firstKeyHead, firstValueHead;
    uint normalizes;                   // if 0, only the gains apply
    float epsilon;
};

layout(binding = 0) restrict buffer Values { float values[]; };
layout(binding = 1) restrict readonly buffer Gains { float gains[]; }; // for queries, keys and values

void main() {
    uint head = gl_WorkGroupID.y * stride + gl_WorkGroupID.x * dim;
    uint firstGain = dim * (uint(gl_WorkGroupID.x >= firstKeyHead) + uint(gl_WorkGroupID.x >= firstValueHead));
    Column squares;
    squares.row[0] = 0.0;
    for (uint i = teamLane(); i < dim; i += TEAM) squares.row[0] += values[head + i] * values[head + i];
    UNROLLED(bit, TEAM_BITS) addLaneXor(squares, 1u << bit);
    float factor = normalizes != 0 ? inversesqrt(squares.row[0] / float(dim) + epsilon) : 1.0;
    for (uint i = teamLane(); i < dim; i += TEAM) values[head + i] *= factor * gains[firstGain + i];
}
