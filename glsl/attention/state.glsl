// state.glsl: attention over part of the keys, for ROWS rows of one team, and
// how it ends: merged with other teams', then stored. Logits are in log2 units.
// Reference: Attend in internal/reference.
#ifndef STATE_GLSL
#define STATE_GLSL

#include "shared/lanes.glsl"
#include "attention/work.glsl"

layout(constant_id = 5) const uint OUTPUT_TYPE = F32;
layout(constant_id = 6) const bool OUTPUT_ALIGNED = true;
layout(constant_id = 7) const bool WANT_LSE = false;
layout(constant_id = 8) const uint SINK_TYPE = 0; // 0 without sinks
layout(constant_id = 9) const bool PAIRED = false;

const float LOG2E = 1.4426950408889634, LN2 = 0.6931471805599453;

// Drivers may assume that infinities never occur, so both are finite. A hidden
// key's weight, exp2(HIDDEN - peak), is zero even while the peak is LOWEST.
const float LOWEST = -1e38, HIDDEN = -2e38;

const uint LANE_VALUES = CEIL_DIV(VALUE_OCTETS, TEAM);

// laneOctet returns which octet of a vector is this lane's o-th. The team's
// lanes take turns, at one octet each or, if PAIRED, at two.
uint laneOctet(uint o) { return PAIRED ? (o / 2 * TEAM + teamLane()) * 2 + o % 2 : o * TEAM + teamLane(); }

DEFINE_OUTPUT(1, Output, result, OUTPUT_TYPE, OUTPUT_ALIGNED, 1)
layout(binding = 2) restrict writeonly buffer Lse { uint lseBits[]; };
layout(binding = 3) restrict readonly buffer Sinks { uint sinkWords[]; };
DEFINE_ELEMENT_READER(sinkElement, sinkWords, SINK_TYPE)

Column peak;                       // the largest logit so far
Column total;                      // the sum of exp2(logit - peak); 0 means no keys
Octet weighted[ROWS][LANE_VALUES]; // values weighed likewise, not yet divided by total

void clearState() {
    UNROLLED(r, ROWS) {
        peak.row[r] = LOWEST, total.row[r] = 0;
        UNROLLED(o, LANE_VALUES) weighted[r][o] = ZERO_OCTET;
    }
}

// mergeTeams merges the states of teams that served the same rows over
// different keys: those that are a multiple of `apart` teams from each other,
// within each run of `lanes` lanes.
void mergeTeams(uint apart, uint lanes) {
    if (lanes == apart * TEAM) return;
    Column own;
    UNROLLED(r, ROWS) own.row[r] = peak.row[r];
    [[dont_unroll]] for (uint mask = apart * TEAM; mask < lanes; mask *= 2) maxLaneXor(peak, mask);
    UNROLLED(r, ROWS) {
        float shrink = exp2(own.row[r] - peak.row[r]);
        total.row[r] *= shrink;
        UNROLLED(o, LANE_VALUES) weighted[r][o] *= shrink;
    }
    [[dont_unroll]] for (uint mask = apart * TEAM; mask < lanes; mask *= 2) {
        addLaneXor(total, mask);
        UNROLLED(i, LANE_VALUES * 8) {
            Column element;
            UNROLLED(r, ROWS) element.row[r] = weighted[r][i / 8][i / 4 % 2][i % 4];
            addLaneXor(element, mask);
            UNROLLED(r, ROWS) weighted[r][i / 8][i / 4 % 2][i % 4] = element.row[r];
        }
    }
}

// storeResult writes row r's output, times gain, and its log-sum-exp.
void storeResult(uint r, Row row, float gain) {
    float top = peak.row[r], sum = total.row[r];
    if (SINK_TYPE != 0) {
        float sink = sinkElement(sinkSkip + row.head);
        sink = floatBitsToUint(sink) == (INFINITY_BITS | ~MAGNITUDE_BITS) ? HIDDEN : max(sink, LOWEST / 2) * LOG2E;
        top = max(top, sink);
        float shrink = exp2(peak.row[r] - top);
        gain *= shrink, sum = sum * shrink + exp2(sink - top);
    }
    gain = sum == 0 ? 0 : gain / sum;

    uint vector = (item.row - firstRow + row.token) * QUERY_HEADS + row.head;
    UNROLLED(o, LANE_VALUES) {
        uint first = laneOctet(o) * 8;
        if (first < VALUE_DIM) resultStore(outputSkip + vector * VALUE_DIM + first, VALUE_DIM - first, weighted[r][o] * gain);
    }
    if (WANT_LSE && teamLane() == 0)
        lseBits[lseSkip + vector] = sum == 0 ? INFINITY_BITS | ~MAGNITUDE_BITS : floatBitsToUint((top + log2(sum)) * LN2);
}

#endif
