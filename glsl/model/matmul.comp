// matmul.comp: a linear layer for many tokens on a GPU. A workgroup stages
// DEPTH columns of TILE rows and TILE tokens in shared memory, transposed, and
// each invocation keeps the sums of 8 rows by 4 tokens in registers.
// The grid is token tiles by row tiles.
// Reference: linearReference in model/internal/ops/kernels_test.go.
#version 450

#include "model/linear.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128; // TILE * TILE / 32
layout(constant_id = 1) const uint TILE = 64;
layout(constant_id = 2) const uint DEPTH = 16;
const uint QUADS = TILE / 4, DEPTH_OCTETS = DEPTH / 8;

shared vec4 weightTile[DEPTH * QUADS], inputTile[DEPTH * QUADS];

// stage gives each invocation whole vectors to write: one octet of four rows,
// or of four tokens. The gains go on the weights, to leave the inputs' squares.
void stage(uint token, uint row, uint firstOctet) {
    for (uint item = gl_LocalInvocationID.x; item < 2 * QUADS * DEPTH_OCTETS; item += WIDTH) {
        uint depth = item % DEPTH_OCTETS, quad = item / DEPTH_OCTETS % QUADS;
        uint octet = min(firstOctet + depth, octets - 1);
        Octet four[4];
#define TRANSPOSED(i) vec4(four[0][i / 4][i % 4], four[1][i / 4][i % 4], four[2][i / 4][i % 4], four[3][i / 4][i % 4])
        if (item < QUADS * DEPTH_OCTETS) {
            UNROLLED(r, 4) four[r] = loadWeights(row + quad * 4 + r, octet);
            if (NORM) UNROLLED(r, 4) four[r] = matrixCompMult(four[r], loadGains(octet));
            UNROLLED(i, 8) weightTile[(depth * 8 + i) * QUADS + quad] = TRANSPOSED(i);
        } else {
            UNROLLED(t, 4) four[t] = loadInputs(token + quad * 4 + t, octet) * float(firstOctet + depth < octets);
            UNROLLED(i, 8) inputTile[(depth * 8 + i) * QUADS + quad] = TRANSPOSED(i);
        }
    }
}

void main() {
    uint token = gl_WorkGroupID.x * TILE, row = gl_WorkGroupID.y * TILE;
    // An invocation's two quads of rows are half a tile apart, so that neighbours read neighbouring vectors.
    uint rowQuad = gl_LocalInvocationID.x % (QUADS / 2), tokenQuad = gl_LocalInvocationID.x / (QUADS / 2);
    mat4 sums[2] = {mat4(0), mat4(0)}; // by half, token and row
    vec4 squares = vec4(0);

    [[dont_unroll]] for (uint first = 0; first < octets; first += DEPTH_OCTETS) {
        stage(token, row, first);
        barrier();
        UNROLLED(k, DEPTH) {
            vec4 x = inputTile[k * QUADS + tokenQuad];
            if (NORM) squares += x * x;
            UNROLLED(h, 2) sums[h] += outerProduct(weightTile[k * QUADS + h * QUADS / 2 + rowQuad], x);
        }
        barrier();
    }

    UNROLLED(t, 4) UNROLLED(h, 2) {
        vec4 quad = sums[h][t] * normFactor(squares[t]);
        UNROLLED(o, 4 / PARTS) {
            uint r = o * PARTS;
            finish(token + tokenQuad * 4 + t, row + h * TILE / 2 + rowQuad * 4 + r, vec2(quad[r], quad[r + PARTS - 1]));
        }
    }
}
