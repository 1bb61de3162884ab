// matmul_matrix.comp: a linear layer for many tokens on cooperative matrices,
// which multiply in f16 and sum in f32, for any tile shape that the device lists.
// Its inputs are those that narrow.comp wrote. The grid is token tiles by row tiles.
//
// A workgroup stages DEPTH columns of TOKENS tokens and SPAN rows at a time, and fetches
// the next while it multiplies them. Its subgroups share out the tokens and the rows,
// so that each loaded matrix serves several products. Where a tile is too small for
// that, SLICES of them take turns along the columns.
// Reference: Linear in internal/reference.
#version 450

#include "shared/matrices.glsl"
#include "model/linear.glsl"

layout(constant_id = 4) const uint SPAN = 64;
layout(constant_id = 5) const uint DEPTH = 32; // a power of two
layout(constant_id = 6) const uint TOKENS = 64;
layout(constant_id = 7) const uint TOKEN_SHARES = 2;
layout(constant_id = 8) const uint SLICES = 1;
layout(constant_id = 9) const uint BUFFERS = 2; // with one, a step takes a second barrier

// A subgroup has DOWN x ACROSS matrices of sums.
const uint ROW_SHARES = WIDTH / LANES / TOKEN_SHARES / SLICES, DOWN = TOKENS / TOKEN_SHARES / M, ACROSS = SPAN / ROW_SHARES / N;

// Shared memory is counted in quads of words, which gives matrix loads and stores
// their 16-byte alignment. Each line is padded by one, which spreads a column over the banks.
const uint OCTETS = DEPTH / 8, LINE = OCTETS + 1, WEIGHTS_AT = TOKENS * LINE, BUFFER = (TOKENS + SPAN) * LINE;
const uint SUM_LINE = SPAN / 4 + 1, SUM_LINES = TOKEN_SHARES * M, SUM_QUADS = SLICES * SUM_LINES * SUM_LINE;

// Buffers of f16, each with the tokens and then the weights. At the end, the f32 sums.
shared uvec4 tiles[BUFFERS * BUFFER > SUM_QUADS ? BUFFERS * BUFFER : SUM_QUADS];

// A lane fetches inputs by the octet, and weights by the octet or the pack.
const uint LOAD_OCTETS = QUANTIZED ? 4 : 1, LINE_LOADS = OCTETS / LOAD_OCTETS;
const uint INPUT_LOADS = CEIL_DIV(TOKENS * OCTETS, WIDTH), WEIGHT_LOADS = CEIL_DIV(SPAN * LINE_LOADS, WIDTH);
uvec4 nextInputs[INPUT_LOADS];
StoredPack nextWeights[WEIGHT_LOADS]; // floats use only the codes' words

uint firstToken, tileRow;
Sums totals[DOWN][ACROSS];

// lineOf returns the line of a lane's i-th load, where each line takes that many. Eight lanes
// store together. If that is two lines, they are four apart, and so in different banks.
uint lineOf(uint i, uint loads) {
    uint line = laneIndex() / loads;
    if (loads == 4 && WIDTH >= 32) line = line & ~7u | line % 2 * 4 | line / 2 % 4;
    return i * (WIDTH / loads) + line;
}

bool hasLine(uint i, uint loads, uint lines) { return (i + 1) * WIDTH <= lines * loads || lineOf(i, loads) < lines; }

// Past the end of a row, weights repeat its last load, and meet the inputs' zeros.
uint weightLoad(uint firstOctet) { return min(firstOctet / LOAD_OCTETS + laneIndex() % LINE_LOADS, octets / LOAD_OCTETS - 1); }

void fetch(uint firstOctet) {
    UNROLLED(i, WEIGHT_LOADS) if (hasLine(i, LINE_LOADS, SPAN)) {
        uint row = rowStart(tileRow + lineOf(i, LINE_LOADS)), load = weightLoad(firstOctet);
        if (QUANTIZED) nextWeights[i] = fetchPack(WEIGHT_CODEC, row, octets / 4, load);
        else if (WEIGHT_CODEC == F32) nextWeights[i].low = weightQuad(row + 2 * load), nextWeights[i].high = weightQuad(row + 2 * load + 1);
        else nextWeights[i].low = weightQuad(row + load);
    }
    UNROLLED(i, INPUT_LOADS) if (hasLine(i, OCTETS, TOKENS))
        nextInputs[i] = inputsQuads[inputRow(firstToken + lineOf(i, OCTETS)) * tokenQuads + firstOctet + laneIndex() % OCTETS];
}

