// angles.comp: writes the cosines and sines that rope.glsl reads, where the host
// cannot: they come from an application's tables, or the positions are known only
// on the device. An invocation serves one pair of one row.
// Reference: Rotate in internal/reference.
#version 450

#include "shared/octet.glsl"
#include "generated/pools.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint TABLE_TYPE = 0; // 0 without tables

layout(push_constant) uniform Parameters {
    uint rows, pairs, turnSkip, angleSkip;
    int lengthSkip;
    uint cosSkip, sinSkip, positions;
};

layout(binding = 0) restrict readonly buffer Turns { Turn turns[]; };
layout(binding = 1) restrict readonly buffer Lengths { int lengths[]; };
layout(binding = 2) restrict readonly buffer Cos { uint cosWords[]; };
layout(binding = 3) restrict readonly buffer Sin { uint sinWords[]; };
// A rate is a frequency in 2^-64 of a circle, so whole circles drop out of its products.
layout(binding = 4) restrict readonly buffer Rates { uvec2 rates[]; };
layout(binding = 5) restrict writeonly buffer Angles { float angles[]; };
DEFINE_ELEMENT_READER(cosElement, cosWords, TABLE_TYPE)
DEFINE_ELEMENT_READER(sinElement, sinWords, TABLE_TYPE)

// onCircle returns the cosine and the sine of a phase in 2^-32 of a circle, to about
// 1e-7: Taylor's series around the nearest quarter. A driver's own may be 5e-4 off.
vec2 onCircle(uint phase) {
    uint quarter = phase + (1u << 29) >> 30;
    float x = float(int(phase - (quarter << 30))) * (6.283185307179586 / 4294967296.0), s = x * x;
    vec2 z = vec2(fma(fma(fma(fma(1.0 / 40320, s, -1.0 / 720), s, 1.0 / 24), s, -1.0 / 2), s, 1),
                  fma(fma(fma(fma(1.0 / 362880, s, -1.0 / 5040), s, 1.0 / 120), s, -1.0 / 6), s * x, x));
    z = (quarter & 1) != 0 ? vec2(-z.y, z.x) : z;
    return (quarter & 2) != 0 ? -z : z;
}

vec2 angleOf(uint position, uint pair) {
    if (TABLE_TYPE != 0) {
        uint at = min(position, positions - 1) * pairs + pair; // locate.comp refuses a sequence that goes past them
        return vec2(cosElement(cosSkip + at), sinElement(sinSkip + at));
    }
    uint carry, low;
    umulExtended(position, rates[pair].x, carry, low);
    return onCircle(position * rates[pair].y + carry);
}

void main() {
    uint index = gl_WorkGroupID.x * WIDTH + gl_LocalInvocationID.x, row = index / pairs, pair = index % pairs;
    if (row >= rows) return;
    Turn turn = turns[turnSkip + row];
    int position = turn.offset + (lengthSkip == ABSENT ? 0 : lengths[lengthSkip + turn.sequence]);
    vec2 z = angleOf(uint(abs(position)), pair);
    uint padded = CEIL_DIV(pairs, 4) * 4, at = angleSkip * 4 + row * 2 * padded + pair;
    angles[at] = z.x, angles[at + padded] = position < 0 ? -z.y : z.y;
}
