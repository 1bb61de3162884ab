// floor_read.comp: the floor for decode. It reads the keys and values of a list
// of blocks, and does nothing else. The grid is part of a block by block.
// Variants: TEXEL
#version 450

#include "shared/octet.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint LOADS = 4; // of each kind, in a pass
layout(constant_id = 2) const uint PASSES = 1;

layout(push_constant) uniform Parameters { uint keyBlock, valueBlock; }; // in quads
layout(binding = 0) restrict readonly buffer Blocks { uint blocks[]; };
DEFINE_READABLE(1, Keys, key)
DEFINE_READABLE(2, Values, value)
layout(binding = 3) restrict writeonly buffer Result { uint result; };

void main() {
    uint block = blocks[gl_WorkGroupID.y], at = gl_WorkGroupID.x * PASSES * LOADS * WIDTH + gl_LocalInvocationID.x;
    uvec4 sum = uvec4(0);
    [[dont_unroll]] for (uint pass = 0; pass < PASSES; pass++) UNROLLED(i, LOADS) {
        sum ^= READ(keyQuads, block * keyBlock + min(at, keyBlock - 1)) ^ READ(valueQuads, block * valueBlock + min(at, valueBlock - 1));
        at += WIDTH;
    }
    // The store keeps the loads alive, and all but never happens.
    if (sum == uvec4(1, 2, 3, 4)) result = block;
}