// weightHalves returns an octet of a load as f16. A weight beyond that range becomes infinite.
uvec4 weightHalves(StoredPack stored, uint load, uint octet) {
    if (WEIGHT_CODEC == F16) return stored.low;
    if (WEIGHT_CODEC == BF16) return halvesWithin(Octet(widenHalves(BF16, stored.low.xy), widenHalves(BF16, stored.low.zw)));
    if (WEIGHT_CODEC == F32) return halvesOf(Octet(uintBitsToFloat(stored.low), uintBitsToFloat(stored.high)));
    return halvesWithin(widenPack(WEIGHT_CODEC, stored, octets / 4, load, octet));
}

void stage(uint buffered, uint firstOctet) {
    UNROLLED(i, WEIGHT_LOADS) if (hasLine(i, LINE_LOADS, SPAN)) UNROLLED(o, LOAD_OCTETS) {
        uint at = WEIGHTS_AT + lineOf(i, LINE_LOADS) * LINE + laneIndex() % LINE_LOADS * LOAD_OCTETS + o;
        tiles[buffered + at] = weightHalves(nextWeights[i], weightLoad(firstOctet), o);
    }
    UNROLLED(i, INPUT_LOADS) if (hasLine(i, OCTETS, TOKENS)) tiles[buffered + lineOf(i, OCTETS) * LINE + laneIndex() % OCTETS] = nextInputs[i];
}

uint rowShare() { return gl_SubgroupID % ROW_SHARES; }
uint tokenShare() { return gl_SubgroupID / ROW_SHARES % TOKEN_SHARES; }
uint slice() { return SLICES == 1 ? 0 : gl_SubgroupID / (ROW_SHARES * TOKEN_SHARES); }

void multiply(uint buffered) {
    UNROLLED(k, DEPTH / K / SLICES) {
        uint column = buffered + (k * SLICES + slice()) * (K / 8);
        Left x[DOWN];
        UNROLLED(m, DOWN) coopMatLoad(x[m], tiles, column + (m * TOKEN_SHARES + tokenShare()) * M * LINE, LINE, ROW_MAJOR);
        UNROLLED(n, ACROSS) {
            Right weights;
            coopMatLoad(weights, tiles, column + WEIGHTS_AT + (rowShare() * ACROSS + n) * N * LINE, LINE, COLUMN_MAJOR);
            UNROLLED(m, DOWN) totals[m][n] = coopMatMulAdd(x[m], weights, totals[m][n]);
        }
    }
}

// finishLines adds up the slices of the sums in shared memory. Neighbouring lanes take neighbouring outputs.
void finishLines(uint token) {
    const uint LINE_OUTPUTS = SPAN / PARTS;
    [[dont_unroll]] for (uint first = 0; first < SUM_LINES * LINE_OUTPUTS; first += 4 * WIDTH) UNROLLED(i, 4) {
        uint index = first + i * WIDTH + laneIndex(), line = index / LINE_OUTPUTS, row = index % LINE_OUTPUTS * PARTS;
        if (SUM_LINES * LINE_OUTPUTS % (4 * WIDTH) != 0 && line >= SUM_LINES) continue;
        vec2 sums = vec2(0);
        UNROLLED(s, SLICES) {
            uint at = (s * SUM_LINES + line) * SUM_LINE + row / 4;
            sums += uintBitsToFloat(uvec2(tiles[at][row % 4], tiles[at][row % 4 + PARTS - 1]));
        }
        sums *= uintBitsToFloat(inputsWords[4 * tokenQuads * (inputRow(token + line) + 1) - 1]);
        finish(token + line, tileRow + row, sums);
    }
}

void computeTile() {
    firstToken = gl_WorkGroupID.x * TOKENS, tileRow = gl_WorkGroupID.y * SPAN;
    UNROLLED(m, DOWN) UNROLLED(n, ACROSS) totals[m][n] = Sums(0);

    fetch(0);
    uint buffered = 0, first = 0;
    [[dont_unroll]] do {
        stage(buffered, first);
        barrier();
        first += OCTETS;
        if (first < octets) fetch(first);
        multiply(buffered);
        if (BUFFERS == 1) barrier();
        else buffered = BUFFER - buffered;
    } while (first < octets);

    // Registers cannot be indexed, so the sums move up a row of matrices at each turn.
    [[dont_unroll]] for (uint turn = 0; turn < DOWN; turn++) {
        barrier(); // other subgroups may still be reading where the sums go
        uint line = slice() * SUM_LINES + tokenShare() * M;
        UNROLLED(n, ACROSS) coopMatStore(totals[0][n], tiles, line * SUM_LINE + (rowShare() * ACROSS + n) * N / 4, SUM_LINE, ROW_MAJOR);
        barrier();
        finishLines(firstToken + turn * SUM_LINES);
        UNROLLED(m, DOWN - 1) UNROLLED(n, ACROSS) totals[m][n] = totals[m + 1][n];
    }
}
