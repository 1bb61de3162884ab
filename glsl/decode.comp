// decode.comp: flash decoding. A workgroup serves one token's query heads that
// share a KV head, over one split of the keys, so each stored word is read
// once, in 128-bit loads that a team makes side by side. Its teams take
// different keys, and merge at the end.
// Reference: Attend in internal/reference.
// Variants: SUBGROUP ADDRESS
#version 450

#include "lanes.glsl"
#include "softmax.glsl"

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
    beginTile(ROWS, 0, true);
    [[dont_unroll]] for (int first = firstStep(); first < keysEnd; first += int(TEAMS * STEP)) {
        beginStep(first + int(teamIndex() * STEP));
        attendStep();
    }
    endSteps();
    mergeTeams();
    if (teamIndex() == 0) storeRows();
}
