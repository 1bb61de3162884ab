// summary.glsl: a team's search of logits and of their summaries. WIDTH equals TEAM.
// Tokens travel as floats, which is exact up to 2^24. Call these in uniform control flow.
#ifndef SUMMARY_GLSL
#define SUMMARY_GLSL

#include "shared/lanes.glsl"
#include "model/sampling.glsl"

layout(binding = 2) restrict buffer Slices { Summary slices[]; };

uint sliceCount() { return CEIL_DIV(columns, SLICE); }
#define SLICE_OF_ROW(i) slices[ROW * sliceCount() + (i)]

float teamMax(float mine) {
    Column column;
    column.row[0] = mine;
    UNROLLED(bit, TEAM_BITS) maxLaneXor(column, 1u << bit);
    return column.row[0];
}

float teamSum(float mine) {
    Column column;
    column.row[0] = mine;
    UNROLLED(bit, TEAM_BITS) addLaneXor(column, 1u << bit);
    return column.row[0];
}

// teamBest returns the largest of the lanes' logits (x), with its first token (y).
vec2 teamBest(vec2 mine) {
    float peak = teamMax(mine.x);
    return vec2(peak, -teamMax(mine.x == peak ? -mine.y : BANNED));
}

// bestOfSlice returns the best logit of a slice among those that rank after `last`.
// One that is not finite gives DAMAGED, with a logit that wins every comparison.
vec2 bestOfSlice(uint slice, vec2 last) {
    uint first = slice * SLICE, end = min(first + SLICE, columns);
    vec2 best = vec2(BANNED, first);
    bool sound = true;
    for (uint at = first + teamLane(); at < end; at += LOADS * TEAM) UNROLLED(i, LOADS) {
        uint token = min(at + i * TEAM, end - 1);
        float logit = logitOf(token);
        bool after = logit < last.x || logit == last.x && last.y < token;
        best = after && logit > best.x ? vec2(logit, token) : best;
        sound = sound && isFinite(logit);
    }
    return teamBest(sound ? best : vec2(-BANNED, DAMAGED));
}

// bestOfRow returns the best of the slices' peaks. A lane reads the slices that equal it modulo TEAM.
vec2 bestOfRow() {
    vec2 best = vec2(BANNED, 0);
    for (uint i = teamLane(); i < sliceCount(); i += TEAM) {
        vec2 peak = vec2(SLICE_OF_ROW(i).peak, SLICE_OF_ROW(i).token);
        best = peak.x > best.x || peak.y == DAMAGED ? peak : best;
    }
    return teamBest(best);
}

// totalOfRow returns the weight of all logits, where `peak` weighs 1.
float totalOfRow(float peak, float scale) {
    float total = 0;
    for (uint i = teamLane(); i < sliceCount(); i += TEAM) total += SLICE_OF_ROW(i).total * weightOf(peak - SLICE_OF_ROW(i).peak, scale);
    return teamSum(total);
}

#endif
