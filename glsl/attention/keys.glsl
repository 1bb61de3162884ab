// keys.glsl: reads keys and values through the block table, and widens them in
// registers. A pool of several pieces is reached by address in the ADDRESS
// variant; otherwise each dispatch is a pass over one piece (PIECEWISE).
// Reference: Store in internal/reference.
#ifndef KEYS_GLSL
#define KEYS_GLSL

#ifdef ADDRESS
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#endif

#include "attention/parameters.glsl"
#include "cache/store.glsl"

layout(constant_id = 24) const bool PIECEWISE = false;

// storeGains are what loaded keys and values must be multiplied by.
vec2 storeGains() { return STORE_ALIGNED ? vec2(cacheGain(KEY_CODEC), cacheGain(VALUE_CODEC)) : vec2(1); }

#ifdef ADDRESS

layout(buffer_reference, buffer_reference_align = 4) restrict readonly buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) restrict readonly buffer Pairs { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) restrict readonly buffer Quads { uvec4 at[]; };

layout(binding = 6) restrict readonly buffer Pieces { Piece pieces[]; };

struct Block {
    uint index;
    bool here;
    Piece piece;
};

Block findBlock(uint number) { return Block(number % pieceBlocks, true, pieces[number / pieceBlocks]); }

#define KEYS(VIEW, AT) VIEW(block.piece.keys).at[AT]
#define VALUES(VIEW, AT) VIEW(block.piece.values).at[AT]
#define SCALE_PAIR(AT) Pairs(block.piece.scales).at[AT]
#define SKIP(NAME) block.piece.NAME

#else

DEFINE_READABLE(6, Keys, key)
DEFINE_READABLE(7, Values, value)
DEFINE_READABLE(8, Scales, scale)

// A Block that is not here, in the bound piece, stands at index 0.
struct Block {
    uint index;
    bool here;
};

Block findBlock(uint number) {
    if (!PIECEWISE) return Block(number, true);
    bool here = number - firstBlock < pieceBlocks;
    return Block(here ? number - firstBlock : 0, here);
}

#define KEYS(VIEW, AT) READ(key##VIEW, AT)
#define VALUES(VIEW, AT) READ(value##VIEW, AT)
#define SCALE_PAIR(AT) READ(scalePairs, AT)
#define SKIP(NAME) NAME

#endif

uint kvHead;
int keysBegin, keysEnd; // the keys that this workgroup reads

// Loads outside the range are turned onto its edge, since other memory may hold
// NaN, which a weight of zero would not remove.
uint nearestKey(int key) { return uint(clamp(key, keysBegin, keysEnd - 1)); }

Block blockOf(int key) { return findBlock(plan[item.table + int(nearestKey(key) / BLOCK_SIZE)]); }
Place placeOf(Block block, int key) { return Place(block.index, kvHead, nearestKey(key) % BLOCK_SIZE); }

// DEFINE_CODES defines uvec4 NAME(block, key, load, octets): one load of that many
// octets as they are stored, at most 128 bits, from an aligned vector of whole loads.
// A load past the end repeats the last.
#define DEFINE_CODES(NAME, BUFFER, SKIP_NAME, OFFSET, CODEC, DIM)                 \
    uvec4 NAME(Block block, int key, uint load, uint octets) {                    \
        uint elements = 8 * octets, bits = elements * CODE_BITS(CODEC);                 \
        uint at = (SKIP(SKIP_NAME) + OFFSET(placeOf(block, key), 0)) / elements + min(load, (DIM - 1) / elements); \
        uvec4 words = bits == 128 ? BUFFER(Quads, at)                             \
                    : bits == 64  ? uvec4(BUFFER(Pairs, at), 0, 0)                \
                                  : uvec4(BUFFER(Words, at), 0, 0, 0);            \
        return mix(uvec4(0), words, bvec4(block.here));                           \
    }
DEFINE_CODES(keyCodes, KEYS, keySkip, keyOffset, KEY_CODEC, KEY_LENGTH)
DEFINE_CODES(valueCodes, VALUES, valueSkip, valueOffset, VALUE_CODEC, VALUE_LENGTH)

// DEFINE_LOAD defines Octet NAME(block, key, octet), unscaled. An octet or an
// element past the end of the vector repeats the last one.
#define DEFINE_LOAD(NAME, CODES, BUFFER, SKIP_NAME, OFFSET, CODEC, DIM)           \
    Octet NAME(Block block, int key, uint octet) {                                \
        if (STORE_ALIGNED && CODE_BITS(CODEC) <= 16) return cacheWiden(CODEC, CODES(block, key, octet, 1)); \
        octet = min(octet, (DIM - 1) / 8);                                        \
        uint at = SKIP(SKIP_NAME) + OFFSET(placeOf(block, key), octet);           \
        Octet x;                                                                  \
        if (!STORE_ALIGNED) {                                                     \
            uvec4 code[2];                                                        \
            UNROLLED(i, 8) {                                                      \
                uint element = at + min(i, DIM - 1 - octet * 8) * DIM_STRIDE;     \
                code[i / 4][i % 4] = elementCode(CODEC, BUFFER(Words, wordOf(CODEC, element)), element); \
            }                                                                     \
            x = Octet(cacheDecode(CODEC, code[0]), cacheDecode(CODEC, code[1])); \
        } else {                                                                  \
            x = Octet(uintBitsToFloat(BUFFER(Quads, at / 4)), uintBitsToFloat(BUFFER(Quads, at / 4 + 1))); \
        }                                                                         \
        return Octet(mix(vec4(0), x[0], bvec4(block.here)), mix(vec4(0), x[1], bvec4(block.here))); \
    }
DEFINE_LOAD(loadKey, keyCodes, KEYS, keySkip, keyOffset, KEY_CODEC, KEY_LENGTH)
DEFINE_LOAD(loadValue, valueCodes, VALUES, valueSkip, valueOffset, VALUE_CODEC, VALUE_LENGTH)

uvec2 storedScales(Block block, int key) { return mix(uvec2(0), SCALE_PAIR(scaleIndex(placeOf(block, key))), bvec2(block.here)); }
vec4 scalesOf(uvec2 words) { return vec4(scaleAndOffset(KEY_CODEC, words.x), scaleAndOffset(VALUE_CODEC, words.y)).xzyw; }

// tokenScales returns the dynamic scales of a token's key and value, and then their offsets.
const vec4 UNSCALED = vec4(1, 1, 0, 0);
vec4 tokenScales(Block block, int key) { return SCALES == DYNAMIC_SCALES ? scalesOf(storedScales(block, key)) : UNSCALED; }

// loadCentre returns an octet of the centre that the head's keys leave out.
Octet loadCentre(uint octet) {
    Block block = findBlock(0);
    uvec2 pairs[4];
    UNROLLED(i, 4) pairs[i] = SCALE_PAIR(centreIndex(kvHead, min(octet, KEY_OCTETS - 1)) + i);
    return centreOf(pairs);
}

// headScales returns the factors that all of the head's keys and values share.
vec2 headScales() {
    if (SCALES != STATIC_SCALES) return storeGains();
    Block block = findBlock(0);
    return uintBitsToFloat(SCALE_PAIR(kvHead)) * storeGains();
}

#endif
