// prefill_matrix.comp: prefill on cooperative matrices, which multiply in f16
// and sum in f32, for any tile shape M x N x K that the device lists.
//
// It is FlashAttention-2. A subgroup keeps the queries and the sums of M rows in
// registers. The workgroup shares one f16 tile of keys and one of values, and each
// is fetched while the other is in use, so a burst of keys takes two barriers:
//
//   fetch values     scores = queries x keys; softmax   stage values     barrier
//   fetch next keys  sums += weights x values           stage next keys  barrier
//
// Which lane holds which element of a matrix is unknown, and an accumulator cannot
// become an operand. So each subgroup passes its scores to the softmax core, and the
// weights back, through lines of shared memory of its own, which need no barrier
// beyond the subgroup.
// Reference: Attend in internal/reference.
// Variants: ADDRESS
#version 450

#define OWN_PRODUCTS
#define OWN_OFFSETS
#include "shared/matrices.glsl"
#include "attention/softmax.glsl"

// Weights are at most 1. This lifts the small ones clear of f16's denormals.
const float WEIGHT_GAIN = 16384;
// An integer cache's vectors are some eight times smaller than the plain ones, and their queries as much larger.
vec2 balance() { return vec2(KEY_HADAMARD > 0 ? 8 : 1, VALUE_HADAMARD > 0 ? 8 : 1); }

// Lines of shared memory are counted in quads of 128 bits: an octet of f16, or
// four f32. Vectors are padded to whole matrices, and each line by one quad
// more, which spreads a column over the banks.
const uint KEY_PARTS = CEIL_DIV(KEY_DIM, K), VALUE_PARTS = CEIL_DIV(VALUE_DIM, N);
const uint KEY_QUADS = KEY_PARTS * K / 8, VALUE_QUADS = VALUE_PARTS * N / 8;
// Scores, and at the end outputs, pass through a row's line COLUMNS at a time.
const uint COLUMNS = BURST < 32 ? BURST : 32, LANE_COLUMNS = COLUMNS / TEAM;
const uint KEY_LINE = KEY_QUADS + 1, VALUE_LINE = BURST / 8 + 1, WEIGHTS_AT = N / 4;
const uint ROW_LINE = (COLUMNS / 4 > WEIGHTS_AT + BURST / 8 ? COLUMNS / 4 : WEIGHTS_AT + BURST / 8) + 1;
const uint VALUES_AT = BURST * KEY_LINE, TILE_SIZE = VALUES_AT + VALUE_QUADS * 8 * VALUE_LINE;

// First the queries, then each burst's keys and values. Values are transposed,
// since AMD's chips would load the other order element by element.
shared uvec4 operands[TILE_SIZE > TEAMS * KEY_LINE ? TILE_SIZE : TEAMS * KEY_LINE];
// Each row's scores, then its shrink factor and weights, and at the end its outputs.
shared uvec4 rowLines[TEAMS * ROW_LINE];

uint subgroupLines, line; // where the subgroup's rows, and the team's, start in rowLines
vec2 factors;
Left queryParts[KEY_PARTS];
Sums outputs[VALUE_PARTS];

// Scales are applied on the way to shared memory.
vec4 burstScales(int key) { return UNSCALED; }

// ownKey follows the order in which scores come back: LANE_COLUMNS of each turn.
uint ownKey(uint i) { return i / LANE_COLUMNS * COLUMNS + teamLane() * LANE_COLUMNS + i % LANE_COLUMNS; }

uvec4 scaledHalves(uint codec, Octet x, vec2 line) { return halvesOf(codec == INT4 ? x * line.x + line.y : x * line.x); }

// keyHalves and valueHalves return an octet as f16. Padding repeats the last octet,
// which meets the queries' zeros or is not stored.
uvec4 keyHalves(Block block, int key, uint octet) {
    if (KEY_CODEC == F16 && STORE_ALIGNED) return keyCodes(block, key, octet, 1);
    return scaledHalves(KEY_CODEC, loadKey(block, key, octet), tokenScales(block, key).xz * factors.x);
}

uvec4 valueHalves(Block block, int key, uint octet) {
    if (VALUE_CODEC == F16 && STORE_ALIGNED) return valueCodes(block, key, octet, 1);
    return scaledHalves(VALUE_CODEC, loadValue(block, key, octet), tokenScales(block, key).yw * factors.y);
}

