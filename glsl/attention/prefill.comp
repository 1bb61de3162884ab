// prefill.comp: tiled attention for many queries; no score leaves the registers.
// A workgroup's teams serve different rows over the same keys, which the
// workgroup loads and widens once and hands to every team.
// Reference: Attend in internal/reference.
// Variants: SUBGROUP ADDRESS|TEXEL
#version 450

#include "shared/lanes.glsl"
#include "attention/softmax.glsl"

// With TILE_KEYS, a multiple of STEP, keys and values are handed over through
// shared memory. That suits GPUs. On CPU drivers, shared memory is as slow as
// any other: the lanes each load a part and shuffle it (RELAY), or else every
// team loads for itself.
layout(constant_id = 44) const uint TILE_KEYS = 0;
layout(constant_id = 45) const bool RELAY = false;

// A vector's low quads come before its high ones, so that neighbouring lanes
// read neighbouring banks.
const uint TILE_STRIDE = 2 * (KEY_OCTETS + VALUE_OCTETS);
shared vec4 tile[TILE_KEYS == 0 ? 1 : TILE_KEYS * TILE_STRIDE];
uint tileStep; // where the step's first key is

#define STAGE(LOAD, OCTETS, OFFSET, SCALE)                                        \
    for (uint i = laneIndex(); i < TILE_KEYS * OCTETS; i += WIDTH) {              \
        int key = first + int(i / OCTETS);                                        \
        Block block = blockOf(key);                                               \
        Octet x = LOAD(block, key, i % OCTETS) * tokenScales(block, key).SCALE;   \
        uint at = i / OCTETS * TILE_STRIDE + OFFSET + i % OCTETS;                 \
        tile[at] = x[0], tile[at + OCTETS] = x[1];                                \
    }

void stageTile(int first) {
    barrier();
    STAGE(loadKey, KEY_OCTETS, 0, x)
    STAGE(loadValue, VALUE_OCTETS, 2 * KEY_OCTETS, y)
    barrier();
}

#ifdef SUBGROUP
Octet relayed[STEP]; // this lane's share of the WIDTH octets being handed round
#define RETURN_RELAYED(LOAD)                                                      \
    if (o % TEAMS == 0) relayed[s] = LOAD(block, key, o * TEAM + laneIndex());    \
    return readLaneOctet(relayed[s], o % TEAMS * TEAM + teamLane());
#else
#define RETURN_RELAYED(LOAD)
#endif

#define DEFINE_STEP_READER(NAME, LOAD, OCTETS, OFFSET)                            \
    Octet NAME(uint s, uint o) {                                                  \
        uint octet = laneOctet(o);                                                \
        if (TILE_KEYS != 0) {                                                     \
            uint at = tileStep + s * TILE_STRIDE + OFFSET + min(octet, OCTETS - 1); \
            return Octet(tile[at], tile[at + OCTETS]);                            \
        }                                                                         \
        int key = stepFirst + int(s);                                             \
        Block block = blockInStep(key);                                           \
        if (RELAY) { RETURN_RELAYED(LOAD) }                                       \
        return LOAD(block, key, octet);                                           \
    }
DEFINE_STEP_READER(stepKey, loadKey, KEY_OCTETS, 0)
DEFINE_STEP_READER(stepValue, loadValue, VALUE_OCTETS, 2 * KEY_OCTETS)

vec2 stepScales(int key) {
    if (TILE_KEYS != 0) return vec2(1);
    return tokenScales(blockInStep(key), key);
}

uint inTile = 0; // keys of the tile that are used up

void prefillStep(int first) {
    if (TILE_KEYS != 0) {
        if (inTile == 0) stageTile(first);
        tileStep = inTile * TILE_STRIDE;
        inTile = inTile + STEP == TILE_KEYS ? 0 : inTile + STEP;
    }
    attendStep(first);
}

// Rows are loaded and stored in rolled loops, which halves the time to compile.
// Registers cannot be indexed, so the rows move along them instead.
void loadQueries(float gain) {
    uint row = 0;
    [[dont_unroll]] do {
        UNROLLED(r, ROWS - 1) UNROLLED(o, LANE_KEYS) queries[r][o] = queries[r + 1][o];
        loadQuery(ROWS - 1, rowAt(row), gain);
    } while (++row < ROWS);
}

void storeRows(float gain) {
    uint row = 0;
    [[dont_unroll]] do {
        storeRow(0, rowAt(row), gain);
        UNROLLED(r, ROWS - 1) {
            peak.row[r] = peak.row[r + 1], total.row[r] = total.row[r + 1];
            UNROLLED(o, LANE_VALUES) weighted[r][o] = weighted[r + 1][o];
        }
    } while (++row < ROWS);
}

void main() {
    if (!beginTile(TEAMS * ROWS, teamIndex() * ROWS, false)) return;
    vec2 gains = headScales();
    loadQueries(queryGain() * gains.x);
    FOR_EACH_STEP(STEP, TILE_KEYS == 0, prefillStep(first))
    endSteps();
    storeRows(gains.y);
}
