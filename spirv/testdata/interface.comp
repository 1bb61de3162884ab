// A shader that uses each kind of declaration that Parse reports.
#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(local_size_x_id = 0, local_size_y = 2, local_size_z_id = 9) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 5) const float SCALE = 1.5;
layout(constant_id = 1) const uint DEPTH = 10;
layout(constant_id = 2) const bool WIDE = true;
layout(constant_id = 3) const int SHIFT = -2;

layout(binding = 3) writeonly buffer Out { float values[]; } result;
layout(binding = 0) readonly buffer Words { uint words[]; };
layout(binding = 0) readonly buffer Quads { uvec4 quads[]; };
layout(binding = 1) buffer Mixed { readonly uint count; writeonly uint items[]; };
layout(binding = 4) readonly buffer Old { uint before[]; };
layout(binding = 4) writeonly buffer New { uint after[]; };

layout(buffer_reference) buffer Far { float far[]; };
struct Span { int from; uint to; };
layout(push_constant) uniform Push {
    uint n;
    uvec2 address;
    float weights[2];
    Far pointer;
    uint64_t big;
    Span span;
    layout(offset = 64) bool flag;
} push;

shared vec4 tile[WIDE ? (DEPTH + 3) / 4 * gl_WorkGroupSize.x : 1];

void main() {
    tile[gl_LocalInvocationID.x] = vec4(words[push.n]);
    barrier();
    result.values[0] = subgroupShuffle(tile[0].x, 1) + Far(push.address).far[0] + float(push.big);
}
