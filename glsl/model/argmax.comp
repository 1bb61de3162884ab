// argmax.comp: the first largest logit in each slice of each row, so that
// greedy decoding downloads a few words. The grid is slices by rows; WIDTH
// equals TEAM. Indices travel as floats, which is exact up to 2^24.
// Reference: argmax.check in internal/ops.
// Variants: SUBGROUP
#version 450

#include "shared/lanes.glsl"

const float LOWEST = -3.402823466e38;

layout(push_constant) uniform Parameters { uint columns, slice, firstRow; };

layout(binding = 0) restrict readonly buffer Logits { float logits[]; };
layout(binding = 1) restrict writeonly buffer Winners { vec2 winners[]; }; // logit and index; -1 if any is not finite

float teamMax(float mine) {
    Column column;
    column.row[0] = mine;
    UNROLLED(bit, TEAM_BITS) maxLaneXor(column, 1u << bit);
    return column.row[0];
}

void main() {
    uint first = gl_WorkGroupID.x * slice, end = min(first + slice, columns);
    vec2 best = vec2(LOWEST, first);
    uint magnitude = 0; // in bits, since a driver may assume that floats are finite
    for (uint i = first + teamLane(); i < end; i += TEAM) {
        float logit = logits[gl_WorkGroupID.y * columns + i];
        best = logit > best.x ? vec2(logit, i) : best;
        magnitude = max(magnitude, floatBitsToUint(logit) & 0x7FFFFFFFu);
    }
    if (magnitude >= INFINITY_BITS) best = vec2(-LOWEST, -1); // which wins, and wins every tie
    float peak = teamMax(best.x), index = -teamMax(best.x == peak ? -best.y : LOWEST);
    if (teamLane() == 0) winners[(firstRow + gl_WorkGroupID.y) * gl_NumWorkGroups.x + gl_WorkGroupID.x] = vec2(peak, index);
}
