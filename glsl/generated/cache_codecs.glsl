// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_CACHE_CODECS_GLSL
#define GENERATED_CACHE_CODECS_GLSL

#define CACHE_CODECS
#include "codecs/floats.glsl"
#undef CACHE_CODECS

uvec4 cacheEncode(uint codec, vec4 x) {
    return floatsEncode(codec, x);
}

vec4 cacheDecode(uint codec, uvec4 codes) {
    return floatsDecode(codec, codes);
}

Octet cacheWiden(uint codec, uvec4 words) {
    return floatsWiden(codec, words);
}

float cacheGain(uint codec) {
    return floatsGain(codec);
}

vec2 cacheScale(uint codec, float amax) {
    return floatsScale(codec, amax);
}

#endif
