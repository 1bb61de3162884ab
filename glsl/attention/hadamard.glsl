// hadamard.glsl: an integer cache holds Hadamard transforms of its keys and values. The
// queries get the same transform before the loop over keys, and the sums after it.
// Reference: Store in internal/reference.
#ifndef ATTENTION_HADAMARD_GLSL
#define ATTENTION_HADAMARD_GLSL

#include "attention/state.glsl"
#include "shared/hadamard.glsl"

// DEFINE_HADAMARD defines NAME(), which transforms each run of RUN octets in the team's
// vectors X[ROWS][COUNT], dealt out as by laneOctet. Call it in workgroup-uniform control flow.
#define DEFINE_HADAMARD(NAME, X, COUNT, RUN)                                      \
    void NAME() {                                                                 \
        if (RUN == 0) return;                                                     \
        const uint TURNS = PAIRED ? CEIL_DIV(RUN, 2) : RUN, RUN_LANES = TURNS == 0 ? 1 : TURNS < TEAM ? TURNS : TEAM; \
        UNROLLED(r, ROWS) HADAMARD_IN_LANE(X[r], COUNT, RUN / RUN_LANES)          \
        [[dont_unroll]] for (uint mask = 1; mask < RUN_LANES; mask *= 2) {        \
            float sign = (teamLane() & mask) == 0 ? 1 : -1;                       \
            UNROLLED(i, COUNT * 8) {                                              \
                Column mine, theirs;                                              \
                UNROLLED(r, ROWS) mine.row[r] = X[r][i / 8][i / 4 % 2][i % 4];    \
                readLaneXor(mine, mask, theirs);                                  \
                UNROLLED(r, ROWS) X[r][i / 8][i / 4 % 2][i % 4] = fma(mine.row[r], sign, theirs.row[r]); \
            }                                                                     \
        }                                                                         \
    }

#endif
