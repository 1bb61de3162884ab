// prefill_fragments.comp: FlashAttention-2 on cooperative matrices whose fragments are
// known. A subgroup keeps the queries, scores, weights and sums of M rows in registers.
// The workgroup shares one f16 tile of keys and one of values, and each is fetched
// while the other is in use, so a burst of keys takes two barriers:
//
//   fetch values     scores = queries x keys; softmax   stage values     barrier
//   fetch next keys  sums += weights x values           stage next keys  barrier
//
// Reference: Attend in internal/reference.
// Variants: ADDRESS
#version 450

#include "attention/fragment_softmax.glsl"

// Lines of shared memory are counted in quads of 128 bits. Vectors are padded to
// whole matrices, and each line by one quad more, which spreads a column over the banks.
const uint KEY_PARTS = CEIL_DIV(KEY_DIM, K), VALUE_PARTS = CEIL_DIV(VALUE_DIM, N), KEY_QUADS = KEY_PARTS * K / 8, VALUE_QUADS = VALUE_PARTS * N / 8;
const uint KEY_LINE = KEY_QUADS + 1, VALUE_LINE = VALUE_QUADS + 1, VALUES_AT = BURST * KEY_LINE, TILE_ROWS = TEAMS * ROWS;
// Registers hold the first 128 elements of a query. The rest stay in lines of their own.
const uint HELD_QUADS = KEY_QUADS < 16 ? KEY_QUADS : 16, HELD_PARTS = HELD_QUADS * 8 / K, REST_LINE = KEY_QUADS > 16 ? KEY_QUADS - 15 : 0;
// Outputs return an octet for each lane at a time.
const uint RETURNED = 8 * TEAM, ROW_LINE = (HELD_QUADS > RETURNED / 4 ? HELD_QUADS : RETURNED / 4) + 1;
const uint TILE_QUADS = VALUES_AT + BURST * VALUE_LINE, REST_AT = TILE_QUADS > TILE_ROWS * ROW_LINE ? TILE_QUADS : TILE_ROWS * ROW_LINE;

// Up to REST_AT, first the queries, then each burst's keys and values, and last the outputs.
shared uvec4 operands[REST_AT + TILE_ROWS * REST_LINE];
shared uvec2 stagedScales[SCALES == DYNAMIC_SCALES ? BURST : 1];

Left queryParts[HELD_PARTS];
Sums outputs[VALUE_PARTS];

uint rowLine(uint r) { return (gl_SubgroupID * M + across(r)) * ROW_LINE; }

// stageQueries puts their elements in the order that the keys' will have.
void stageQueries() {
    UNROLLED(r, ROWS) UNROLLED(o, CEIL_DIV(KEY_QUADS, TEAM)) {
        Octet q = queries[r][min(o, LANE_KEYS - 1)], ordered;
        UNROLLED(x, 8) ordered[x / 4][x % 4] = o < LANE_KEYS ? q[pairedElement(KEY_PAIRS, x) / 4][pairedElement(KEY_PAIRS, x) % 4] : 0;
        uint line = o * TEAM < HELD_QUADS ? rowLine(r) : REST_AT + (gl_SubgroupID * M + across(r)) * REST_LINE - HELD_QUADS;
        if (laneOctet(o) < KEY_QUADS) operands[line + laneOctet(o)] = nearestHalves(ordered);
    }
    shareInSubgroup();
    UNROLLED(k, HELD_PARTS) coopMatLoad(queryParts[k], operands, gl_SubgroupID * M * ROW_LINE + k * K / 8, ROW_LINE, ROW_MAJOR);
}

// A lane's shares of a tile are octets, still in pairs of codes. Spare lanes repeat
// the last. Padding repeats a vector's last octet, which meets zeros or is not stored.
const uint MOST_QUADS = KEY_QUADS > VALUE_QUADS ? KEY_QUADS : VALUE_QUADS;
uvec4 shares[CEIL_DIV(BURST * MOST_QUADS, WIDTH)];
uvec2 scaleShares[CEIL_DIV(BURST, WIDTH)];

uint share(uint i, uint quads) { return (i + 1) * WIDTH <= BURST * quads ? i * WIDTH + laneIndex() : min(i * WIDTH + laneIndex(), BURST * quads - 1); }
bool ownsShare(uint i, uint quads) { return (i + 1) * WIDTH <= BURST * quads || i * WIDTH + laneIndex() < BURST * quads; }

Block blockFor(Block whole, int key) {
    if (BURST_IN_ONE_BLOCK) return whole;
    return blockOf(key);
}

void fetchKeyTile(Block whole, int first) {
    UNROLLED(i, CEIL_DIV(BURST * KEY_QUADS, WIDTH)) {
        int key = first + int(share(i, KEY_QUADS) / KEY_QUADS);
        uint octet = share(i, KEY_QUADS) % KEY_QUADS;
        shares[i] = KEYS_IN_PAIRS ? keyCodes(blockFor(whole, key), key, octet, 1) : halvesOf(loadKey(blockFor(whole, key), key, octet));
    }
    if (SCALES == DYNAMIC_SCALES) UNROLLED(i, CEIL_DIV(BURST, WIDTH)) {
        int key = first + int(share(i, 1));
        scaleShares[i] = storedScales(blockFor(whole, key), key);
    }
}

