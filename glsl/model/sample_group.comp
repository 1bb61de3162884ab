// sample_group.comp: lists the candidates that sample_draw may have to look at, bin after bin,
// in any order within a bin. Those are the bins up to that of the first cut, top-k's or top-p's.
// Without a cut, the bin of the draw is known already. A workgroup takes one chunk of a row.
// Reference: Sampling in internal/reference.
#version 450

#include "model/bins.glsl"

layout(binding = 4) restrict writeonly buffer Candidates { uvec2 candidates[]; }; // depth and token

void main() {
    if (!draws()) return;
    Settings s = SETTINGS;
    Summary row = summaries[ROW];
    loadBins();
    uint goal = s.topK != 0 ? s.topK - 1 : s.topP < 1 ? nucleusGoal(CERTAIN) : drawGoal(CERTAIN);
    uint lastBin = findBin(s.topK != 0 ? COUNT : MASS, goal).index, firstBin = s.topK != 0 || s.topP < 1 ? 0 : lastBin;

    uint first = gl_WorkGroupID.x * chunk, end = min(first + chunk, columns);
    for (uint at = first + LANE; at < end; at += LOADS * WIDTH) {
        // Ranked, a slice's peak is in the first of its bins; by id, it has two.
        uint slice = at / SLICE, peakDepth = depthOfSlice(slice, row);
        if (s.ranked != 0 ? binOf(peakDepth, 0, true) > lastBin : slice != lastBin / 2) continue;
        uint depths[LOADS];
        UNROLLED(i, LOADS) depths[i] = depthOf(logitOf(min(at + i * WIDTH, end - 1)), row);
        UNROLLED(i, LOADS) {
            uint token = at + i * WIDTH, bin = binOf(depths[i], token, s.ranked != 0);
            if (token < end && isCandidate(depths[i], row) && bin >= firstBin && bin <= lastBin)
                candidates[ROW * columns + counts[bin] + atomicAdd(tallies[ROW].placed[bin], 1)] = uvec2(depths[i], token);
        }
    }
}
