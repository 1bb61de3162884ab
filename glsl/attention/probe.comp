// probe.comp: shows whether unpackHalf2x16 keeps denormals on this device,
// which Vulkan leaves open. The host gives the halves, so that no compiler can
// fold them, and checks the results.
#version 450

layout(local_size_x = 1) in;
layout(push_constant) uniform Parameters { uint halves; };
layout(binding = 0) writeonly buffer Results { vec2 results; };

void main() { results = unpackHalf2x16(halves) * 1024; }
