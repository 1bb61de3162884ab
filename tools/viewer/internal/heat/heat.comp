// heat.comp: draws patches of a tensor into the frame's pixels, brighter for larger values.
// Workgroup Z picks the patch. Patches lie inside the frame and do not overlap.
#version 450

layout(local_size_x = 8, local_size_y = 8) in;
layout(constant_id = 0) const bool HALVES = false; // the tensor is f16, not f32
layout(push_constant) uniform Parameters { uint frameWidth; };

struct Patch {
    uint x, y, width, height;
    uint columns, rows;
    uint first, columnStride, rowStride; // in elements
    uint colour;
    float typical; // the size of a value that is halfway to the brightest or the darkest
};

layout(binding = 0) readonly buffer Patches { Patch patches[]; };
layout(binding = 1) readonly buffer Values { uint values[]; };
layout(binding = 2) writeonly buffer Pixels { uint pixels[]; };

float element(uint i) {
    return HALVES ? unpackHalf2x16(values[i / 2])[i % 2] : uintBitsToFloat(values[i]);
}

void main() {
    Patch p = patches[gl_WorkGroupID.z];
    uvec2 at = gl_GlobalInvocationID.xy;
    if (at.x >= p.width || at.y >= p.height) return;

    float v = element(p.first + at.x * p.columns / p.width * p.columnStride + at.y * p.rows / p.height * p.rowStride);
    float level = clamp(0.5 + 0.5 * v / (abs(v) + p.typical), 0, 1);
    vec3 colour = unpackUnorm4x8(p.colour).xyz * mix(0.2, 0.98, level);
    pixels[(p.y + at.y) * frameWidth + p.x + at.x] = packUnorm4x8(vec4(colour, 1));
}
