// write.glsl: stores a token's key and value for one head, in any cache type. A team
// serves a token. The kernel gives the plain vectors by defining newKey and newValue.
// Include it after the push constants.
// Reference: Store in internal/reference.
#ifndef WRITE_GLSL
#define WRITE_GLSL

#include "cache/fit.glsl"

DEFINE_CODED_OUTPUT(3, Keys, key, KEY_CODEC, cacheEncode, STORE_ALIGNED, DIM_STRIDE)
DEFINE_CODED_OUTPUT(4, Values, value, VALUE_CODEC, cacheEncode, STORE_ALIGNED, DIM_STRIDE)
layout(binding = 5) restrict buffer Scales { uvec2 scales[]; };
DEFINE_CENTRE

// These return an octet of the vector, with zeros past its end. They may be asked twice.
Octet newKey(uint octet);
Octet newValue(uint octet);

// dynamicScale returns the scale, and its inverse, of a vector whose lanes saw these
// largest magnitudes. Both are 1 if the vector is all zero or not all finite.
vec2 dynamicScale(uint codec, uint amax) {
    amax = teamMagnitude(amax);
    return amax == 0 || amax == NOT_FINITE ? vec2(1) : cacheScale(codec, uintBitsToFloat(amax));
}

Octet scaled(Octet x, vec2 scale) {
    if (SCALES == STATIC_SCALES) return Octet(divide(x[0], scale.y), divide(x[1], scale.y));
    return SCALES == DYNAMIC_SCALES ? x * scale.x : x;
}

// DEFINE_WRITE defines uint NAME##Write(place, stored), which stores the vector that
// SOURCE gives, if `stored`, and returns its scale word.
#define DEFINE_WRITE(NAME, SOURCE, CODEC, LENGTH, OCTETS, RUN, STATIC)            \
    uint NAME##Write(Place place, bool stored) {                                  \
        vec2 scale = vec2(1, SCALES == STATIC_SCALES ? uintBitsToFloat(scales[place.head].STATIC) : 1); \
        uint word = floatBitsToUint(1.0), amax = 0;                               \
        if (RUN > 0) {                                                            \
            for (uint o = 0; o < HELD; o++) held[o] = heldOctet(o) < OCTETS ? SOURCE(place, heldOctet(o)) : ZERO_OCTET; \
            word = fitHeld(CODEC, OCTETS, max(RUN, 1));                           \
        } else if (SCALES == DYNAMIC_SCALES && IS_SCALED(CODEC)) {                \
            for (uint o = teamLane(); o < OCTETS; o += TEAM) amax = max(amax, largestMagnitude(SOURCE(place, o))); \
            scale = dynamicScale(CODEC, amax), word = floatBitsToUint(scale.y);   \
        }                                                                         \
        if (stored) for (uint o = teamLane(); o < OCTETS; o += TEAM)              \
            NAME##Store(NAME##Skip + NAME##Offset(place, o), LENGTH - o * 8, RUN > 0 ? held[HELD == 1 ? 0 : o / TEAM] : scaled(SOURCE(place, o), scale)); \
        return word;                                                              \
    }

Octet centredKey(Place place, uint octet) {
    Octet x = newKey(octet);
    if (CENTRED) {
        precise Octet centred = x - keyCentre(place.head, octet);
        return centred;
    }
    return x;
}

Octet placedValue(Place place, uint octet) { return newValue(octet); }

DEFINE_WRITE(key, centredKey, KEY_CODEC, KEY_LENGTH, KEY_OCTETS, KEY_HADAMARD, x)
DEFINE_WRITE(value, placedValue, VALUE_CODEC, VALUE_LENGTH, VALUE_OCTETS, VALUE_HADAMARD, y)

// writeToken stores nothing unless `stored`. Call it in workgroup-uniform control flow.
void writeToken(Place place, bool stored) {
    uint keyWord = keyWrite(place, stored), valueWord = 0;
    if (!KEYS_ONLY) valueWord = valueWrite(place, stored);
    if (SCALES != DYNAMIC_SCALES || !stored || teamLane() != 0) return;
    if (KEYS_ONLY) scales[scaleIndex(place)].x = keyWord;
    else scales[scaleIndex(place)] = uvec2(keyWord, valueWord);
}

#endif
