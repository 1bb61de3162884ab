// matvec_rows.comp: a linear layer on a CPU driver, where a workgroup is one SIMD vector
// and loads cost far more than arithmetic. Its rows are whole packs, of 32 weights.
//
// Each lane has SPAN rows of its own, and all lanes go along their rows together, RUN packs
// at a time. One load then brings a token's inputs to a pack for all of them, shuffles hand
// those round, and no sum crosses lanes. The grid is token tiles by row tiles.
// Reference: Linear in internal/reference.
// Variants: TEXEL
#version 450

#define SUBGROUP
#include "shared/lanes.glsl"
#include "model/linear.glsl"

layout(constant_id = 4) const uint TOKENS = 1;
layout(constant_id = 5) const uint SPAN = 2;
layout(constant_id = 6) const uint RUN = 1; // the packs of a step
layout(constant_id = 7) const uint TURN = 1; // tokens that are multiplied together; it divides TOKENS

// A pack has eight quads of inputs. A lane loads one, or two if there are only four lanes.
const uint LOADERS = LANES < 8 ? 4 : 8;

float sums[TOKENS][SPAN];
Column squares; // with a row for each token

// The quad that was last loaded from each plane of each row. It may hold the next packs' fields too.
uvec4 held[SPAN][4], heldAt = uvec4(~0u);

void loadPlanes(uint row, uvec4 places) {
    uvec4 words = fieldWords(WEIGHT_CODEC);
    UNROLLED(f, 4) if (words[f] > 0 && (f < 2 && words[f] == 4 || places[f] / 4 != heldAt[f])) {
        UNROLLED(r, SPAN) held[r][f] = weightQuad(rowStart(row + r) + places[f] / 4);
    }
    heldAt = places / 4;
}

StoredPack heldPack(uint r, uvec4 places) {
    uvec4 words = fieldWords(WEIGHT_CODEC), fields[4];
    UNROLLED(f, 4) {
        fields[f] = held[r][f];
        if (words[f] < 4) fields[f].xy = mix(fields[f].xy, fields[f].zw, bvec2(places[f] % 4 >= 2));
        if (words[f] < 2) fields[f].x = mix(fields[f].x, fields[f].y, places[f] % 2 == 1);
    }
    return packOf(WEIGHT_CODEC, fields);
}

// LOAD_SHARE gives a lane's share of a pack of floats.
#define LOAD_SHARE(QUADS_OF, PACK) \
    Octet(uintBitsToFloat(READ(QUADS_OF, 8 * (PACK) + laneIndex() % LOADERS)), \
          LOADERS == 8 ? vec4(0) : uintBitsToFloat(READ(QUADS_OF, 8 * (PACK) + LOADERS + laneIndex())))

// Registers cannot be indexed, so the tokens' sums go round them, and the next token's come first.
// Only TURN tokens are unrolled: the driver interleaves them, and more sums would spill.
void rotateSums(uint by) {
    float before[TOKENS][SPAN + 1];
    UNROLLED(t, TOKENS) UNROLLED(r, SPAN) before[t][r] = sums[t][r];
    UNROLLED(t, TOKENS) before[t][SPAN] = squares.row[t];
    UNROLLED(t, TOKENS) UNROLLED(r, SPAN) sums[t][r] = before[(t + by) % TOKENS][r];
    UNROLLED(t, TOKENS) squares.row[t] = before[(t + by) % TOKENS][SPAN];
}

// multiply adds the products of a pack of each row with those of TURN tokens, of which the lane has shares.
void multiply(Octet weights[SPAN][4], Octet shares[TURN], Octet gains) {
    if (NORM) UNROLLED(t, TURN) {
        UNROLLED(q, 8 / LOADERS) squares.row[t] = addProducts(squares.row[t], shares[t][q], shares[t][q]);
        shares[t] = matrixCompMult(shares[t], gains);
    }
    UNROLLED(quad, 8) UNROLLED(i, 4) {
        float x[TURN];
        UNROLLED(t, TURN) x[t] = subgroupShuffle(shares[t][quad / LOADERS][i], quad % LOADERS);
        UNROLLED(r, SPAN) UNROLLED(t, TURN) sums[t][r] = fma(weights[r][quad / 2][quad % 2][i], x[t], sums[t][r]);
    }
}

