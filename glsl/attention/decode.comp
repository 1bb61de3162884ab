// decode.comp: flash decoding. A workgroup serves one token's query heads that
// share a KV head, over one split of the keys, so each stored word is read
// once, in 128-bit loads that a team makes side by side. Its teams take
// different keys, and merge at the end.
// Reference: Attend in internal/reference.
// Variants: SUBGROUP ADDRESS|TEXEL
#version 450

#include "shared/lanes.glsl"
#include "attention/softmax.glsl"

// Where the rows would not fit one team's registers, this many neighbouring
// teams share them out, and load the same keys at the same time. A workgroup
// wider than a subgroup has no other teams, and so nothing to merge.
layout(constant_id = 44) const uint ROW_TEAMS = 1;

// Where quads can be loaded as they are stored, all of a step's keys, and later
// its values, are fetched before any is widened. A quad is an octet of 16-bit
// elements, or if PAIRED two of 8-bit ones.
bool byQuads() { return PAIRED || STORE_ALIGNED && STORE_BITS == 16; }
const uint QUAD_OCTETS = PAIRED ? 2 : 1;
uvec4 fetched[STEP][LANE_KEYS > LANE_VALUES ? LANE_KEYS : LANE_VALUES];

#define DEFINE_STEP_READER(NAME, LOAD, QUAD, LANE_OCTETS)                         \
    Octet NAME(uint s, uint o) {                                                  \
        int key = stepFirst + int(s);                                             \
        if (!byQuads()) return LOAD(blockInStep(key), key, laneOctet(o));         \
        if (s + o == 0) UNROLLED(i, STEP) UNROLLED(q, LANE_OCTETS / QUAD_OCTETS)  \
            fetched[i][q] = QUAD(blockInStep(key + int(i)), key + int(i), q * TEAM + teamLane()); \
        uvec4 words = fetched[s][o / QUAD_OCTETS];                                \
        if (PAIRED) words.xy = uvec2(words[o % 2 * 2], words[o % 2 * 2 + 1]);     \
        return cacheWiden(STORE_CODEC, words);                                    \
    }
DEFINE_STEP_READER(stepKey, loadKey, keyQuad, LANE_KEYS)
DEFINE_STEP_READER(stepValue, loadValue, valueQuad, LANE_VALUES)

vec2 stepScales(int key) { return tokenScales(blockInStep(key), key); }

void main() {
    uint keyTeam = teamIndex() / ROW_TEAMS;
    if (!beginTile(ROW_TEAMS * ROWS, teamIndex() % ROW_TEAMS * ROWS, true)) return;
    vec2 gains = headScales();
    UNROLLED(r, ROWS) loadQuery(r, rowAt(r), queryGain() * gains.x);
    FOR_EACH_STEP(TEAMS / ROW_TEAMS * STEP, true, attendStep(first + int(keyTeam * STEP)))
    endSteps();
    mergeTeams(ROW_TEAMS);
    if (keyTeam == 0) UNROLLED(r, ROWS) storeRow(r, rowAt(r), gains.y);
}
