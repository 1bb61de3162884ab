#version 450
// axpy.comp: y[i] = a * x[i] + y[i] + BIAS for i < count. With COPY, the result also goes to z.

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const float BIAS = 0.0;
layout(constant_id = 2) const bool COPY = false;
layout(constant_id = 3) const int SHARED = 1;

layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(binding = 3) writeonly buffer Z { float z[]; };
layout(push_constant) uniform Push { float a; uint count; };

shared float bias[SHARED];

void main() {
    if (gl_LocalInvocationID.x == 0) bias[SHARED - 1] = BIAS;
    barrier();
    uint i = gl_GlobalInvocationID.x;
    if (i < count) {
        float result = a * x[i] + y[i] + bias[SHARED - 1];
        y[i] = result;
        if (COPY) z[i] = result;
    }
}
