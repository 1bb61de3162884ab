// matmul_matrix.comp: a linear layer for many tokens on cooperative matrices,
// which multiply in f16 and sum in f32, for any tile shape that the device lists.
// A subgroup serves M tokens, each with a team of its lanes, and SPAN rows.
// As in matmul.comp, the next step's operands are fetched while this one
// multiplies, and two buffers take turns. The grid is token tiles by row tiles.
// Reference: Linear in internal/reference.
#version 450

#include "shared/matrices.glsl"
#include "model/linear.glsl"

layout(constant_id = 4) const uint SPAN = 64;  // a multiple of N
layout(constant_id = 5) const uint DEPTH = 32; // columns staged at once, a multiple of K

// Shared memory is counted in quads of words, which gives matrix loads and stores
// their 16-byte alignment. Each line is padded by one, which spreads a column over the banks.
const uint OCTETS = DEPTH / 8, LINE = OCTETS + 1, WEIGHTS_AT = TEAMS * LINE, BUFFER = (TEAMS + SPAN) * LINE;
const uint SUM_LINE = SPAN / 4 + 1, SUM_QUADS = TEAMS * SUM_LINE;
const uint INPUT_SHARE = CEIL_DIV(OCTETS, TEAM), WEIGHT_SHARE = CEIL_DIV(SPAN * OCTETS, WIDTH);

// Two buffers of f16, each with the tokens and then the weights. At the end, the f32 sums.
shared uvec4 tiles[2 * BUFFER > SUM_QUADS ? 2 * BUFFER : SUM_QUADS];

// rootMeanSquare measures a token, for its normalization or else to bring it
// into f16's range: activations can be far larger than that.
float rootMeanSquare(uint token) {
    Column squares;
    squares.row[0] = 0;
    // Several loads a pass are in flight together.
    [[dont_unroll]] for (uint first = teamLane(); first < octets; first += OCTETS * TEAM) {
        Octet x[OCTETS];
        UNROLLED(i, OCTETS) x[i] = loadInputs(token, min(first + i * TEAM, octets - 1));
        UNROLLED(i, OCTETS) squares.row[0] += first + i * TEAM < octets ? addProducts(0, x[i], x[i]) : 0;
    }
    UNROLLED(bit, TEAM_BITS) addLaneXor(squares, 1u << bit);
    return NORM ? 1 / normFactor(squares.row[0]) : max(sqrt(squares.row[0] / float(octets * 8)), 1e-30);
}

// An invocation's share of the next step, on its way from memory.
struct Operands {
    FetchedWeights weights[WEIGHT_SHARE];
    Octet inputs[INPUT_SHARE], gains[INPUT_SHARE];
} next;

void fetch(uint token, uint row, uint firstOctet) {
    UNROLLED(i, WEIGHT_SHARE) {
        uint index = i * WIDTH + laneIndex();
        next.weights[i] = fetchWeights(row + index / OCTETS, min(firstOctet + index % OCTETS, octets - 1));
    }
    UNROLLED(i, INPUT_SHARE) {
        uint octet = min(firstOctet + i * TEAM + teamLane(), octets - 1);
        next.inputs[i] = loadInputs(token, octet);
        next.gains[i] = NORM ? loadGains(octet) : ZERO_OCTET;
    }
}

void stage(uint buffered, uint firstOctet, float factor) {
    UNROLLED(i, WEIGHT_SHARE) {
        uint index = i * WIDTH + laneIndex();
        uvec4 halves = WEIGHT_CODEC == F16 ? next.weights[i].halves : halvesOf(widen(next.weights[i]));
        if (SPAN * OCTETS % WIDTH == 0 || index < SPAN * OCTETS) tiles[buffered + WEIGHTS_AT + index + index / OCTETS] = halves;
    }
    UNROLLED(i, INPUT_SHARE) {
        uint octet = i * TEAM + teamLane();
        Octet x = next.inputs[i] * (firstOctet + octet < octets ? factor : 0);
        if (octet < OCTETS) tiles[buffered + teamIndex() * LINE + octet] = halvesOf(NORM ? matrixCompMult(x, next.gains[i]) : x);
    }
}

void main() {
    uint token = gl_WorkGroupID.x * TEAMS + teamIndex(), row = gl_WorkGroupID.y * SPAN, firstLine = gl_SubgroupID * M;
    float size = rootMeanSquare(token);
    Sums totals[SPAN / N];
    UNROLLED(n, SPAN / N) totals[n] = Sums(0);

    fetch(token, row, 0);
    uint buffered = 0;
    [[dont_unroll]] for (uint first = 0; first < octets; first += OCTETS) {
        stage(buffered, first, 1 / size);
        barrier();
        fetch(token, row, first + OCTETS);
        UNROLLED(k, DEPTH / K) {
            Left x;
            coopMatLoad(x, tiles, buffered + firstLine * LINE + k * K / 8, LINE, ROW_MAJOR);
            UNROLLED(n, SPAN / N) {
                Right weights;
                coopMatLoad(weights, tiles, buffered + WEIGHTS_AT + n * N * LINE + k * K / 8, LINE, COLUMN_MAJOR);
                totals[n] = coopMatMulAdd(x, weights, totals[n]);
            }
        }
        buffered = BUFFER - buffered;
    }

    barrier(); // other subgroups may still be reading where the sums go
    UNROLLED(n, SPAN / N) coopMatStore(totals[n], tiles, firstLine * SUM_LINE + n * N / 4, SUM_LINE, ROW_MAJOR);
    shareInSubgroup();
    [[dont_unroll]] for (uint quad = teamLane(); quad < SPAN / 4; quad += TEAM) {
        vec4 sums = uintBitsToFloat(tiles[teamIndex() * SUM_LINE + quad]) * (NORM ? 1 : size);
        UNROLLED(o, 4 / PARTS) finish(token, row + quad * 4 + o * PARTS, vec2(sums[o * PARTS], sums[o * PARTS + PARTS - 1]));
    }
}
