// sigmoid_gate.comp: multiplies values, in place, by the logistic function of their gates.
// The grid is a row's quads by rows.
// Reference: Logistic in internal/reference.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128;

layout(push_constant) uniform Parameters { uint quads; };

layout(binding = 0) restrict buffer Values { vec4 values[]; };
layout(binding = 1) restrict readonly buffer Gates { vec4 gates[]; };

void main() {
    uint at = gl_WorkGroupID.y * quads + gl_GlobalInvocationID.x;
    if (gl_GlobalInvocationID.x < quads) values[at] /= 1.0 + exp(-max(gates[at], -80.0));
}
