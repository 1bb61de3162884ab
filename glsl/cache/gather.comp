// gather.comp: reads the keys and values in a list of slots out as dense rows
// of plain values. An invocation serves one octet. Slot -1 is skipped.
// Reference: Store in internal/reference.
#version 450

#include "cache/slots.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 40) const uint KEY_TYPE = F32;
layout(constant_id = 41) const uint VALUE_TYPE = F32;
layout(constant_id = 42) const bool ROWS_ALIGNED = true;

layout(push_constant) uniform Parameters {
    SLOT_PARAMETERS
    uint keyRowSkip, keyRowStride, valueRowSkip, valueRowStride;
};

DEFINE_OUTPUT(1, KeyRows, keyRow, KEY_TYPE, ROWS_ALIGNED, 1)
DEFINE_OUTPUT(2, ValueRows, valueRow, VALUE_TYPE, ROWS_ALIGNED, 1)
DEFINE_FIND_PLACE

#include "cache/read.glsl"

void main() {
    uint octets = max(KEY_OCTETS, VALUE_OCTETS), o = gl_GlobalInvocationID.x % octets, token;
    Place place;
    if (!findPlace(gl_GlobalInvocationID.x / octets, token, place)) return;

    if (o < KEY_OCTETS)
        keyRowStore(keyRowSkip + token * keyRowStride + place.head * KEY_DIM + o * 8, KEY_DIM - o * 8, readKey(place, o));
    if (!KEYS_ONLY && o < VALUE_OCTETS)
        valueRowStore(valueRowSkip + token * valueRowStride + place.head * VALUE_DIM + o * 8, VALUE_DIM - o * 8, readValue(place, o));
}
