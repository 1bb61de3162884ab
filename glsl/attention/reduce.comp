// reduce.comp: merges the partial results of one row by their log-sum-exp.
// The grid is head by token by atom; the teams share out the splits.
// Reference: Attend in internal/reference.
// Variants: SUBGROUP
#version 450

#include "shared/lanes.glsl"
#include "attention/work.glsl"

layout(constant_id = 15) const uint VALUE_DIM = 64;
layout(constant_id = 40) const uint BURST = 1;
const uint VALUE_OCTETS = CEIL_DIV(VALUE_DIM, 8);

layout(push_constant) uniform Parameters { RESULT_PARAMETERS };

#include "attention/state.glsl"

layout(binding = 4) restrict readonly buffer Partials { vec4 partials[]; };
layout(binding = 5) restrict readonly buffer PartialLse { float partialLse[]; };

// addSplits merges this team's next BURST splits, whose loads are in flight
// together. Past the end it loads the last split, with no weight.
void addSplits(uint first, uint end) {
    // Fused into lse - next, the product would leave its rounding error
    // there, and under a huge bias that overflows the weight.
    precise float lse[BURST];
    float next = peak.row[0];
    UNROLLED(s, BURST) {
        uint split = first + s * TEAMS;
        lse[s] = partialLse[min(split, end - 1)] * LOG2E;
        lse[s] = s == 0 || split < end ? lse[s] : HIDDEN;
        next = max(next, lse[s]);
    }
    float shrink = exp2(peak.row[0] - next);
    peak.row[0] = next, total.row[0] *= shrink;
    UNROLLED(o, LANE_VALUES) weighted[0][o] *= shrink;
    UNROLLED(s, BURST) {
        float weight = exp2(lse[s] - next);
        total.row[0] += weight;
        UNROLLED(o, LANE_VALUES) {
            uint at = (min(first + s * TEAMS, end - 1) * VALUE_OCTETS + min(laneOctet(o), VALUE_OCTETS - 1)) * 2;
            weighted[0][o] += Octet(partials[at], partials[at + 1]) * weight;
        }
    }
}

void main() {
    loadItem(firstItem + gl_WorkGroupID.z);
    Row row = Row(gl_WorkGroupID.y, gl_WorkGroupID.x, true);
    if (row.token >= item.tokens) return;

    clearState();
    uint first = partialRow(row), end = first + item.splits;
    for (uint split = first + teamIndex(); split < end; split += TEAMS * BURST) addSplits(split, end);
    mergeTeams(1, WIDTH);
    if (teamIndex() == 0) storeResult(0, row, 1);
}