void stageQueries() {
    loadQuery(0, rowAt(0), 1 / balance().x);
    matchQueries();
    if (CENTRED) centreScores.row[0] *= queryGain() * balance().x;
    UNROLLED(o, CEIL_DIV(KEY_QUADS, TEAM)) if (laneOctet(o) < KEY_QUADS)
        operands[teamIndex() * KEY_LINE + laneOctet(o)] = o < LANE_KEYS ? halvesOf(queries[0][min(o, LANE_KEYS - 1)]) : uvec4(0);
    shareInSubgroup();
    UNROLLED(k, KEY_PARTS) coopMatLoad(queryParts[k], operands, gl_SubgroupID * M * KEY_LINE + k * K / 8, KEY_LINE, ROW_MAJOR);
}

// A lane's share of a tile is octets of single keys, or of four values, which it transposes.
const uint FOURS = BURST / 4, KEY_SHARES = BURST * KEY_QUADS, VALUE_SHARES = FOURS * VALUE_QUADS;
uvec4 keyShares[CEIL_DIV(KEY_SHARES, WIDTH)], valueShares[CEIL_DIV(VALUE_SHARES, WIDTH)][4];

// share returns the lane's i-th of `count` shares. Spare lanes repeat the last, and stage nothing.
uint share(uint i, uint count) { return min(i * WIDTH + laneIndex(), count - 1); }
bool ownsShare(uint i, uint count) { return (i + 1) * WIDTH <= count || i * WIDTH + laneIndex() < count; }

void fetchKeyTile(int first) {
    Block whole = blockOf(first);
    UNROLLED(i, CEIL_DIV(KEY_SHARES, WIDTH)) {
        int key = first + int(share(i, KEY_SHARES) / KEY_QUADS);
        if (!BURST_IN_ONE_BLOCK) whole = blockOf(key);
        keyShares[i] = keyHalves(whole, key, share(i, KEY_SHARES) % KEY_QUADS);
    }
}

void stageKeyTile() {
    UNROLLED(i, CEIL_DIV(KEY_SHARES, WIDTH)) if (ownsShare(i, KEY_SHARES))
        operands[share(i, KEY_SHARES) + share(i, KEY_SHARES) / KEY_QUADS] = keyShares[i];
}

void fetchValueTile() {
    UNROLLED(i, CEIL_DIV(VALUE_SHARES, WIDTH)) UNROLLED(s, 4) {
        int key = keyAt(share(i, VALUE_SHARES) % FOURS * 4 + s);
        valueShares[i][s] = valueHalves(blockInBurst(key), key, share(i, VALUE_SHARES) / FOURS);
    }
}

void stageValueTile() {
    UNROLLED(i, CEIL_DIV(VALUE_SHARES, WIDTH)) if (ownsShare(i, VALUE_SHARES)) {
        uint four = share(i, VALUE_SHARES) % FOURS, octet = share(i, VALUE_SHARES) / FOURS;
        // Lines eight apart start in the same bank. Where a line covers only half the
        // banks, odd octets therefore begin with their upper four dimensions.
        bool swapped = BURST < 64 && octet % 2 == 1;
        UNROLLED(s, 4) valueShares[i][s] = swapped ? valueShares[i][s].zwxy : valueShares[i][s];
        UNROLLED(d, 8) {
            uvec4 words = uvec4(valueShares[i][0][d / 2], valueShares[i][1][d / 2], valueShares[i][2][d / 2], valueShares[i][3][d / 2]);
            uvec2 halves = joinHalves(words >> d % 2 * 16 & 0xffffu);
            uint at = VALUES_AT + (octet * 8 + (swapped ? d ^ 4 : d)) * VALUE_LINE + four / 2;
            operands[at][four % 2 * 2] = halves.x, operands[at][four % 2 * 2 + 1] = halves.y;
        }
    }
}

