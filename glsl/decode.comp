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
// teams share them out. They load the same keys, in one memory request.
layout(constant_id = 44) const uint ROW_TEAMS = 1;

Octet stepKey(uint s, uint o) {
    int key = stepFirst + int(s);
    return loadKey(blockInStep(key), key, o * TEAM + teamLane());
}

Octet stepValue(uint s, uint o) {
    int key = stepFirst + int(s);
    return loadValue(blockInStep(key), key, o * TEAM + teamLane());
}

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
