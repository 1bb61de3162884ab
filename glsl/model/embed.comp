// embed.comp: copies the rows of a table that a list names, as f32 and times a scale. A table
// may be bound a part at a time; an entry outside the part is left alone.
// The grid is octets by entries.
// Reference: Weights in internal/codec.
#version 450

#include "model/weights.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 32;

layout(push_constant) uniform Parameters { uint octets, rowQuads, rows, firstRow, firstEntry; float scale; };

layout(binding = 1) restrict readonly buffer Entries { uint entries[]; };
layout(binding = 2) restrict writeonly buffer Results { Octet results[]; };

void main() {
    uint octet = gl_GlobalInvocationID.x, row = entries[firstEntry + gl_WorkGroupID.y] - firstRow;
    if (octet < octets && row < rows) results[gl_WorkGroupID.y * octets + octet] = scale * storedWeights(WEIGHT_CODEC, row * rowQuads, octets, octet);
}