// Past the end of a row, a step takes its last pack again, and multiplies that by zeros.
uint packAt(uint pack) { return min(pack, octets / 4 - 1); }

void loadShares(uint token, uint firstPack, out Octet shares[RUN][TURN]) {
    UNROLLED(t, TURN) {
        uint start = inputRow(token + t) * (octets / 4);
        UNROLLED(p, RUN) shares[p][t] = LOAD_SHARE(inputsQuads, start + packAt(firstPack + p)) * float(p == 0 || firstPack + p < octets / 4);
    }
}

// accumulate widens RUN packs of each row, which the tokens then find in the CPU's first cache.
// A load is a call that spills every register, so a single turn's inputs are loaded before that.
void accumulate(uint token, uint row, uint firstPack) {
    Octet weights[RUN][SPAN][4], gains[RUN], shares[RUN][TURN];
    if (TOKENS == TURN) loadShares(token, firstPack, shares);
    UNROLLED(p, RUN) {
        uint pack = packAt(firstPack + p);
        uvec4 places = fieldPlaces(WEIGHT_CODEC, octets / 4, pack);
        gains[p] = NORM ? LOAD_SHARE(gainQuads, pack) : ZERO_OCTET;
        if (QUANTIZED) {
            loadPlanes(row, places);
            UNROLLED(o, 4) UNROLLED(r, SPAN) weights[p][r][o] = widenPack(WEIGHT_CODEC, heldPack(r, places), octets / 4, pack, o);
        } else {
            UNROLLED(r, SPAN) UNROLLED(o, 4) weights[p][r][o] = loadWeights(row + r, 4 * pack + o);
        }
    }
    uint t = 0;
    [[dont_unroll]] do {
        if (TOKENS > TURN) loadShares(token + t, firstPack, shares);
        UNROLLED(p, RUN) multiply(weights[p], shares[p], gains[p]);
        rotateSums(TURN);
    } while (TOKENS > TURN && (t += TURN) < TOKENS);
}

// readAhead loads from each cache line of the workgroup's rows in order, which a CPU's prefetcher
// follows, as it does not follow all rows at once. It returns a zero that the compiler cannot foresee.
uint readAhead() {
    const uint LINE_QUADS = 4;
    uint at = rowStart(gl_WorkGroupID.y * LANES * SPAN), end = min(at + LANES * SPAN * rowQuads, rows * rowQuads), seen = 0;
    [[dont_unroll]] do seen |= weightQuad(min(at + laneIndex() * LINE_QUADS, end - 1)).x;
    while ((at += LANES * LINE_QUADS) < end);
    return seen & rows >> 31;
}

void computeTile() {
    uint token = gl_WorkGroupID.x * TOKENS, row = (gl_WorkGroupID.y * LANES + laneIndex()) * SPAN, pack = 0, t = 0;
    UNROLLED(t, TOKENS) UNROLLED(r, SPAN) sums[t][r] = 0;
    UNROLLED(t, TOKENS) squares.row[t] = 0;
    UNROLLED(r, SPAN) UNROLLED(f, 4) held[r][f] = uvec4(0);
    if (TOKENS <= 4) sums[0][0] = uintBitsToFloat(readAhead()); // with more, arithmetic hides the wait
    [[dont_unroll]] do accumulate(token, row, pack);
    while ((pack += RUN) < octets / 4);

    if (NORM) UNROLLED(bit, LOG2(LOADERS)) addLaneXor(squares, 1u << bit);
    [[dont_unroll]] do {
        float factor = normFactor(squares.row[0]);
        UNROLLED(o, SPAN / PARTS) finish(token + t, row + o * PARTS, vec2(sums[0][o * PARTS], sums[0][o * PARTS + PARTS - 1]) * factor);
        rotateSums(1);
    } while (++t < TOKENS);
}
