// scatter.comp: writes new keys and values into their slots, rotating keys and
// quantizing on the way. A team serves one token and head. Slot -1 is skipped.
// Reference: Rotate and Store in internal/reference.
#version 450

#include "shared/lanes.glsl"
#include "cache/slots.glsl"
#define ANGLES_BINDING 6
#include "shared/rope.glsl"

layout(constant_id = 40) const uint KEY_TYPE = F32;
layout(constant_id = 41) const uint VALUE_TYPE = F32;
layout(constant_id = 42) const bool ROWS_ALIGNED = true;

layout(push_constant) uniform Parameters {
    SLOT_PARAMETERS
    uint keyRowSkip, keyRowStride, valueRowSkip, valueRowStride, angleSkip;
};

DEFINE_INPUT(1, KeyRows, keyRow, KEY_TYPE, ROWS_ALIGNED, 1)
DEFINE_INPUT(2, ValueRows, valueRow, VALUE_TYPE, ROWS_ALIGNED, 1)
DEFINE_ROTATED(keyRow)
DEFINE_FIND_PLACE

#include "cache/write.glsl"

uint token;
Place place;

Octet newKey(uint octet) {
    uint vector = keyRowSkip + token * keyRowStride + place.head * KEY_DIM;
    return keyRowRotated(vector, octet, KEY_DIM - octet * 8, angleSkip + token * 2 * ROPE_QUADS);
}

Octet newValue(uint octet) {
    return valueRowOctet(valueRowSkip + token * valueRowStride + place.head * VALUE_DIM + octet * 8, VALUE_DIM - octet * 8);
}

void main() {
    bool stored = findPlace(gl_WorkGroupID.x * TEAMS + teamIndex(), token, place);
    writeToken(place, stored);
}
