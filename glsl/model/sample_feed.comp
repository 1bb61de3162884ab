// sample_feed.comp: completes a step's ids with the tokens that the step before it chose, which
// the host has not seen yet. An id below 0 stands for row -1 - id. A row without a token gives 0.
// Reference: checkFeed in internal/ops.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128;

layout(push_constant) uniform Parameters { uint count; };

layout(binding = 0) restrict readonly buffer Given { int given[]; };
layout(binding = 1) restrict readonly buffer Tokens { int tokens[]; };
layout(binding = 2) restrict writeonly buffer Ids { int ids[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < count) ids[i] = given[i] >= 0 ? given[i] : max(tokens[-1 - given[i]], 0);
}
