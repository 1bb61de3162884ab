// transfer.comp: moves tokens, bit for bit, between their slots and packed
// records that are the same for every layout and block size. An invocation
// moves eight bytes. Slot -1 is skipped.
// Reference: Format.RecordBytes in internal/kvstore describes a record.
#version 450

#include "cache/slots.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 40) const bool UNPACK = false; // from the records into the slots

layout(push_constant) uniform Parameters {
    SLOT_PARAMETERS
    uint recordSkip;
};

layout(binding = 1) restrict buffer Records { uvec2 records[]; };
DEFINE_VIEWS(3, , Keys, key)
DEFINE_VIEWS(4, , Values, value)
layout(binding = 5) restrict buffer Scales { uvec2 scales[]; };
DEFINE_FIND_PLACE

const uint BYTES = STORE_TYPE == F32 ? 4 : STORE_TYPE <= BF16 ? 2 : 1;
const uint PER_UNIT = 8 / BYTES;
const uint KEY_UNITS = KEY_OCTETS * BYTES, VALUE_UNITS = VALUE_OCTETS * BYTES;
const uint UNITS = KEY_UNITS + VALUE_UNITS + uint(SCALES == DYNAMIC_SCALES);

// DEFINE_MOVE defines NAME##Move, which moves one unit of the vector at offset
// `vector` to or from `data`.
#define DEFINE_MOVE(NAME, DIM)                                                    \
    void NAME##Move(uint vector, uint unit, inout uvec2 data) {                   \
        if (STORE_ALIGNED) {                                                      \
            if (UNPACK) NAME##Pairs[vector / PER_UNIT + unit] = data;             \
            else data = NAME##Pairs[vector / PER_UNIT + unit];                    \
            return;                                                               \
        }                                                                         \
        UNROLLED(i, PER_UNIT) {                                                   \
            uint d = unit * PER_UNIT + i, at = vector + d * DIM_STRIDE, word = i * BYTES / 4; \
            if (d < DIM && UNPACK) {                                              \
                STORE_CODE(NAME##Words, STORE_TYPE, at, elementCode(STORE_TYPE, data[word], i)) \
            } else if (d < DIM) {                                                 \
                uint code = elementCode(STORE_TYPE, NAME##Words[wordOf(STORE_TYPE, at)], at); \
                data[word] |= (code & ~0u >> (32 - 8 * BYTES)) << (i * BYTES % 4 * 8); \
            }                                                                     \
        }                                                                         \
    }
DEFINE_MOVE(key, KEY_DIM)
DEFINE_MOVE(value, VALUE_DIM)

void main() {
    uint index = gl_GlobalInvocationID.x, unit = index % UNITS, token;
    Place place;
    if (!findPlace(index / UNITS, token, place)) return;

    uvec2 data = UNPACK ? records[recordSkip + index] : uvec2(0);
    if (unit < KEY_UNITS) keyMove(keySkip + keyOffset(place, 0), unit, data);
    else if (unit < KEY_UNITS + VALUE_UNITS) valueMove(valueSkip + valueOffset(place, 0), unit - KEY_UNITS, data);
    else if (UNPACK) scales[scaleIndex(place)] = data;
    else data = scales[scaleIndex(place)];
    if (!UNPACK) records[recordSkip + index] = data;
}
