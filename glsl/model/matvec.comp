// matvec.comp: a linear layer with its tile in registers. A team reads SPAN
// rows of the matrix, in 128-bit loads side by side, and multiplies them with
// TOKENS tokens, so each weight serves every token and each input every row.
// The grid is token tiles by row tiles.
// Reference: linearReference in model/internal/ops/kernels_test.go.
// Variants: SUBGROUP TEXEL
#version 450

#include "shared/lanes.glsl"
#include "model/linear.glsl"

layout(constant_id = 4) const uint TOKENS = 1;
// With RUN, a lane holds that many octets of each token, and the rows go by one
// after the other. A CPU fetches ahead in one row, but not in SPAN of them.
layout(constant_id = 5) const uint RUN = 0;
const uint HELD = RUN == 0 ? 1 : RUN;
// A Column holds one token's sum for each row, then the sum of its squares.
const uint SPAN = ROWS - 1, OUTPUTS = SPAN / PARTS;

Column sums[TOKENS];

float addProducts(float sum, Octet a, Octet b) {
    UNROLLED(i, 8) sum = fma(a[i / 4][i % 4], b[i / 4][i % 4], sum);
    return sum;
}

// normalized returns a token's octet with its gains, and counts its squares.
Octet normalized(uint t, Octet x, Octet gains) {
    if (!NORM) return x;
    sums[t].row[SPAN] = addProducts(sums[t].row[SPAN], x, x);
    return matrixCompMult(x, gains);
}

void accumulate(uint token, uint row, uint octet) {
    bool inside = TEAM == 1 || octet < octets;
    octet = inside ? octet : 0;
    Octet weights[SPAN], gains;
    UNROLLED(r, SPAN) weights[r] = loadWeights(row + r, octet);
    if (NORM) gains = loadGains(octet);
    UNROLLED(t, TOKENS) {
        Octet x = normalized(t, loadInputs(token + t, octet) * float(inside), gains);
        UNROLLED(r, SPAN) sums[t].row[r] = addProducts(sums[t].row[r], weights[r], x);
    }
}

void accumulateRun(uint token, uint row, uint firstOctet) {
    Octet x[HELD][TOKENS], weights[HELD], gains;
    uint at[HELD];
    UNROLLED(o, HELD) {
        bool inside = firstOctet + o * TEAM < octets;
        at[o] = inside ? firstOctet + o * TEAM : 0;
        if (NORM) gains = loadGains(at[o]);
        UNROLLED(t, TOKENS) x[o][t] = normalized(t, loadInputs(token + t, at[o]) * float(inside), gains);
    }
    // Registers cannot be indexed, so the rows' sums go round them instead.
    uint r = 0;
    [[dont_unroll]] do {
        UNROLLED(o, HELD) weights[o] = loadWeights(row + r, at[o]);
        float sum[TOKENS];
        UNROLLED(t, TOKENS) sum[t] = sums[t].row[0];
        UNROLLED(o, HELD) UNROLLED(t, TOKENS) sum[t] = addProducts(sum[t], weights[o], x[o][t]);
        UNROLLED(t, TOKENS) {
            UNROLLED(i, SPAN - 1) sums[t].row[i] = sums[t].row[i + 1];
            sums[t].row[SPAN - 1] = sum[t];
        }
    } while (++r < SPAN);
}

void main() {
    uint token = gl_WorkGroupID.x * TOKENS, row = (gl_WorkGroupID.y * TEAMS + teamIndex()) * SPAN;
    UNROLLED(t, TOKENS) UNROLLED(r, ROWS) sums[t].row[r] = 0.0;
    uint first = 0;
    [[dont_unroll]] do {
        if (RUN == 0) accumulate(token, row, first + teamLane());
        else accumulateRun(token, row, first + teamLane());
    } while ((first += HELD * TEAM) < octets);

    UNROLLED(t, TOKENS) {
        UNROLLED(bit, TEAM_BITS) addLaneXor(sums[t], 1u << bit);
        float factor = normFactor(sums[t].row[SPAN]);
        // Every lane now has every sum. They share out the outputs.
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
}
