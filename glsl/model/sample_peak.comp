// sample_peak.comp: joins the summaries of a row's slices, and gives the row its
// greedy token. For a row that draws, it also clears the tally. One team takes a row.
// Reference: checkPeaks in internal/ops.
// Variants: SUBGROUP
#version 450

#include "model/summary.glsl"

layout(binding = 3) restrict writeonly buffer Summaries { Summary summaries[]; };
layout(binding = 4) restrict writeonly buffer Tallies { uint tallyWords[]; };
layout(binding = 5) restrict writeonly buffer Tokens { int tokens[]; };

// reachOfTopK shortens a reach by bisection, as long as k slices have their peaks within it.
float reachOfTopK(float peak, float reach) {
    float stride = reach / 2;
    [[dont_unroll]] for (uint pass = 0; pass < 5; pass++, stride /= 2) {
        float shorter = reach - stride, within = 0;
        for (uint i = teamLane(); i < sliceCount(); i += TEAM) within += peak - SLICE_OF_ROW(i).peak <= shorter ? 1 : 0;
        if (teamSum(within) >= SETTINGS.topK) reach = shorter;
    }
    return reach;
}

void main() {
    bool draws = SETTINGS.scale != 0;
    float scale = draws ? SETTINGS.scale : 1;
    vec2 best = bestOfRow();
    float total = totalOfRow(best.x, scale);
    for (uint i = teamLane(); draws && i < TALLY_WORDS; i += TEAM) tallyWords[ROW * TALLY_WORDS + i] = 0;
    float reach = draws ? max(-log2(SETTINGS.negligible * total), 0) / scale : 0;
    if (SETTINGS.topK != 0 && SETTINGS.topK <= sliceCount()) reach = reachOfTopK(best.x, reach);
    if (teamLane() != 0) return;

    int token = best.x == BANNED ? NO_TOKEN : int(best.y);
    tokens[firstRow + ROW] = token;
    if (!draws) return;
    // Top-p takes its share of the top k, whether or not min-p keeps them all.
    if (SETTINGS.topK == 0 || SETTINGS.topP == 1) reach = min(reach, SETTINGS.likely);
    summaries[ROW] = Summary(best.x, token, total, reach);
}
