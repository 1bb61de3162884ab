// prefill_matrix.comp: prefill on cooperative matrices, which multiply in f16
// and sum in f32, for any tile shape M x N x K that the device lists.
//
// A subgroup serves M rows, each with a team of its lanes. Which lane holds
// which element of a matrix is unknown, so the scores pass through shared
// memory to the softmax core, and the weights come back the same way.
// Reference: Attend in internal/reference.
// Variants: ADDRESS
#version 450

#include "matrices.glsl"
#include "softmax.glsl"

// Weights are at most 1. This lifts the small ones clear of f16's denormals.
const float WEIGHT_GAIN = 16384;

// Vectors are padded with zeros to whole matrices, and each line of shared
// memory by 16 bytes more, which spreads a column over the banks.
const uint KEY_PARTS = CEIL_DIV(KEY_DIM, K), VALUE_PARTS = CEIL_DIV(VALUE_DIM, N);
const uint KEY_LINE = KEY_PARTS * K + 8, VALUE_LINE = VALUE_PARTS * N + 8, WEIGHT_LINE = STEP + 8, SCORE_LINE = STEP + 4;
const uint VALUES_AT = STEP * KEY_LINE, TILE_SIZE = VALUES_AT + STEP * VALUE_LINE;

// First the queries, then each step's keys and values, two elements a word.
shared uint operands[(TILE_SIZE > TEAMS * KEY_LINE ? TILE_SIZE : TEAMS * KEY_LINE) / 2];
shared float16_t weights[TEAMS * WEIGHT_LINE];
// The scores, then each row's shrink factor, and at the end the outputs.
shared float sums[TEAMS * SCORE_LINE];

// This kernel multiplies for itself, and applies dynamic scales while staging.
Octet stepKey(uint s, uint o) { return ZERO_OCTET; }
Octet stepValue(uint s, uint o) { return ZERO_OCTET; }
vec2 stepScales(int key) { return vec2(1); }

DEFINE_STAGE_OCTET(operands)

// Padding repeats the last octet, which meets the queries' zeros or is not stored.
#define STAGE(LOAD, LINE, OFFSET, SCALE)                                          \
    for (uint i = laneIndex(); i < STEP * (LINE / 8 - 1); i += WIDTH) {           \
        uint s = i / (LINE / 8 - 1), octet = i % (LINE / 8 - 1);                  \
        int key = stepFirst + int(s);                                             \
        Block block = blockInStep(key);                                           \
        stageOctet(OFFSET + s * LINE + octet * 8, LOAD(block, key, octet) * (tokenScales(block, key) * factors).SCALE); \
    }

uint firstLine; // of the subgroup's rows
uint line;      // where the team's row starts in sums
vec2 factors;
Left queryParts[KEY_PARTS];
Sums outputs[VALUE_PARTS];

void stageQueries() {
    loadQuery(0, rowAt(0), 1);
    UNROLLED(o, CEIL_DIV(KEY_LINE / 8 - 1, TEAM)) {
        uint octet = o * TEAM + teamLane();
        if (octet < KEY_LINE / 8 - 1) stageOctet(teamIndex() * KEY_LINE + octet * 8, o < LANE_KEYS ? queries[0][min(o, LANE_KEYS - 1)] : ZERO_OCTET);
    }
    shareInSubgroup();
    UNROLLED(k, KEY_PARTS) coopMatLoad(queryParts[k], operands, (firstLine * KEY_LINE + k * K) / 2, KEY_LINE / 2, ROW_MAJOR);
}

void multiplyKeyTile() {
    UNROLLED(n, STEP / N) {
        Sums products = Sums(0);
        UNROLLED(k, KEY_PARTS) {
            Right keys;
            coopMatLoad(keys, operands, (n * N * KEY_LINE + k * K) / 2, KEY_LINE / 2, COLUMN_MAJOR);
            products = coopMatMulAdd(queryParts[k], keys, products);
        }
        coopMatStore(products, sums, firstLine * SCORE_LINE + n * N, SCORE_LINE, ROW_MAJOR);
    }
}

void weighKeyTile() {
    Column shrink;
    UNROLLED(i, OWNED) scores[i].row[0] = sums[line + i * TEAM + teamLane()] * queryGain();
    weighKeys(shrink);
    UNROLLED(i, OWNED) weights[teamIndex() * WEIGHT_LINE + i * TEAM + teamLane()] = float16_t(scores[i].row[0] * WEIGHT_GAIN);
    UNROLLED(i, N / TEAM) sums[line + i * TEAM + teamLane()] = shrink.row[0];
}

void addValueTile() {
    Sums shrinks;
    coopMatLoad(shrinks, sums, firstLine * SCORE_LINE, SCORE_LINE, ROW_MAJOR);
    UNROLLED(n, VALUE_PARTS) outputs[n] = outputs[n] * shrinks;
    UNROLLED(k, STEP / K) {
        Left weightPart;
        coopMatLoad(weightPart, weights, firstLine * WEIGHT_LINE + k * K, WEIGHT_LINE, ROW_MAJOR);
        UNROLLED(n, VALUE_PARTS) {
            Right values;
            coopMatLoad(values, operands, (VALUES_AT + k * K * VALUE_LINE + n * N) / 2, VALUE_LINE / 2, ROW_MAJOR);
            outputs[n] = coopMatMulAdd(weightPart, values, outputs[n]);
        }
    }
}

void matrixStep(int first) {
    beginStep(first);
    barrier();
    STAGE(loadKey, KEY_LINE, 0, x)
    STAGE(loadValue, VALUE_LINE, VALUES_AT, y)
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
            coopMatStore(outputs[min(pass * STEP / N + n, VALUE_PARTS - 1)], sums, firstLine * SCORE_LINE + n * N, SCORE_LINE, ROW_MAJOR);
        shareInSubgroup();
        UNROLLED(o, STEP / 8 / TEAM) if (pass * STEP / 8 / TEAM + o < LANE_VALUES) UNROLLED(i, 8)
            weighted[0][min(pass * STEP / 8 / TEAM + o, LANE_VALUES - 1)][i / 4][i % 4] = sums[line + (o * TEAM + teamLane()) * 8 + i];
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