void fetchValueTile() {
    UNROLLED(i, CEIL_DIV(BURST * VALUE_QUADS, WIDTH)) {
        int key = keyAt(share(i, VALUE_QUADS) / VALUE_QUADS);
        uint octet = share(i, VALUE_QUADS) % VALUE_QUADS;
        shares[i] = VALUES_IN_PAIRS ? valueCodes(blockInBurst(key), key, octet, 1) : halvesOf(loadValue(blockInBurst(key), key, octet));
    }
}

void stageTile(uint codec, uint at, uint quads) {
    UNROLLED(i, CEIL_DIV(BURST * quads, WIDTH)) if (ownsShare(i, quads)) {
        uvec4 halves;
        UNROLLED(p, 4) halves[p] = pairAt(codec, shares[i], p);
        operands[at + share(i, quads) + share(i, quads) / quads] = halves;
    }
}

void stageKeyTile() {
    stageTile(KEY_PAIRS, 0, KEY_QUADS);
    if (SCALES == DYNAMIC_SCALES) UNROLLED(i, CEIL_DIV(BURST, WIDTH)) if (ownsShare(i, 1)) stagedScales[share(i, 1)] = scaleShares[i];
}

void multiplyKeyTile() {
    Sums products[BURST / N];
    UNROLLED(n, BURST / N) products[n] = Sums(0);
    UNROLLED(k, KEY_PARTS) {
        Left part = queryParts[min(k, HELD_PARTS - 1)];
        if (k >= HELD_PARTS) coopMatLoad(part, operands, REST_AT + gl_SubgroupID * M * REST_LINE + k * K / 8 - HELD_QUADS, REST_LINE, ROW_MAJOR);
        UNROLLED(n, BURST / N) {
            Right keys;
            coopMatLoad(keys, operands, n * N * KEY_LINE + k * K / 8, KEY_LINE, COLUMN_MAJOR);
            products[n] = coopMatMulAdd(part, keys, products[n]);
        }
    }
    if (SCALES == DYNAMIC_SCALES) UNROLLED(i, OWNED) ownScales[i] = stagedScales[ownKey(i)];
    UNROLLED(n, BURST / N) takeScores(n, products[n]);
}

void weighTile() {
    Column shrink;
    weighBurst(shrink);
    UNROLLED(n, VALUE_PARTS) UNROLLED(r, ROWS) UNROLLED(d, DEPTH) outputs[n][inRow(r, d)] *= shrink.row[r];
}

void addValueTile() {
    UNROLLED(k, BURST / K) {
        Left weights = weightPart(k);
        UNROLLED(n, VALUE_PARTS) {
            Right values;
            coopMatLoad(values, operands, VALUES_AT + k * K * VALUE_LINE + n * N / 8, VALUE_LINE, ROW_MAJOR);
            outputs[n] = coopMatMulAdd(weights, values, outputs[n]);
        }
    }
}

// attendTiles needs keys. It tests last, as FOR_EACH_BURST does. The keys that the
// last pass fetches lie past the end, and so repeat the last one.
void attendTiles() {
    int first = keysBegin & -int(BURST_IN_ONE_BLOCK ? BURST : 1);
    Block next = blockOf(first);
    fetchKeyTile(next, first);
    barrier(); // the queries have left the tile
    stageKeyTile();
    barrier();
    [[dont_unroll]] do {
        burstFirst = first, burstBlock = next;
        first += int(BURST);
        fetchValueTile();
        next = blockOf(first);
        multiplyKeyTile();
        weighTile();
        stageTile(VALUE_PAIRS, VALUES_AT, VALUE_QUADS);
        barrier();
        fetchKeyTile(next, first);
        addValueTile();
        stageKeyTile();
        barrier();
    } while (first < keysEnd);
}

// returnOutputs gives each lane whole octets of its rows' sums.
void returnOutputs() {
    UNROLLED(o, LANE_VALUES) {
        shareInSubgroup();
        UNROLLED(n, RETURNED / N) if (o * RETURNED / N + n < VALUE_PARTS)
            coopMatStore(outputs[min(o * RETURNED / N + n, VALUE_PARTS - 1)], operands, gl_SubgroupID * M * ROW_LINE + n * N / 4, ROW_LINE, ROW_MAJOR);
        shareInSubgroup();
        UNROLLED(r, ROWS) {
            Octet sums;
            UNROLLED(i, 2) sums[i] = uintBitsToFloat(operands[rowLine(r) + teamLane() * 2 + i]) * outputFactor(r);
            UNROLLED(x, 8) weighted[r][o][pairedElement(VALUE_PAIRS, x) / 4][pairedElement(VALUE_PAIRS, x) % 4] = sums[x / 4][x % 4];
        }
    }
}

void main() {
    if (!beginTile(TILE_ROWS, teamIndex() * ROWS, false)) return;
    vec2 gains = headScales();
    beginRows(gains.x);
    stageQueries();
    UNROLLED(n, VALUE_PARTS) outputs[n] = Sums(0);
    if (keysBegin < keysEnd) attendTiles();
    returnOutputs();
    endBursts();
    storeRows(gains.y);
}
