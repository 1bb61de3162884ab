// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_CACHE_CODECS_GLSL
#define GENERATED_CACHE_CODECS_GLSL

#define CACHE_CODECS
#include "codecs/floats.glsl"
#include "codecs/integers.glsl"
#undef CACHE_CODECS

uvec4 cacheEncode(uint codec, vec4 x) {
    return codec == F32 || codec == F16 || codec == BF16 || codec == E4M3 || codec == E5M2 ? floatsEncode(codec, x)
         : integersEncode(codec, x);
}

vec4 cacheDecode(uint codec, uvec4 codes) {
    return codec == F32 || codec == F16 || codec == BF16 || codec == E4M3 || codec == E5M2 ? floatsDecode(codec, codes)
         : integersDecode(codec, codes);
}

Octet cacheWiden(uint codec, uvec4 words) {
    return codec == F32 || codec == F16 || codec == BF16 || codec == E4M3 || codec == E5M2 ? floatsWiden(codec, words)
         : integersWiden(codec, words);
}

float cacheGain(uint codec) {
    return codec == F32 || codec == F16 || codec == BF16 || codec == E4M3 || codec == E5M2 ? floatsGain(codec)
         : integersGain(codec);
}

vec2 cacheScale(uint codec, float amax) {
    return floatsScale(codec, amax);
}

#define IS_SCALED(CODEC) ((0x630u >> (CODEC) & 1u) != 0)

#endif
