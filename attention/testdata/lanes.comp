// lanes.comp: shows how many lanes a subgroup really has, whatever the driver
// reports. Each lane reads the value of the lane at the opposite end.
#version 450
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint LANES = 32;
layout(binding = 0) buffer Values { float values[]; };

void main() {
    uint at = gl_LocalInvocationID.x;
    values[at] = subgroupShuffle(values[at], LANES - 1 - gl_SubgroupInvocationID);
}
