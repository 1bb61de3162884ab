// cast_floor.comp: the yardstick of the scaling benchmark. It makes the loads
// and stores of an aligned cast or amax, in the same order, and nothing else.
// Each stored word is the exclusive or of its unit's loaded words.
#version 450

#include "scaling/amax.glsl"

layout(constant_id = 4) const uint SOURCE_WORDS = 8; // of a unit: 2, 4 or 8
layout(constant_id = 5) const uint TARGET_WORDS = 2; // the same; 0 stores a word per invocation

DEFINE_VIEWS(3, restrict writeonly, Target, target)

layout(push_constant) uniform Parameters { uint units; };

void main() {
    uint total = 0;
    for (uint unit = firstUnit(), end = endUnit(units); unit < end; unit += WIDTH) {
        uvec4 words = SOURCE_WORDS == 2   ? uvec4(sourcePairs[unit], 0, 0)
                      : SOURCE_WORDS == 4 ? sourceQuads[unit]
                                          : sourceQuads[2 * unit] ^ sourceQuads[2 * unit + 1];
        uint word = words.x ^ words.y ^ words.z ^ words.w;
        total ^= word;
        if (TARGET_WORDS == 2) targetPairs[unit] = uvec2(word);
        if (TARGET_WORDS == 4) targetQuads[unit] = uvec4(word);
        if (TARGET_WORDS == 8) targetQuads[2 * unit] = uvec4(word), targetQuads[2 * unit + 1] = uvec4(word);
    }
    if (TARGET_WORDS == 0) targetWords[gl_GlobalInvocationID.x] = total;
}
