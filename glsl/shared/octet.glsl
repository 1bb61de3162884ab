// octet.glsl: eight consecutive elements, the unit in which kernels load and
// store vectors. An octet of f16 is one 128-bit load.
//
// GLSL cannot pass a buffer to a function, so macros declare each buffer along
// with its accessors. Offsets count elements. ALIGNED promises whole octets on
// the boundary of their load; without it access goes element by element, and
// elements are STRIDE apart.
#ifndef OCTET_GLSL
#define OCTET_GLSL

#extension GL_EXT_control_flow_attributes : require

#include "shared/formats.glsl"

#define Octet mat2x4
#define ZERO_OCTET Octet(vec4(0), vec4(0))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define UNROLLED(i, count) [[unroll]] for (uint i = 0; i < (count); i++)

// elementCode moves element `at` to the low bits of the word that holds it.
uint elementCode(uint codec, uint word, uint at) { return word >> (at * codeBits(codec) % 32); }
uint wordOf(uint codec, uint at) { return at / (32 / codeBits(codec)); }

// DEFINE_ELEMENT_READER defines float NAME(uint at) over an array of words.
#define DEFINE_ELEMENT_READER(NAME, WORDS, TYPE)                                  \
    float NAME(uint at) {                                                         \
        return decode(TYPE, uvec4(elementCode(TYPE, WORDS[wordOf(TYPE, at)], at))).x; \
    }

