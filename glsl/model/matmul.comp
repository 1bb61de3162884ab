// matmul.comp: a linear layer for many tokens on a GPU. A step stages DEPTH columns
// of TILE rows and TILE tokens in shared memory, and each invocation keeps the sums
// of 8 rows by 4 tokens in registers. The next step's operands are on their way from
// memory while this one multiplies, and two buffers take turns, so that a step
// needs one barrier. The grid is token tiles by row tiles.
// Reference: Linear in internal/reference.
#version 450

#include "model/linear.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128; // TILE * TILE / 32
layout(constant_id = 1) const uint TILE = 64; // a multiple of 64
layout(constant_id = 2) const uint DEPTH = 16; // 16, 32 or 64
// RADV fetches ahead only if a step is unrolled. Intel's compiler then runs out of registers.
layout(constant_id = 3) const bool UNROLL = false;

// An invocation stages one of a step's OCTETS, for SHARE lines: as many rows and tokens.
const uint OCTETS = DEPTH / 8, STAGED_LINES = WIDTH / OCTETS, SHARE = TILE / STAGED_LINES;
const uint ROW_LANES = TILE / 8, TOKEN_LANES = TILE / 4, BUFFER = DEPTH / 4 * TILE;

shared vec4 weightTiles[2 * BUFFER], inputTiles[2 * BUFFER];

// place returns where four columns of a line lie in a buffer. Eight neighbouring
// vectors fill the banks. Eight neighbouring invocations read eight lines, but write
// fewer lines of several octets, so each octet orders its lines in its own way.
uint place(uint quad, uint line) { return quad * TILE + (line ^ quad / 2 * (8 / OCTETS)); }

// rowOf puts a gate and what it multiplies half a tile apart, where one invocation has both.
uint rowOf(uint line) { return GATED ? line % (TILE / 2) * 2 + line / (TILE / 2) : line; }

uint stagedOctet() { return gl_LocalInvocationID.x % OCTETS; }
uint stagedLine(uint i) { return i * STAGED_LINES + gl_LocalInvocationID.x / OCTETS; }

// An invocation's share of the next step, on its way from memory.
struct Operands {
    FetchedWeights weights[SHARE];
    Octet inputs[SHARE], gains;
} next;

void fetch(uint token, uint row, uint firstOctet) {
    uint octet = min(firstOctet + stagedOctet(), octets - 1);
    UNROLLED(i, SHARE) next.weights[i] = fetchWeights(row + rowOf(stagedLine(i)), octet);
    UNROLLED(i, SHARE) next.inputs[i] = loadInputs(token + stagedLine(i), octet);
    next.gains = NORM ? loadGains(octet) : ZERO_OCTET;
}

// stage also counts the squares of the inputs that pass through it.
void stage(uint buffered, uint firstOctet, inout float squares[SHARE]) {
    UNROLLED(i, SHARE) {
        Octet weights = widen(next.weights[i]), x = next.inputs[i] * float(firstOctet + stagedOctet() < octets);
        if (NORM) squares[i] = addProducts(squares[i], x, x);
        if (NORM) x = matrixCompMult(x, next.gains);
        UNROLLED(h, 2) {
            uint at = buffered + place(2 * stagedOctet() + h, stagedLine(i));
            weightTiles[at] = weights[h];
            inputTiles[at] = x[h];
        }
    }
}

float sums[4][8]; // by token and row

void multiply(uint buffered, uint quad, uint rowLane, uint tokenLane) {
    vec4 x[4];
    UNROLLED(t, 4) x[t] = inputTiles[buffered + place(quad, tokenLane) + t * TOKEN_LANES];
    UNROLLED(r, 8) {
        vec4 weights = weightTiles[buffered + place(quad, rowLane) + r * ROW_LANES];
        UNROLLED(t, 4) sums[t][r] = addProducts(sums[t][r], weights, x[t]);
    }
}

void computeTile() {
    uint token = gl_WorkGroupID.x * TILE, row = gl_WorkGroupID.y * TILE;
    uint rowLane = gl_LocalInvocationID.x % ROW_LANES, tokenLane = gl_LocalInvocationID.x / ROW_LANES;
    float squares[SHARE];
    UNROLLED(t, 4) UNROLLED(r, 8) sums[t][r] = 0;
    UNROLLED(i, SHARE) squares[i] = 0;

    fetch(token, row, 0);
    uint buffered = 0;
    [[dont_unroll]] for (uint first = 0; first < octets; first += OCTETS) {
        stage(buffered, first, squares);
        barrier();
        fetch(token, row, first + OCTETS);
        if (UNROLL) UNROLLED(quad, DEPTH / 4) multiply(buffered, quad, rowLane, tokenLane);
        else [[dont_unroll]] for (uint quad = 0; quad < DEPTH / 4; quad++) multiply(buffered, quad, rowLane, tokenLane);
        buffered = BUFFER - buffered;
    }

    if (NORM) { // the buffer that is not being read hands the squares over
        UNROLLED(i, SHARE) inputTiles[buffered + stagedOctet() * TILE + stagedLine(i)] = vec4(squares[i]);
        barrier();
    }
    UNROLLED(t, 4) {
        uint line = t * TOKEN_LANES + tokenLane;
        float total = 0;
        if (NORM) UNROLLED(octet, OCTETS) total += inputTiles[buffered + octet * TILE + line].x;
        UNROLLED(r, 8 / PARTS) {
            vec2 pair = vec2(sums[t][r], sums[t][r + 8 - 8 / PARTS]);
            finish(token + line, row + rowOf(r * ROW_LANES + rowLane), pair * normFactor(total));
        }
    }
}
