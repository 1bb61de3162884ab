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
#include "shared/matrices.glsl"
#include "attention/softmax.glsl"

// Weights are at most 1. This lifts the small ones clear of f16's denormals.
const float WEIGHT_GAIN = 16384;

// Lines of shared memory are counted in quads of 128 bits: an octet of f16, or
// four f32. Vectors are padded to whole matrices, and each line by one quad
// more, which spreads a column over the banks.
const uint KEY_PARTS = CEIL_DIV(KEY_DIM, K), VALUE_PARTS = CEIL_DIV(VALUE_DIM, N);
const uint KEY_QUADS = KEY_PARTS * K / 8, VALUE_QUADS = VALUE_PARTS * N / 8;
const uint KEY_LINE = KEY_QUADS + 1, VALUE_LINE = STEP / 8 + 1, WEIGHTS_AT = N / 4;
const uint ROW_LINE = (STEP / 4 > WEIGHTS_AT + STEP / 8 ? STEP / 4 : WEIGHTS_AT + STEP / 8) + 1;
const uint VALUES_AT = STEP * KEY_LINE, TILE_SIZE = VALUES_AT + VALUE_QUADS * 8 * VALUE_LINE;

// First the queries, then each step's keys and values, in half quads. Values are
// transposed, since AMD's chips would load the other order element by element.
shared uvec2 operands[2 * (TILE_SIZE > TEAMS * KEY_LINE ? TILE_SIZE : TEAMS * KEY_LINE)];
// Each row's scores, then its shrink factor and weights, and at the end its outputs.
shared uvec4 rowLines[TEAMS * ROW_LINE];

#define LOAD_OPERAND(MATRIX, AT, LINE, ORDER) coopMatLoad(MATRIX, operands, 2 * (AT), 2 * LINE, ORDER)

uint subgroupLines, line; // where the subgroup's rows, and the team's, start in rowLines
vec2 factors;
Left queryParts[KEY_PARTS];
Sums outputs[VALUE_PARTS];

// Scales are applied on the way to shared memory.
vec2 stepScales(int key) { return vec2(1); }

// DEFINE_FETCH defines uvec4 NAME(s, octet), which gives the step's key or value
// s as f16. Padding repeats the last octet, which meets the queries' zeros or is
// not stored.
#define DEFINE_FETCH(NAME, LOAD, QUAD, SCALE)                                     \
    uvec4 NAME(uint s, uint octet) {                                              \
        int key = stepFirst + int(s);                                             \
        Block block = blockInStep(key);                                           \
        if (STORE_CODEC == F16 && STORE_ALIGNED) return QUAD(block, key, octet);  \
        return halvesOf(LOAD(block, key, octet) * (tokenScales(block, key) * factors).SCALE); \
    }
DEFINE_FETCH(fetchKey, loadKey, keyQuad, x)
DEFINE_FETCH(fetchValue, loadValue, valueQuad, y)

void stageQuad(uint at, uvec4 quad) { operands[2 * at] = quad.xy, operands[2 * at + 1] = quad.zw; }

void stageQueries() {
    loadQuery(0, rowAt(0), 1);
    UNROLLED(o, CEIL_DIV(KEY_QUADS, TEAM)) if (laneOctet(o) < KEY_QUADS)
        stageQuad(teamIndex() * KEY_LINE + laneOctet(o), o < LANE_KEYS ? halvesOf(queries[0][min(o, LANE_KEYS - 1)]) : uvec4(0));
    shareInSubgroup();
    UNROLLED(k, KEY_PARTS) LOAD_OPERAND(queryParts[k], gl_SubgroupID * M * KEY_LINE + k * K / 8, KEY_LINE, ROW_MAJOR);
}

// EACH_SHARE runs its statement for the lane's i-th of COUNT things, `index`.
#define EACH_SHARE(COUNT, STATEMENT)                                              \
    UNROLLED(i, CEIL_DIV(COUNT, WIDTH)) {                                         \
        uint index = i * WIDTH + laneIndex();                                     \
        if ((i + 1) * WIDTH <= COUNT || index < COUNT) { STATEMENT; }             \
    }