// DEFINE_VIEWS declares one binding as words, pairs and quads of words.
#define DEFINE_VIEWS(BINDING, ACCESS, BLOCK, NAME)                                \
    layout(binding = BINDING) ACCESS buffer BLOCK { uint NAME##Words[]; };        \
    layout(binding = BINDING) ACCESS buffer BLOCK##Pairs { uvec2 NAME##Pairs[]; }; \
    layout(binding = BINDING) ACCESS buffer BLOCK##Quads { uvec4 NAME##Quads[]; };

// DEFINE_TEXELS declares a binding as texels of 128 bits, which Lavapipe loads
// whole where it would gather a buffer's words, and the same three views of it.
#define DEFINE_TEXELS(BINDING, BLOCK, NAME)                                       \
    layout(binding = BINDING, rgba32ui) restrict readonly uniform uimageBuffer BLOCK; \
    uvec4 NAME##Quads(uint at) { return imageLoad(BLOCK, int(at)); }              \
    uvec2 NAME##Pairs(uint at) { uvec4 quad = NAME##Quads(at / 2); return at % 2 == 0 ? quad.xy : quad.zw; } \
    uint NAME##Words(uint at) { uvec2 pair = NAME##Pairs(at / 2); return at % 2 == 0 ? pair.x : pair.y; }

// DEFINE_READABLE declares texels in a TEXEL variant, and else a buffer. READ reads either.
#ifdef TEXEL
#define DEFINE_READABLE(BINDING, BLOCK, NAME) DEFINE_TEXELS(BINDING, BLOCK, NAME)
#define READ(VIEW, AT) VIEW(AT)
#else
#define DEFINE_READABLE(BINDING, BLOCK, NAME) DEFINE_VIEWS(BINDING, restrict readonly, BLOCK, NAME)
#define READ(VIEW, AT) VIEW[AT]
#endif

// DEFINE_CODED_INPUT declares a buffer and Octet NAME##Octet(at, count): the exact
// values, with zeros from `count` on. DECODE(CODEC, codes) gives four of them.
#define DEFINE_CODED_INPUT(BINDING, BLOCK, NAME, CODEC, DECODE, ALIGNED, STRIDE)  \
    DEFINE_VIEWS(BINDING, restrict readonly, BLOCK, NAME)                         \
    Octet NAME##Octet(uint at, uint count) {                                      \
        uvec4 code[2];                                                            \
        if (!(ALIGNED)) {                                                         \
            UNROLLED(i, 8) {                                                      \
                uint element = at + min(i, count - 1) * (STRIDE);                 \
                uint bits = elementCode(CODEC, NAME##Words[wordOf(CODEC, element)], element); \
                code[i / 4][i % 4] = i < count ? bits : 0;                        \
            }                                                                     \
        } else if (codeBits(CODEC) == 32) {                                       \
            code[0] = NAME##Quads[at / 4], code[1] = NAME##Quads[at / 4 + 1];     \
        } else if (codeBits(CODEC) == 16) {                                       \
            uvec4 words = NAME##Quads[at / 8];                                    \
            code[0] = splitHalves(words.xy), code[1] = splitHalves(words.zw);     \
        } else if (codeBits(CODEC) == 8) {                                        \
            uvec2 words = NAME##Pairs[at / 8];                                    \
            code[0] = splitBytes(words.x), code[1] = splitBytes(words.y);         \
        } else {                                                                  \
            uint word = NAME##Words[at / 8];                                      \
            code[0] = splitNibbles(word), code[1] = splitNibbles(word >> 16);     \
        }                                                                         \
        return Octet(DECODE(CODEC, code[0]), DECODE(CODEC, code[1]));             \
    }

// STORE_CODE stores one element. A word may hold other invocations' elements,
// so anything narrower than a word is replaced with atomics.
#define STORE_CODE(WORDS, CODEC, at, code)                                        \
    if (codeBits(CODEC) == 32) {                                                  \
        WORDS[at] = code;                                                         \
    } else {                                                                      \
        uint shift = (at) * codeBits(CODEC) % 32, ones = ~0u >> (32 - codeBits(CODEC)); \
        atomicAnd(WORDS[wordOf(CODEC, at)], ~(ones << shift));                    \
        atomicOr(WORDS[wordOf(CODEC, at)], ((code) & ones) << shift);             \
    }

// DEFINE_CODED_OUTPUT declares a buffer and NAME##Store(at, count, value), which
// stores the first `count` elements of value, or all eight, as ENCODE(CODEC, x) rounds them.
#define DEFINE_CODED_OUTPUT(BINDING, BLOCK, NAME, CODEC, ENCODE, ALIGNED, STRIDE) \
    DEFINE_VIEWS(BINDING, , BLOCK, NAME)                                          \
    void NAME##Store(uint at, uint count, Octet value) {                          \
        uvec4 low = ENCODE(CODEC, value[0]), high = ENCODE(CODEC, value[1]);      \
        if (!(ALIGNED)) {                                                         \
            [[dont_unroll]] for (uint i = 0; i < min(count, 8); i++) {            \
                uint element = at + i * (STRIDE);                                 \
                STORE_CODE(NAME##Words, CODEC, element, low.x)                    \
                low = uvec4(low.yzw, high.x), high = high.yzwx;                   \
            }                                                                     \
        } else if (codeBits(CODEC) == 32) {                                       \
            NAME##Quads[at / 4] = low, NAME##Quads[at / 4 + 1] = high;            \
        } else if (codeBits(CODEC) == 16) {                                       \
            NAME##Quads[at / 8] = uvec4(joinHalves(low), joinHalves(high));       \
        } else if (codeBits(CODEC) == 8) {                                        \
            NAME##Pairs[at / 8] = uvec2(joinBytes(low), joinBytes(high));         \
        } else {                                                                  \
            NAME##Words[at / 8] = joinNibbles(low) | joinNibbles(high) << 16;     \
        }                                                                         \
    }

// DEFINE_INPUT and DEFINE_OUTPUT are those two for a tensor. An input also has
// float NAME##Element(at).
#define DEFINE_INPUT(BINDING, BLOCK, NAME, TYPE, ALIGNED, STRIDE)                 \
    DEFINE_CODED_INPUT(BINDING, BLOCK, NAME, TYPE, decode, ALIGNED, STRIDE)       \
    DEFINE_ELEMENT_READER(NAME##Element, NAME##Words, TYPE)
#define DEFINE_OUTPUT(BINDING, BLOCK, NAME, TYPE, ALIGNED, STRIDE)                \
    DEFINE_CODED_OUTPUT(BINDING, BLOCK, NAME, TYPE, encode, ALIGNED, STRIDE)

#endif
