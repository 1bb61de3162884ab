// fragment_softmax.glsl: the softmax core between two cooperative products, on elements
// that never leave their lanes. A team's scores are the fragments of queries x keys, and
// its weights become the fragments of the next left operand.
//
// Keys and values enter as their exact codes, so scales go on scores and weights.
// Queries and weights are lifted by a power of two to the top of f16's range. A kernel
// with ROWS at half of HELD_ROWS gives each a second row, for the bits that f16 drops:
// its products are then nearly as exact as f32's.
// Reference: Attend in internal/reference.
#ifndef FRAGMENT_SOFTMAX_GLSL
#define FRAGMENT_SOFTMAX_GLSL

#define OWN_PRODUCTS
#include "shared/fragments.glsl"
#include "attention/softmax.glsl"
#include "codecs/pairs.glsl"

const bool TWO_ROWS = 2 * ROWS == HELD_ROWS;
const float TOP = 16384;

// Keys and values are taken in pairs of these codecs. Those that have no pairs become f16 as they are loaded.
#define IN_PAIRS(codec) (uint(STORE_ALIGNED) * uint(codec != F32) * uint(codec != BF16) != 0)
const bool KEYS_IN_PAIRS = IN_PAIRS(KEY_CODEC), VALUES_IN_PAIRS = IN_PAIRS(VALUE_CODEC);
const uint KEY_PAIRS = KEYS_IN_PAIRS ? KEY_CODEC : F16, VALUE_PAIRS = VALUES_IN_PAIRS ? VALUE_CODEC : F16;

uvec2 ownScales[OWNED]; // the storedScales of the lane's own keys, which the kernel provides
Column scoreFactor;    // turns a product into what logitOf expects
Column heaviest, unit; // the largest weight times its value's scale, and the power of two that stands for TOP
int plainBegin, plainEnd; // keys that all of the subgroup's rows see

uint ownKey(uint i) { return along(i); }
vec4 burstScales(int key) { return UNSCALED; }

// unitOf returns the power of two at or below a magnitude, well within f32's normal numbers.
float unitOf(float magnitude) { return uintBitsToFloat(clamp(floatBitsToUint(magnitude) & INFINITY_BITS, 17u << 23, 252u << 23)); }
float inverseOf(float power) { return uintBitsToFloat((254u << 23) - floatBitsToUint(power)); }

// setHalves sets the lane's element d of row r, which is below twice TOP.
void setHalves(inout Left left, uint r, uint d, float x) {
    float high = TWO_ROWS ? uintBitsToFloat(floatBitsToUint(x) & ~0x1fffu) : nearestHalf(x);
    left[inRow(r, d)] = float16_t(high);
    if (TWO_ROWS) left[inRow(r + ROWS, d)] = float16_t(x - high);
}

float sumAt(Sums sums, uint r, uint d) { return TWO_ROWS ? sums[inRow(r, d)] + sums[inRow(r + ROWS, d)] : sums[inRow(r, d)]; }

// beginRows loads the team's queries, and lifts them.
void beginRows(float keyGain) {
    loadQueries(1);
    Column largest;
    UNROLLED(r, ROWS) {
        largest.row[r] = 0;
        UNROLLED(o, LANE_KEYS) UNROLLED(i, 8) largest.row[r] = max(largest.row[r], abs(queries[r][o][i / 4][i % 4]));
    }
    UNROLLED(bit, TEAM_BITS) maxLaneXor(largest, 1u << bit);
    UNROLLED(r, ROWS) {
        float queryUnit = unitOf(largest.row[r]);
        UNROLLED(o, LANE_KEYS) queries[r][o] *= inverseOf(queryUnit) * TOP;
        scoreFactor.row[r] = queryUnit / TOP * queryGain() * keyGain;
        if (CENTRED) centreScores.row[r] *= queryGain();
        if (KEY_OFFSETS) querySums.row[r] *= queryGain();
        heaviest.row[r] = 0, unit.row[r] = SCALES == DYNAMIC_SCALES ? unitOf(0) : 1;
    }
    // Outside a tree, ranges only move forward from row to row.
    plainBegin = subgroupShuffle(viewers[ROWS - 1].first, LANES - 1);
    plainEnd = subgroupShuffle(viewers[0].first + int(viewers[0].count), 0);
}

// takeScores takes the products with the burst's n-th matrix of keys.
void takeScores(uint n, Sums products) {
    UNROLLED(d, DEPTH) {
        uint i = n * DEPTH + d;
        vec4 scales = SCALES == DYNAMIC_SCALES ? scalesOf(ownScales[i]) : UNSCALED;
        valueScales[i] = scales.yw;
        UNROLLED(r, ROWS) scores[i].row[r] = scaledProduct(r, sumAt(products, r, d) * scoreFactor.row[r], scales);
    }
}

// fitUnits moves each row's unit to its weights, which the values' scales may have made any size.
void fitUnits(inout Column shrink) {
    UNROLLED(r, ROWS) {
        heaviest.row[r] *= shrink.row[r];
        UNROLLED(i, OWNED) heaviest.row[r] = max(heaviest.row[r], abs(scores[i].row[r]));
    }
    UNROLLED(bit, TEAM_BITS) maxLaneXor(heaviest, 1u << bit);
    UNROLLED(r, ROWS) {
        float next = unitOf(heaviest.row[r]);
        shrink.row[r] = shrink.row[r] * unit.row[r] * inverseOf(next);
        unit.row[r] = next;
    }
}

// weighBurst turns the scores into weights, and returns by how much the earlier sums shrink.
void weighBurst(out Column shrink) {
    if (HOOKED || PIECEWISE || burstFirst < plainBegin || burstFirst + int(BURST) > plainEnd) UNROLLED(i, OWNED) {
        int key = burstFirst + int(ownKey(i));
        bool here = !PIECEWISE || blockInBurst(key).here;
        UNROLLED(r, ROWS) scores[i].row[r] = logitOf(viewers[r], key, scores[i].row[r], here);
    }
    weighLogits(shrink);
    if (SCALES == DYNAMIC_SCALES) fitUnits(shrink);
}

// weightPart returns the weights of the burst's k-th matrix of values.
Left weightPart(uint k) {
    Left weights;
    UNROLLED(r, ROWS) {
        float lift = SCALES == DYNAMIC_SCALES ? inverseOf(unit.row[r]) * TOP : TOP;
        UNROLLED(d, DEPTH) setHalves(weights, r, d, scores[k * DEPTH + d].row[r] * lift);
    }
    return weights;
}

// outputFactor undoes the lift of row r's weights.
float outputFactor(uint r) { return (SCALES == DYNAMIC_SCALES ? unit.row[r] : 1) / TOP; }

#endif
