// prefill_matrix.comp: prefill on cooperative matrices, which multiply in f16
// and sum in f32, for any tile shape M x N x K that the device lists.
//
// A subgroup serves M rows, each with a team of its lanes. Which lane holds
// which element of a matrix is unknown, so the scores pass through shared
// memory to the softmax core, and the weights come back the same way.
// Reference: Attend in internal/reference.
// Variants: ADDRESS
#version 450

#define OWN_PRODUCTS
#include "matrices.glsl"
#include "softmax.glsl"

// Weights are at most 1. This lifts the small ones clear of f16's denormals.
const float WEIGHT_GAIN = 16384;

// Shared memory is counted in quads of 128 bits: an octet of f16, or four f32.
// Vectors are padded to whole matrices, and each line by one quad more, which
// spreads a column over the banks.
const uint KEY_PARTS = CEIL_DIV(KEY_DIM, K), VALUE_PARTS = CEIL_DIV(VALUE_DIM, N);
const uint KEY_QUADS = KEY_PARTS * K / 8, VALUE_QUADS = VALUE_PARTS * N / 8;
const uint KEY_LINE = KEY_QUADS + 1, VALUE_LINE = VALUE_QUADS + 1, WEIGHT_LINE = STEP / 8 + 1, SCORE_LINE = STEP / 4 + 1;
const uint VALUES_AT = STEP * KEY_LINE, TILE_SIZE = VALUES_AT + STEP * VALUE_LINE;

// First the queries, then each step's keys and values.
shared uvec4 operands[TILE_SIZE > TEAMS * KEY_LINE ? TILE_SIZE : TEAMS * KEY_LINE];
shared uvec4 weights[TEAMS * WEIGHT_LINE];
// The scores, then each row's shrink factor, and at the end the outputs.
shared vec4 sums[TEAMS * SCORE_LINE];

// Scales are applied on the way to shared memory.
vec2 stepScales(int key) { return vec2(1); }

uint firstLine; // of the subgroup's rows
uint line;      // where the team's row starts in sums
vec2 factors;
Left queryParts[KEY_PARTS];
Sums outputs[VALUE_PARTS];

// A lane fetches all of its share of a step at once, before the barrier, and
// stages it after. Padding repeats the last octet, which meets the queries'
// zeros or is not stored.
#define SHARE(QUADS) CEIL_DIV(STEP * QUADS, WIDTH)
#define FETCH(FETCHED, LOAD, QUAD, QUADS, SCALE)                                  \
    uvec4 FETCHED[SHARE(QUADS)];                                                  \
    UNROLLED(i, SHARE(QUADS)) {                                                   \
        uint index = i * WIDTH + laneIndex();                                     \
        int key = stepFirst + int(min(index / QUADS, STEP - 1));                  \
        Block block = blockInStep(key);                                           \
        if (STORE_TYPE == F16 && STORE_ALIGNED) FETCHED[i] = QUAD(block, key, index % QUADS); \
        else FETCHED[i] = halvesOf(LOAD(block, key, index % QUADS) * (tokenScales(block, key) * factors).SCALE); \
    }
#define STAGE(FETCHED, QUADS, OFFSET)                                             \
    UNROLLED(i, SHARE(QUADS)) {                                                   \
        uint index = i * WIDTH + laneIndex();                                     \
        if ((i + 1) * WIDTH <= STEP * QUADS || index < STEP * QUADS) operands[OFFSET + index + index / QUADS] = FETCHED[i]; \
    }

void stageQueries() {
    loadQuery(0, rowAt(0), 1);
    UNROLLED(o, CEIL_DIV(KEY_QUADS, TEAM)) if (laneOctet(o) < KEY_QUADS)
        operands[teamIndex() * KEY_LINE + laneOctet(o)] = o < LANE_KEYS ? halvesOf(queries[0][min(o, LANE_KEYS - 1)]) : uvec4(0);
    shareInSubgroup();
    UNROLLED(k, KEY_PARTS) coopMatLoad(queryParts[k], operands, firstLine * KEY_LINE + k * K / 8, KEY_LINE, ROW_MAJOR);
}

