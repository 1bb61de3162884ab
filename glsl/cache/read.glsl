// read.glsl: reads a stored key or value back as plain f32, in any cache type. An
// invocation works alone. Include it after the push constants.
// Reference: Store in internal/reference, bit for bit.
#ifndef READ_GLSL
#define READ_GLSL

#include "cache/store.glsl"
#include "shared/hadamard.glsl"

DEFINE_CODED_INPUT(3, Keys, key, KEY_CODEC, cacheDecode, STORE_ALIGNED, DIM_STRIDE)
DEFINE_CODED_INPUT(4, Values, value, VALUE_CODEC, cacheDecode, STORE_ALIGNED, DIM_STRIDE)
layout(binding = 5) restrict readonly buffer Scales { uvec2 scales[]; };
DEFINE_CENTRE

// DEFINE_READ defines Octet NAME(place, octet). The transform of whole codes is exact,
// and that of their offset is all in the first element of a run.
#define DEFINE_READ(NAME, PART, CODEC, LENGTH, RUN, WORD)                         \
    Octet NAME(Place place, uint octet) {                                         \
        uint run = max(RUN, 1), o = octet / run * run;                            \
        Octet codes = ZERO_OCTET;                                                 \
        [[dont_unroll]] do {                                                      \
            Octet next = PART##Octet(PART##Skip + PART##Offset(place, o), LENGTH - o * 8); \
            codes = RUN == 0 ? next : codes + next * (bitCount(o & octet % run) % 2 == 0 ? 1 : -1); \
        } while (++o % run != 0);                                                 \
        if (SCALES == NO_SCALES || !IS_SCALED(CODEC)) return codes;               \
        vec2 line = scaleAndOffset(CODEC, scales[scaleIndex(place)].WORD);        \
        if (RUN > 0) codes = hadamardOctet(codes);                                \
        precise Octet x = codes * line.x;                                         \
        if (CODEC == INT4 && octet % run == 0) x[0].x += line.y * float(8 * run); \
        return x;                                                                 \
    }
DEFINE_READ(readCentredKey, key, KEY_CODEC, KEY_LENGTH, KEY_HADAMARD, x)
DEFINE_READ(readValue, value, VALUE_CODEC, VALUE_LENGTH, VALUE_HADAMARD, y)

Octet readKey(Place place, uint octet) {
    precise Octet x = readCentredKey(place, octet);
    if (CENTRED) x += keyCentre(place.head, octet);
    return x;
}

#endif