// stageStep fetches all before the barrier, so that the loads are in flight
// together. A lane transposes an octet of four values.
void stageStep() {
    const uint FOURS = STEP / 4, KEY_SHARES = STEP * KEY_QUADS, VALUE_SHARES = FOURS * VALUE_QUADS;
    uvec4 keys[CEIL_DIV(KEY_SHARES, WIDTH)], values[CEIL_DIV(VALUE_SHARES, WIDTH)][4];
    EACH_SHARE(KEY_SHARES, keys[i] = fetchKey(index / KEY_QUADS, index % KEY_QUADS))
    EACH_SHARE(VALUE_SHARES, UNROLLED(s, 4) values[i][s] = fetchValue(index % FOURS * 4 + s, index / FOURS))
    barrier();
    EACH_SHARE(KEY_SHARES, stageQuad(index + index / KEY_QUADS, keys[i]))
    EACH_SHARE(VALUE_SHARES, UNROLLED(d, 8) {
        uvec4 words = uvec4(values[i][0][d / 2], values[i][1][d / 2], values[i][2][d / 2], values[i][3][d / 2]);
        operands[2 * (VALUES_AT + (index / FOURS * 8 + d) * VALUE_LINE) + index % FOURS] = joinHalves(words >> d % 2 * 16 & 0xffffu);
    })
    barrier();
}

void multiplyKeyTile() {
    UNROLLED(n, STEP / N) {
        Sums products = Sums(0);
        UNROLLED(k, KEY_PARTS) {
            Right keys;
            LOAD_OPERAND(keys, n * N * KEY_LINE + k * K / 8, KEY_LINE, COLUMN_MAJOR);
            products = coopMatMulAdd(queryParts[k], keys, products);
        }
        coopMatStore(products, rowLines, subgroupLines + n * N / 4, ROW_LINE, ROW_MAJOR);
    }
}

void weighKeyTile() {
    Column shrink;
    UNROLLED(q, OWNED / 4) {
        vec4 products = uintBitsToFloat(rowLines[line + teamLane() * OWNED / 4 + q]) * queryGain();
        UNROLLED(i, 4) scores[q * 4 + i].row[0] = products[i];
    }
    weighKeys(shrink);
    shareInSubgroup();
    UNROLLED(q, CEIL_DIV(WEIGHTS_AT, TEAM)) if (WEIGHTS_AT >= TEAM || teamLane() < WEIGHTS_AT)
        rowLines[line + q * TEAM + teamLane()] = uvec4(floatBitsToUint(shrink.row[0]));
    UNROLLED(q, OWNED / 8) {
        uvec4 words;
        UNROLLED(i, 4) words[i] = packHalves(vec2(scores[q * 8 + 2 * i].row[0], scores[q * 8 + 2 * i + 1].row[0]) * WEIGHT_GAIN);
        rowLines[line + WEIGHTS_AT + teamLane() * OWNED / 8 + q] = words;
    }
}

void addValueTile() {
    Sums shrinks;
    coopMatLoad(shrinks, rowLines, subgroupLines, ROW_LINE, ROW_MAJOR);
    UNROLLED(n, VALUE_PARTS) outputs[n] = outputs[n] * shrinks;
    UNROLLED(k, STEP / K) {
        Left weights;
        coopMatLoad(weights, rowLines, subgroupLines + WEIGHTS_AT + k * K / 8, ROW_LINE, ROW_MAJOR);
        UNROLLED(n, VALUE_PARTS) {
            Right values;
            LOAD_OPERAND(values, VALUES_AT + n * N * VALUE_LINE + k * K / 8, VALUE_LINE, COLUMN_MAJOR);
            outputs[n] = coopMatMulAdd(weights, values, outputs[n]);
        }
    }
}

void matrixStep(int first) {
    beginStep(first);
    stageStep();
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
            coopMatStore(outputs[min(pass * STEP / N + n, VALUE_PARTS - 1)], rowLines, subgroupLines + n * N / 4, ROW_LINE, ROW_MAJOR);
        shareInSubgroup();
        UNROLLED(o, OWNED / 8) if (pass * OWNED / 8 + o < LANE_VALUES) UNROLLED(i, 2)
            weighted[0][min(pass * OWNED / 8 + o, LANE_VALUES - 1)][i] = uintBitsToFloat(rowLines[line + laneOctet(o) * 2 + i]);
    }
}

void main() {
    if (!beginTile(TEAMS, teamIndex(), false)) return;
    subgroupLines = gl_SubgroupID * M * ROW_LINE, line = teamIndex() * ROW_LINE, factors = headScales();
    stageQueries();
    UNROLLED(n, VALUE_PARTS) outputs[n] = Sums(0);
    FOR_EACH_STEP(STEP, false, matrixStep(first))
    returnOutputs();
    endSteps();
    storeRow(0, rowAt(0), 1 / WEIGHT_GAIN);
}