// multiplyKeyTile leaves each lane's own keys' products in scores.
void multiplyKeyTile() {
    UNROLLED(turn, BURST / COLUMNS) {
        UNROLLED(n, COLUMNS / N) {
            Sums products = Sums(0);
            UNROLLED(k, KEY_PARTS) {
                Right keys;
                coopMatLoad(keys, operands, (turn * COLUMNS + n * N) * KEY_LINE + k * K / 8, KEY_LINE, COLUMN_MAJOR);
                products = coopMatMulAdd(queryParts[k], keys, products);
            }
            coopMatStore(products, rowLines, subgroupLines + n * N / 4, ROW_LINE, ROW_MAJOR);
        }
        shareInSubgroup();
        UNROLLED(q, LANE_COLUMNS / 4) {
            vec4 products = uintBitsToFloat(rowLines[line + teamLane() * LANE_COLUMNS / 4 + q]) * queryGain();
            UNROLLED(i, 4) scores[turn * LANE_COLUMNS + q * 4 + i].row[0] = products[i];
        }
        shareInSubgroup();
    }
}

void weighKeyTile() {
    Column shrink;
    weighKeys(shrink);
    UNROLLED(q, CEIL_DIV(WEIGHTS_AT, TEAM)) if (WEIGHTS_AT >= TEAM || teamLane() < WEIGHTS_AT)
        rowLines[line + q * TEAM + teamLane()] = uvec4(floatBitsToUint(shrink.row[0]));
    UNROLLED(q, OWNED / 8) {
        uvec4 words;
        UNROLLED(i, 4) words[i] = packHalves(vec2(scores[q * 8 + 2 * i].row[0], scores[q * 8 + 2 * i + 1].row[0]) * WEIGHT_GAIN);
        rowLines[line + WEIGHTS_AT + ownKey(q * 8) / 8] = words;
    }
}

void addValueTile() {
    Sums shrinks;
    coopMatLoad(shrinks, rowLines, subgroupLines, ROW_LINE, ROW_MAJOR);
    UNROLLED(n, VALUE_PARTS) outputs[n] = outputs[n] * shrinks;
    UNROLLED(k, BURST / K) {
        Left weights;
        coopMatLoad(weights, rowLines, subgroupLines + WEIGHTS_AT + k * K / 8, ROW_LINE, ROW_MAJOR);
        UNROLLED(n, VALUE_PARTS) {
            Right values;
            coopMatLoad(values, operands, VALUES_AT + n * N * VALUE_LINE + k * K / 8, VALUE_LINE, COLUMN_MAJOR);
            outputs[n] = coopMatMulAdd(weights, values, outputs[n]);
        }
    }
}

// attendTiles needs keys. It tests last, as FOR_EACH_BURST does. The keys that the
// last pass fetches lie past the end, and so repeat the last one.
void attendTiles() {
    int first = keysBegin & -int(BURST_IN_ONE_BLOCK ? BURST : 1);
    fetchKeyTile(first);
    barrier(); // the queries have left the tile
    stageKeyTile();
    barrier();
    [[dont_unroll]] do {
        beginBurst(first);
        fetchValueTile();
        multiplyKeyTile();
        weighKeyTile();
        stageValueTile();
        barrier();
        first += int(BURST);
        fetchKeyTile(first);
        addValueTile();
        stageKeyTile();
        barrier();
    } while (first < keysEnd);
}

// returnOutputs hands the outputs back to the teams.
void returnOutputs() {
    UNROLLED(turn, CEIL_DIV(VALUE_PARTS * N, COLUMNS)) {
        shareInSubgroup();
        UNROLLED(n, COLUMNS / N) if (turn * COLUMNS / N + n < VALUE_PARTS)
            coopMatStore(outputs[min(turn * COLUMNS / N + n, VALUE_PARTS - 1)], rowLines, subgroupLines + n * N / 4, ROW_LINE, ROW_MAJOR);
        shareInSubgroup();
        UNROLLED(o, LANE_COLUMNS / 8) if (turn * LANE_COLUMNS / 8 + o < LANE_VALUES) UNROLLED(i, 2)
            weighted[0][min(turn * LANE_COLUMNS / 8 + o, LANE_VALUES - 1)][i] = uintBitsToFloat(rowLines[line + laneOctet(o) * 2 + i]);
    }
}

void main() {
    if (!beginTile(TEAMS, teamIndex(), false)) return;
    subgroupLines = gl_SubgroupID * M * ROW_LINE, line = teamIndex() * ROW_LINE, factors = headScales() * balance();
    stageQueries();
    UNROLLED(n, VALUE_PARTS) outputs[n] = Sums(0);
    if (keysBegin < keysEnd) attendTiles();
    returnOutputs();
    endBursts();
    storeRow(0, rowAt(0), 1 / (WEIGHT_GAIN * balance().y));
}
