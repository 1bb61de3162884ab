// sample_report.comp: the log-probabilities of a row's token and of its likeliest
// ones, from natural summaries, which it uses up. One team takes a row: it takes the
// best of the slices' peaks, and searches that slice for its next, again and again.
// Reference: LogSoftmax and Ranking in internal/reference.
// Variants: SUBGROUP
#version 450

#include "model/summary.glsl"

struct Odds {
    int token;
    float logProb;
};

layout(binding = 3) restrict readonly buffer Tokens { int tokens[]; };
layout(binding = 4) restrict writeonly buffer Reports { Odds reports[]; };

void main() {
    uint report = (firstRow + ROW) * (1 + MAX_ALTERNATIVES);
    float peak = bestOfRow().x, logTotal = log(totalOfRow(peak, LOG2_E));
    int token = SETTINGS.target >= 0 ? SETTINGS.target : max(tokens[firstRow + ROW], 0);
    if (teamLane() == 0) reports[report] = Odds(token, logitOf(token) - peak - logTotal);

    for (uint rank = 1; rank <= SETTINGS.alternatives; rank++) {
        vec2 best = bestOfRow();
        uint slice = uint(max(best.y, 0)) / SLICE;
        vec2 next = bestOfSlice(slice, best);
        if (teamLane() == slice % TEAM) { // the only lane that reads this slice's summary
            SLICE_OF_ROW(slice).peak = next.x;
            SLICE_OF_ROW(slice).token = int(next.y);
            reports[report + rank] = Odds(best.x == BANNED ? NO_TOKEN : int(best.y), best.x - peak - logTotal);
        }
    }
}
