// decode.comp: flash decoding. A workgroup serves one token's query heads that
// share a KV head, over one split of the keys, so each stored word is read
// once, in 128-bit loads that a team makes side by side. Its teams take
// different keys, and merge at the end.
// Reference: Attend in internal/reference.
// Variants: SUBGROUP ADDRESS
#version 450

#include "lanes.glsl"
#include "softmax.glsl"

// Where the rows would not fit one team's registers, this many neighbouring
// teams share them out, and load the same keys at the same time. A workgroup
// wider than a subgroup has no other teams, and so nothing to merge.
layout(constant_id = 44) const uint ROW_TEAMS = 1;

// An octet of FP8 is only 64 bits, so a lane loads two at once if PAIRED.
uvec4 pairs[STEP];

#define DEFINE_STEP_READER(NAME, LOAD, QUAD)                                      \
    Octet NAME(uint s, uint o) {                                                  \
        int key = stepFirst + int(s);                                             \
        if (!PAIRED) return LOAD(blockInStep(key), key, laneOctet(o));            \
        if (o % 2 == 0) pairs[s] = QUAD(blockInStep(key), key, o / 2 * TEAM + teamLane()); \
        return Octet(widenBytes(pairs[s][o % 2 * 2]), widenBytes(pairs[s][o % 2 * 2 + 1])); \
    }
DEFINE_STEP_READER(stepKey, loadKey, keyQuad)
DEFINE_STEP_READER(stepValue, loadValue, valueQuad)

vec2 stepScales(int key) { return tokenScales(blockInStep(key), key); }

void main() {
    uint keyTeam = teamIndex() / ROW_TEAMS;
    beginTile(ROW_TEAMS * ROWS, teamIndex() % ROW_TEAMS * ROWS, true);
    vec2 gains = headScales();
    UNROLLED(r, ROWS) loadQuery(r, rowAt(r), queryGain() * gains.x);
    FOR_EACH_STEP(TEAMS / ROW_TEAMS * STEP, attendStep(first + int(keyTeam * STEP)))
    endSteps();
    mergeTeams(ROW_TEAMS);
    if (keyTeam == 0) UNROLLED(r, ROWS) storeRow(r, rowAt(r), gains.y);
}