void multiplyKeyTile() {
    UNROLLED(n, STEP / N) {
        Sums products = Sums(0);
        UNROLLED(k, KEY_PARTS) {
            Right keys;
            coopMatLoad(keys, operands, n * N * KEY_LINE + k * K / 8, KEY_LINE, COLUMN_MAJOR);
            products = coopMatMulAdd(queryParts[k], keys, products);
        }
        coopMatStore(products, sums, firstLine * SCORE_LINE + n * N / 4, SCORE_LINE, ROW_MAJOR);
    }
}

void weighKeyTile() {
    Column shrink;
    UNROLLED(q, OWNED / 4) {
        vec4 products = sums[line + teamLane() * OWNED / 4 + q] * queryGain();
        UNROLLED(i, 4) scores[q * 4 + i].row[0] = products[i];
    }
    weighKeys(shrink);
    UNROLLED(q, OWNED / 8) {
        uvec4 words;
        UNROLLED(i, 4) words[i] = packHalf2x16(vec2(scores[q * 8 + 2 * i].row[0], scores[q * 8 + 2 * i + 1].row[0]) * WEIGHT_GAIN);
        weights[teamIndex() * WEIGHT_LINE + teamLane() * OWNED / 8 + q] = words;
    }
    // A lane overwrites only scores that it read itself.
    UNROLLED(q, OWNED / 4) if (teamLane() * OWNED + q * 4 < N) sums[line + teamLane() * OWNED / 4 + q] = vec4(shrink.row[0]);
}

void addValueTile() {
    Sums shrinks;
    coopMatLoad(shrinks, sums, firstLine * SCORE_LINE, SCORE_LINE, ROW_MAJOR);
    UNROLLED(n, VALUE_PARTS) outputs[n] = outputs[n] * shrinks;
    UNROLLED(k, STEP / K) {
        Left weightPart;
        coopMatLoad(weightPart, weights, firstLine * WEIGHT_LINE + k * K / 8, WEIGHT_LINE, ROW_MAJOR);
        UNROLLED(n, VALUE_PARTS) {
            Right values;
            coopMatLoad(values, operands, VALUES_AT + k * K * VALUE_LINE + n * N / 8, VALUE_LINE, ROW_MAJOR);
            outputs[n] = coopMatMulAdd(weightPart, values, outputs[n]);
        }
    }
}

void matrixStep(int first) {
    beginStep(first);
    FETCH(keys, loadKey, keyQuad, KEY_QUADS, x)
    FETCH(values, loadValue, valueQuad, VALUE_QUADS, y)
    barrier();
    STAGE(keys, KEY_QUADS, 0)
    STAGE(values, VALUE_QUADS, VALUES_AT)
    barrier();
    multiplyKeyTile();
    shareInSubgroup();
    weighKeyTile();
    shareInSubgroup();
    addValueTile();
}

// returnOutputs hands the outputs back to the teams, STEP columns at a time.
void returnOutputs() {
    UNROLLED(pass, CEIL_DIV(VALUE_PARTS * N, STEP)) {
        shareInSubgroup();
        UNROLLED(n, STEP / N) if (pass * STEP / N + n < VALUE_PARTS)
            coopMatStore(outputs[min(pass * STEP / N + n, VALUE_PARTS - 1)], sums, firstLine * SCORE_LINE + n * N / 4, SCORE_LINE, ROW_MAJOR);
        shareInSubgroup();
        UNROLLED(o, OWNED / 8) if (pass * OWNED / 8 + o < LANE_VALUES) UNROLLED(i, 2)
            weighted[0][min(pass * OWNED / 8 + o, LANE_VALUES - 1)][i] = sums[line + laneOctet(o) * 2 + i];
    }
}

void main() {
    if (!beginTile(TEAMS, teamIndex(), false)) return;
    firstLine = gl_SubgroupID * M, line = teamIndex() * SCORE_LINE, factors = headScales();
    stageQueries();
    UNROLLED(n, VALUE_PARTS) outputs[n] = Sums(0);
    FOR_EACH_STEP(STEP, matrixStep(first))
    returnOutputs();
    endSteps();
    storeRow(0, rowAt(0), 1 / WEIGHT_GAIN);
}
