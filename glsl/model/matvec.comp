// matvec.comp: a linear layer with its tile in registers. A team reads SPAN
// rows of the matrix, in 128-bit loads side by side, and multiplies them with
// TOKENS tokens, so each weight serves every token and each input every row.
// Reference: Linear in internal/reference.
// Variants: SUBGROUP TEXEL
#version 450

#include "model/row_sums.glsl"

// With RUN, a lane holds that many octets of each token, and the rows go by one
// after the other. A CPU fetches ahead in one row, but not in SPAN of them.
// SLICES is then 1.
layout(constant_id = 5) const uint RUN = 0;
const uint HELD = RUN == 0 ? 1 : RUN;

// normalized returns a token's octet with its gains, and counts its squares.
Octet normalized(uint t, Octet x, Octet gains) {
    if (!NORM) return x;
    sums[t].row[SPAN] = addProducts(sums[t].row[SPAN], x, x);
    return matrixCompMult(x, gains);
}

void accumulate(uint token, uint row, uint octet) {
    bool inside = ROW_LANES == 1 || octet < octets;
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
        vec4 sum[TOKENS]; // four chains, since each multiply-add waits for the one before
        UNROLLED(o, HELD) UNROLLED(t, TOKENS) UNROLLED(i, 2)
            sum[t] = o + i == 0 ? weights[o][i] * x[o][t][i] : fma(weights[o][i], x[o][t][i], sum[t]);
        UNROLLED(t, TOKENS) {
            float first = sums[t].row[0];
            UNROLLED(i, SPAN - 1) sums[t].row[i] = sums[t].row[i + 1];
            sums[t].row[SPAN - 1] = first + ((sum[t].x + sum[t].y) + (sum[t].z + sum[t].w));
        }
    } while (++r < SPAN);
}

void computeTile() {
    uint token = teamToken(), row = teamRow(), first = 0;
    clearSums();
    [[dont_unroll]] do {
        if (RUN == 0) accumulate(token, row, first + rowLane());
        else accumulateRun(token, row, first + rowLane());
    } while ((first += HELD * ROW_LANES) < octets);
    finishSums(token, row);
}
