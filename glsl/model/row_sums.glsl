// row_sums.glsl: the sums of a matvec kernel, and how they become outputs. A team has SPAN
// rows and TOKENS tokens, and its lanes take turns along the rows. Many rows a team would
// leave a GPU few teams, so SLICES of them share the same rows, and take turns as well.
// The grid is token tiles by row tiles.
#ifndef ROW_SUMS_GLSL
#define ROW_SUMS_GLSL

#include "shared/lanes.glsl"
#include "model/linear.glsl"

layout(constant_id = 4) const uint TOKENS = 1;
layout(constant_id = 6) const uint SLICES = 1;
// A Column holds one token's sum for each row, then the sum of its squares.
const uint SPAN = ROWS - 1, OUTPUTS = SPAN / PARTS, ROW_LANES = SLICES * TEAM;

Column sums[TOKENS];
shared float sliceSums[SLICES > 1 ? TEAMS * TOKENS * ROWS : 1];

uint teamToken() { return gl_WorkGroupID.x * TOKENS; }
uint teamRow() { return (gl_WorkGroupID.y * TEAMS + teamIndex()) / SLICES * SPAN; }
uint rowLane() { return laneIndex() % ROW_LANES; }

void clearSums() { UNROLLED(t, TOKENS) UNROLLED(r, ROWS) sums[t].row[r] = 0.0; }

// finishTeam gives every lane every sum of a token. They share out the outputs.
void finishTeam(uint t, uint token, uint row) {
    UNROLLED(bit, TEAM_BITS) addLaneXor(sums[t], 1u << bit);
    float factor = normFactor(sums[t].row[SPAN]);
    UNROLLED(turn, CEIL_DIV(OUTPUTS, TEAM)) {
        uint mine = turn * TEAM + teamLane();
        vec2 pair = vec2(0);
        UNROLLED(lane, min(TEAM, OUTPUTS)) {
            uint r = min(turn * TEAM + lane, OUTPUTS - 1) * PARTS;
            pair = mix(pair, vec2(sums[t].row[r], sums[t].row[r + PARTS - 1]), bvec2(lane == teamLane()));
        }
        if (mine < OUTPUTS) finish(token + t, row + mine * PARTS, pair * factor);
    }
}

// finishSlices adds up the teams that share rows. Their lanes share out the outputs.
void finishSlices(uint token, uint row) {
    UNROLLED(t, TOKENS) UNROLLED(bit, TEAM_BITS) addLaneXor(sums[t], 1u << bit);
    if (teamLane() == 0) UNROLLED(t, TOKENS) UNROLLED(r, ROWS) sliceSums[(teamIndex() * TOKENS + t) * ROWS + r] = sums[t].row[r];
    barrier();
    [[dont_unroll]] for (uint mine = rowLane(); mine < TOKENS * OUTPUTS; mine += ROW_LANES) {
        uint t = mine / OUTPUTS, r = mine % OUTPUTS * PARTS;
        vec3 total = vec3(0); // the output's first and last row, and the squares
        UNROLLED(slice, SLICES) {
            uint at = ((teamIndex() / SLICES * SLICES + slice) * TOKENS + t) * ROWS;
            total += vec3(sliceSums[at + r], sliceSums[at + r + PARTS - 1], sliceSums[at + SPAN]);
        }
        finish(token + t, row + r, total.xy * normFactor(total.z));
    }
}

void finishSums(uint token, uint row) {
    if (SLICES > 1) finishSlices(token, row);
    else UNROLLED(t, TOKENS) finishTeam(t, token, row);
}

#endif
