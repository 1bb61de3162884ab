// soft_cap.comp: bounds logits in place, by cap * tanh(logit / cap). One that is not
// finite stays as it is, so that damaged weights still show. The grid is columns by rows.
// Reference: SoftCap in internal/reference.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128;

layout(push_constant) uniform Parameters {
    uint columns;
    float cap;
};

layout(binding = 0) restrict buffer Values { uint values[]; };

void main() {
    uint at = gl_WorkGroupID.y * columns + gl_GlobalInvocationID.x;
    if (gl_GlobalInvocationID.x >= columns || (values[at] & 0x7F800000u) == 0x7F800000u) return;
    // Some drivers' tanh overflows. This exponential only falls.
    float logit = uintBitsToFloat(values[at]), decay = exp(-2.0 * min(abs(logit) / cap, 40.0));
    values[at] = floatBitsToUint(sign(logit) * cap * (1.0 - decay) / (1.0 + decay));
}
