// floor_copy.comp: the yardstick of a delta net's step. It reads and writes quads, and nothing else.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 256;
layout(constant_id = 1) const uint PASSES = 4;

layout(push_constant) uniform Parameters { uint quads; };
layout(binding = 0) restrict readonly buffer Source { vec4 source[]; };
layout(binding = 1) restrict writeonly buffer Target { vec4 target[]; };

void main() {
    for (uint pass = 0; pass < PASSES; pass++) {
        uint at = (gl_WorkGroupID.x * PASSES + pass) * WIDTH + gl_LocalInvocationID.x;
        if (at < quads) target[at] = source[at];
    }
}
