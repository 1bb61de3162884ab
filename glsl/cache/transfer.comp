// transfer.comp: moves tokens, bit for bit, between their slots and packed
// records that are the same for every layout and block size. An invocation
// moves one unit. Slot -1 is skipped.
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

const uint KEY_UNITS = CEIL_DIV(KEY_OCTETS * KEY_BITS, UNIT_BYTES), VALUE_UNITS = CEIL_DIV(VALUE_OCTETS * VALUE_BITS, UNIT_BYTES);
const uint UNITS = KEY_UNITS + VALUE_UNITS + uint(SCALES == DYNAMIC_SCALES);

// DEFINE_MOVE defines NAME##Move, which moves one unit of the vector at offset
// `vector` to or from `data`.
#define DEFINE_MOVE(NAME, CODEC, DIM)                                             \
    void NAME##Move(uint vector, uint unit, inout uvec2 data) {                   \
        const uint BITS = CODE_BITS(CODEC), PER_UNIT = 8 * UNIT_BYTES / BITS;     \
        if (STORE_ALIGNED) {                                                      \
            if (UNPACK) NAME##Pairs[vector / PER_UNIT + unit] = data;             \
            else data = NAME##Pairs[vector / PER_UNIT + unit];                    \
            /* Nothing writes the octet that pads a vector of 4-bit codes to a unit. */ \
            if (PER_UNIT > 8 && unit * PER_UNIT + 8 >= DIM) data.y = 0;           \
            return;                                                               \
        }                                                                         \
        UNROLLED(i, PER_UNIT) {                                                   \
            uint d = unit * PER_UNIT + i, at = vector + d * DIM_STRIDE, word = i * BITS / 32; \
            if (d < DIM && UNPACK) {                                              \
                STORE_CODE(NAME##Words, CODEC, at, elementCode(CODEC, data[word], i)) \
            } else if (d < DIM) {                                                 \
                uint code = elementCode(CODEC, NAME##Words[wordOf(CODEC, at)], at); \
                data[word] |= (code & ~0u >> (32 - BITS)) << (i * BITS % 32); \
            }                                                                     \
        }                                                                         \
    }
DEFINE_MOVE(key, KEY_CODEC, KEY_LENGTH)
DEFINE_MOVE(value, VALUE_CODEC, VALUE_LENGTH)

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
