// copy.comp: the yardstick of BenchmarkSplitQKV. It copies 128 bits at a time,
// three times in each invocation as the split does, and computes no index.
#version 450

layout(local_size_x = 64) in;
layout(binding = 0) restrict readonly buffer Source { uvec4 source[]; };
layout(binding = 1) restrict writeonly buffer Target { uvec4 target[]; };

void main() {
    uint at = gl_WorkGroupID.x * 192 + gl_LocalInvocationID.x;
    target[at] = source[at];
    target[at + 64] = source[at + 64];
    target[at + 128] = source[at + 128];
}
