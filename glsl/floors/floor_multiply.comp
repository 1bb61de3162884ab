// floor_multiply.comp: the floor for prefill. Each invocation does PASSES * 8 *
// CHAINS f32 multiply-adds on its registers, and nothing else.
#version 450

#include "shared/octet.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint CHAINS = 8; // independent sums
layout(constant_id = 2) const uint PASSES = 256;

layout(push_constant) uniform Parameters { float factor, term; };
layout(binding = 0) restrict writeonly buffer Result { float result; };

void main() {
    float sums[CHAINS], total = 0;
    UNROLLED(c, CHAINS) sums[c] = gl_GlobalInvocationID.x + c;
    [[dont_unroll]] for (uint pass = 0; pass < PASSES; pass++) UNROLLED(i, 8) UNROLLED(c, CHAINS) sums[c] = fma(sums[c], factor, term);
    UNROLLED(c, CHAINS) total += sums[c];
    // The store keeps the arithmetic alive, and never happens.
    if (total < 0) result = total;
}
