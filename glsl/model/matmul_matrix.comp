// matmul_matrix.comp: a linear layer for many tokens on cooperative matrices,
// which multiply in f16 and sum in f32, for any tile shape that the device lists.
// A subgroup serves M tokens, each with a team of its lanes, and SPAN rows.
// The grid is token tiles by row tiles.
// Reference: linearReference in model/internal/ops/kernels_test.go.
#version 450

#include "shared/matrices.glsl"
#include "model/linear.glsl"

layout(constant_id = 4) const uint SPAN = 64;  // a multiple of N
layout(constant_id = 5) const uint DEPTH = 32; // columns staged at once, a multiple of K

// Operands are counted in octets. Each line is padded by 16 bytes, which spreads
// a column over the banks.
const uint OCTETS = DEPTH / 8, LINE = OCTETS + 1, SUM_LINE = SPAN + 4, WEIGHTS_AT = TEAMS * LINE;
const uint INPUT_SHARE = CEIL_DIV(OCTETS, TEAM), WEIGHT_SHARE = CEIL_DIV(SPAN * OCTETS, WIDTH);

// The tokens, then the weights.
shared uvec4 operands[(TEAMS + SPAN) * LINE];
shared float sums[TEAMS * SUM_LINE];

// rootMeanSquare measures a token, for its normalization or else to bring it
// into f16's range: activations can be far larger than that.
float rootMeanSquare(uint token) {
    Column squares;
    squares.row[0] = 0;
    for (uint octet = teamLane(); octet < octets; octet += TEAM) {
        Octet x = loadInputs(token, octet);
        squares.row[0] += dot(x[0], x[0]) + dot(x[1], x[1]);
    }
    UNROLLED(bit, TEAM_BITS) addLaneXor(squares, 1u << bit);
    return NORM ? 1 / normFactor(squares.row[0]) : max(sqrt(squares.row[0] / float(octets * 8)), 1e-30);
}

// A lane fetches all of its share at once, before the barrier, and stages it after.
void stage(uint token, float factor, uint row, uint firstOctet) {
    uvec4 inputs[INPUT_SHARE], weights[WEIGHT_SHARE];
    UNROLLED(i, INPUT_SHARE) {
        uint wanted = firstOctet + i * TEAM + teamLane(), octet = min(wanted, octets - 1);
        Octet x = loadInputs(token, octet) * (wanted < octets ? factor : 0);
        inputs[i] = halvesOf(NORM ? matrixCompMult(x, loadGains(octet)) : x);
    }
    UNROLLED(i, WEIGHT_SHARE) {
        uint index = i * WIDTH + laneIndex();
        weights[i] = halvesOf(loadWeights(row + index / OCTETS, min(firstOctet + index % OCTETS, octets - 1)));
    }
    barrier();
    UNROLLED(i, INPUT_SHARE) if (i * TEAM + teamLane() < OCTETS) operands[teamIndex() * LINE + i * TEAM + teamLane()] = inputs[i];
    UNROLLED(i, WEIGHT_SHARE) {
        uint index = i * WIDTH + laneIndex();
        if (index < SPAN * OCTETS) operands[WEIGHTS_AT + index + index / OCTETS] = weights[i];
    }
    barrier();
}

void main() {
    uint token = gl_WorkGroupID.x * TEAMS + teamIndex(), row = gl_WorkGroupID.y * SPAN, firstLine = gl_SubgroupID * M;
    float size = rootMeanSquare(token);
    Sums totals[SPAN / N];
    UNROLLED(n, SPAN / N) totals[n] = Sums(0);

    [[dont_unroll]] for (uint first = 0; first < octets; first += OCTETS) {
        stage(token, 1 / size, row, first);
        UNROLLED(k, DEPTH / K) {
            Left x;
            coopMatLoad(x, operands, firstLine * LINE + k * K / 8, LINE, ROW_MAJOR);
            UNROLLED(n, SPAN / N) {
                Right weights;
                coopMatLoad(weights, operands, WEIGHTS_AT + n * N * LINE + k * K / 8, LINE, COLUMN_MAJOR);
                totals[n] = coopMatMulAdd(x, weights, totals[n]);
            }
        }
    }

    UNROLLED(n, SPAN / N) coopMatStore(totals[n], sums, firstLine * SUM_LINE + n * N, SUM_LINE, ROW_MAJOR);
    shareInSubgroup();
    [[dont_unroll]] for (uint r = teamLane() * PARTS; r < SPAN; r += TEAM * PARTS) {
        uint at = teamIndex() * SUM_LINE + r;
        finish(token, row + r, vec2(sums[at], sums[at + PARTS - 1]) * (NORM ? 1 : size));
    }
}
