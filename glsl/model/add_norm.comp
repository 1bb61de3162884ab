// add_norm.comp: a norm after a layer, as Gemma has it. For each row,
// results = kept * results + added * RMSNorm(inputs). A workgroup takes a row.
// Reference: RMSNorm in internal/reference.
// Variants: SUBGROUP
#version 450

#include "shared/lanes.glsl"

layout(push_constant) uniform Parameters {
    uint quads;        // in a row
    float kept, added; // if kept is 0, results may hold anything before
    float epsilon;
};

layout(binding = 0) restrict readonly buffer Inputs { vec4 inputs[]; };
layout(binding = 1) restrict readonly buffer Gains { vec4 gains[]; };
layout(binding = 2) restrict buffer Results { vec4 results[]; };

shared float teamSums[TEAMS];

float sumOfSquares(uint row) {
    Column squares;
    squares.row[0] = 0.0;
    for (uint i = laneIndex(); i < quads; i += WIDTH) squares.row[0] += dot(inputs[row + i], inputs[row + i]);
    UNROLLED(bit, TEAM_BITS) addLaneXor(squares, 1u << bit);
    if (TEAMS == 1) return squares.row[0];

    if (teamLane() == 0) teamSums[teamIndex()] = squares.row[0];
    barrier();
    float total = 0.0;
    UNROLLED(team, TEAMS) total += teamSums[team];
    return total;
}

void main() {
    uint row = gl_WorkGroupID.y * quads;
    float factor = added * inversesqrt(sumOfSquares(row) / float(4 * quads) + epsilon);
    for (uint i = laneIndex(); i < quads; i += WIDTH) {
        vec4 before = kept == 0.0 ? vec4(0) : kept * results[row + i];
        results[row + i] = before + factor * inputs[row + i] * gains[i];
    }
}
