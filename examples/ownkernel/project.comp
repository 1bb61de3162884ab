// project.comp: one token's query, key and value. The query and the value have a 1 at the
// token's id, and the key at that of the token before. A workgroup writes each of the three.
#version 450

#include "shared/octet.glsl"

layout(local_size_x = 16) in; // eight elements each
layout(binding = 0) readonly buffer Tokens { uint previous, current; };
DEFINE_OUTPUT(1, QKV, qkv, F16, true, 1)

void main() {
    uvec4 id = uvec4(gl_WorkGroupID.x == 1 ? previous : current);
    uvec4 places = 8 * gl_LocalInvocationID.x + uvec4(0, 1, 2, 3);
    Octet ones = Octet(vec4(equal(places, id)), vec4(equal(places + 4, id)));
    qkvStore(8 * gl_GlobalInvocationID.x, 8, ones);
}
