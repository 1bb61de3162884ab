// argmax.comp: the Summary of each slice of each row of logits: its first largest
// logit and, unless the row is greedy, its weight. The grid is slices by rows.
// Reference: argmax.check in internal/ops.
// Variants: SUBGROUP
#version 450

#include "model/summary.glsl"

void main() {
    uint slice = gl_WorkGroupID.x, end = min((slice + 1) * SLICE, columns);
    vec2 best = bestOfSlice(slice, vec2(-BANNED, -1));

    float scale = natural != 0 ? LOG2_E : SETTINGS.scale, total = 0;
    for (uint at = slice * SLICE + teamLane(); scale != 0 && at < end; at += LOADS * TEAM) UNROLLED(i, LOADS) {
        uint token = at + i * TEAM;
        float weight = weightOf(best.x - logitOf(min(token, end - 1)), scale);
        total += token < end ? weight : 0;
    }
    total = teamSum(total);
    if (teamLane() == 0) SLICE_OF_ROW(slice) = Summary(best.x, int(best.y), total, 0);
}
