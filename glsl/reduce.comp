// reduce.comp: merges the partial results of one row by their log-sum-exp.
// The grid is head by token by atom; the teams share out the splits.
// Reference: Attend in internal/reference.
// Variants: SUBGROUP
#version 450

#include "lanes.glsl"
#include "work.glsl"

layout(constant_id = 15) const uint VALUE_DIM = 64;
const uint VALUE_OCTETS = CEIL_DIV(VALUE_DIM, 8);

layout(push_constant) uniform Parameters { RESULT_PARAMETERS };

#include "state.glsl"

layout(binding = 4) restrict readonly buffer Partials { vec4 partials[]; };
layout(binding = 5) restrict readonly buffer PartialLse { float partialLse[]; };

void main() {
    loadItem(firstItem + gl_WorkGroupID.z);
    Row row = Row(gl_WorkGroupID.y, gl_WorkGroupID.x, true);
    if (row.token >= item.tokens) return;

    clearState();
    uint first = partialRow(row);
    for (uint split = first + teamIndex(); split < first + item.splits; split += TEAMS) {
        // Fused into lse - next, the product would leave its rounding error
        // there, and under a huge bias that overflows the weight.
        precise float lse = partialLse[split] * LOG2E;
        float next = max(peak.row[0], lse);
        float shrink = exp2(peak.row[0] - next), weight = exp2(lse - next);
        peak.row[0] = next, total.row[0] = total.row[0] * shrink + weight;
        UNROLLED(o, LANE_VALUES) {
            uint at = (split * VALUE_OCTETS + min(o * TEAM + teamLane(), VALUE_OCTETS - 1)) * 2;
            weighted[0][o] = weighted[0][o] * shrink + Octet(partials[at], partials[at + 1]) * weight;
        }
    }
    mergeTeams(1);
    if (teamIndex() == 0) storeResult(0, row, 1);
}
