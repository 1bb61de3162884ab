// amax.glsl: the largest magnitude in a tensor, found on the stored bits.
// Magnitudes order as integers do, with infinity above every number and NaN
// above infinity, so nothing is decoded until the end.
// Reference: largestMagnitude in scaling/host.go.
#ifndef AMAX_GLSL
#define AMAX_GLSL

#include "shared/octet.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint PASSES = 4; // units that an invocation takes, WIDTH apart
layout(constant_id = 2) const bool MERGE_IN_GROUP = true; // else each invocation publishes its own
layout(constant_id = 3) const uint SOURCE_TYPE = F32;

DEFINE_VIEWS(0, readonly, Source, source)
layout(binding = 1) buffer Peak { uint peakWords[]; };

shared uint groupRank;

uint firstUnit() { return gl_WorkGroupID.x * WIDTH * PASSES + gl_LocalInvocationID.x; }
uint endUnit(uint units) { return min((gl_WorkGroupID.x + 1) * WIDTH * PASSES, units); }

uint sourceCode(uint at) { return elementCode(SOURCE_TYPE, sourceWords[wordOf(SOURCE_TYPE, at)], at); }

// A rank is a code's magnitude in the top bits of a word. The bits below it
// may hold anything.
const uint RANK_SHIFT = 33 - CODE_BITS(SOURCE_TYPE);
uvec4 codeRanks(uvec4 codes) { return codes << RANK_SHIFT; }
uvec4 wordRanks(uvec4 words) { return max(words << 1, codeRanks(words)); } // of 16- or 32-bit codes

uint largestRank(uvec4 ranks) { return max(max(ranks.x, ranks.y), max(ranks.z, ranks.w)); }
uint rankBits(uint rank) { return floatBitsToUint(decode(SOURCE_TYPE, uvec4(rank >> RANK_SHIFT)).x); }

// publishPeak raises word `at` of Peak to the f32 bits of the largest rank.
// Call it in workgroup-uniform control flow.
void publishPeak(uvec4 ranks, uint at) {
    uint rank = largestRank(ranks);
    if (MERGE_IN_GROUP) {
        if (gl_LocalInvocationID.x == 0) groupRank = 0;
        barrier();
        atomicMax(groupRank, rank);
        barrier();
        rank = gl_LocalInvocationID.x == 0 ? groupRank : 0;
    }
    uint bits = rankBits(rank);
    if (bits != 0) atomicMax(peakWords[at], bits > INFINITY_BITS ? NAN_BITS : bits);
}

#endif
