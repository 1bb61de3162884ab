// amax.comp: raises one word to the largest magnitude of an f32, f16 or bf16
// tensor. A unit is an aligned 128-bit load; the elements before the first and
// after the last are read one by one.
// Reference: largestMagnitude in scaling/host.go.
#version 450

#include "scaling/amax.glsl"
#include "generated/scaling.glsl"

layout(binding = 2) readonly buffer State { SCALE_STATE uint amax[]; } state;

layout(push_constant) uniform Parameters {
    uint sourceAt, count; // in elements
    uint peakAt;
    uint warmup;          // do nothing once the counter has reached this; 0 means always run
};

void main() {
    uint wanted = warmup == 0 || state.counter < warmup ? count : 0;
    uint perQuad = 16 / typeBytes(SOURCE_TYPE);
    uint head = min(-sourceAt % perQuad, wanted);
    uint quads = (wanted - head) / perQuad, firstQuad = (sourceAt + head) / perQuad;

    uvec4 ranks = uvec4(0);
    for (uint quad = firstUnit(), end = endUnit(quads); quad < end; quad += WIDTH) {
        ranks = max(ranks, wordRanks(sourceQuads[firstQuad + quad]));
    }
    for (uint i = firstUnit(), end = wanted - quads * perQuad; i < end; i += WIDTH) {
        ranks = max(ranks, codeRanks(uvec4(sourceCode(sourceAt + (i < head ? i : i + quads * perQuad)))));
    }
    publishPeak(ranks, peakAt);
}
