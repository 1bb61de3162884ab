// matvec.comp: a linear layer with its tile in registers. A team reads SPAN
// rows of the matrix, in 128-bit loads side by side, and multiplies them with
// TOKENS tokens, so each weight serves every token and each input every row.
// Many rows a team would leave a GPU few teams, so SLICES of them share the same
// rows, and take turns along them. The grid is token tiles by row tiles.
// Reference: Linear in internal/reference.
// Variants: SUBGROUP TEXEL
#version 450

#include "shared/lanes.glsl"
#include "model/linear.glsl"

layout(constant_id = 4) const uint TOKENS = 1;
// With RUN, a lane holds that many octets of each token, and the rows go by one
// after the other. A CPU fetches ahead in one row, but not in SPAN of them.
// SLICES is then 1.
layout(constant_id = 5) const uint RUN = 0;
const uint HELD = RUN == 0 ? 1 : RUN;
layout(constant_id = 6) const uint SLICES = 1;
// A Column holds one token's sum for each row, then the sum of its squares.
const uint SPAN = ROWS - 1, OUTPUTS = SPAN / PARTS;

Column sums[TOKENS];
shared float sliceSums[SLICES > 1 ? TEAMS * TOKENS * ROWS : 1];

// normalized returns a token's octet with its gains, and counts its squares.
Octet normalized(uint t, Octet x, Octet gains) {
    if (!NORM) return x;
    sums[t].row[SPAN] = addProducts(sums[t].row[SPAN], x, x);
    return matrixCompMult(x, gains);
}

void accumulate(uint token, uint row, uint octet) {
    bool inside = TEAM * SLICES == 1 || octet < octets;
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

// finishTeam gives every lane every sum of a token. They share out the outputs.
void finishTeam(uint t, uint token, uint row) {
    UNROLLED(bit, TEAM_BITS) addLaneXor(sums[t], 1u << bit);
    float factor = normFactor(sums[t].row[SPAN]);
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

// finishSlices adds up the teams that share rows. Their lanes share out the outputs.
void finishSlices(uint token, uint row, uint rowLane) {
    UNROLLED(t, TOKENS) UNROLLED(bit, TEAM_BITS) addLaneXor(sums[t], 1u << bit);
    if (teamLane() == 0) UNROLLED(t, TOKENS) UNROLLED(r, ROWS) sliceSums[(teamIndex() * TOKENS + t) * ROWS + r] = sums[t].row[r];
    barrier();
    [[dont_unroll]] for (uint mine = rowLane; mine < TOKENS * OUTPUTS; mine += SLICES * TEAM) {
        uint t = mine / OUTPUTS, r = mine % OUTPUTS * PARTS;
        vec3 total = vec3(0); // the output's first and last row, and the squares
        UNROLLED(slice, SLICES) {
            uint at = ((teamIndex() / SLICES * SLICES + slice) * TOKENS + t) * ROWS;
            total += vec3(sliceSums[at + r], sliceSums[at + r + PARTS - 1], sliceSums[at + SPAN]);
        }
        finish(token + t, row + r, total.xy * normFactor(total.z));
    }
}

void main() {
    uint token = gl_WorkGroupID.x * TOKENS, row = (gl_WorkGroupID.y * TEAMS + teamIndex()) / SLICES * SPAN;
    uint rowLane = laneIndex() % (SLICES * TEAM);
    UNROLLED(t, TOKENS) UNROLLED(r, ROWS) sums[t].row[r] = 0.0;
    uint first = 0;
    [[dont_unroll]] do {
        if (RUN == 0) accumulate(token, row, first + rowLane);
        else accumulateRun(token, row, first + rowLane);
    } while ((first += HELD * SLICES * TEAM) < octets);

    if (SLICES > 1) finishSlices(token, row, rowLane);
    else UNROLLED(t, TOKENS) finishTeam(t, token, row);
}
