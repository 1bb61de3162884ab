// rope.glsl: rotary embedding, applied while a vector is loaded. The host
// computes the angles in float64, since sin and cos are only loosely specified.
// Include it after defining ANGLES_BINDING.
// Reference: Rotate in internal/reference.
#ifndef ROPE_GLSL
#define ROPE_GLSL

#include "shared/octet.glsl"

layout(constant_id = 30) const uint ROPE_DIM = 0;
layout(constant_id = 31) const bool ROPE_INTERLEAVED = false;

const uint ROPE_PAIRS = ROPE_DIM / 2;
const uint ROPE_QUADS = CEIL_DIV(ROPE_PAIRS, 4);

// Each token has ROPE_QUADS cosines, then as many sines.
layout(binding = ANGLES_BINDING) restrict readonly buffer Angles { vec4 angleQuads[]; };
layout(binding = ANGLES_BINDING) restrict readonly buffer AngleWords { float angles[]; };

// rotateOctets turns an octet of a vector's first half with its partner in the second, by the cosines from `quad` on.
void rotateOctets(inout Octet x, inout Octet y, uint quad) {
    UNROLLED(i, 2) {
        vec4 c = angleQuads[quad + i], s = angleQuads[quad + i + ROPE_QUADS], turned = x[i] * c - y[i] * s;
        y[i] = y[i] * c + x[i] * s, x[i] = turned;
    }
}

// DEFINE_ROTATED defines NAME##Rotated(vector, octet, count, turn): an octet of
// the input vector at offset `vector`, turned by the angles from quad `turn` on.
#define DEFINE_ROTATED(NAME)                                                      \
    Octet NAME##Rotated(uint vector, uint octet, uint count, uint turn) {         \
        uint first = octet * 8;                                                   \
        Octet x = NAME##Octet(vector + first, count), turned = x;                 \
        if (ROPE_DIM == 0) return x;                                              \
        if (ROPE_INTERLEAVED && ROPE_DIM % 8 == 0) {                              \
            uint quad = turn + min(octet, ROPE_QUADS - 1);                        \
            vec4 c = angleQuads[quad], s = angleQuads[quad + ROPE_QUADS];         \
            turned[0] = x[0] * c.xxyy + x[0].yxwz * vec4(-s.x, s.x, -s.y, s.y);   \
            turned[1] = x[1] * c.zzww + x[1].yxwz * vec4(-s.z, s.z, -s.w, s.w);   \
        } else if (!ROPE_INTERLEAVED && ROPE_DIM % 16 == 0) {                     \
            bool leads = first < ROPE_PAIRS;                                      \
            uint pair = first % max(ROPE_PAIRS, 1);                               \
            Octet y = NAME##Octet(vector + pair + (leads ? ROPE_PAIRS : 0), 8);   \
            UNROLLED(i, 2) {                                                      \
                vec4 c = angleQuads[turn + pair / 4 + i], s = angleQuads[turn + pair / 4 + i + ROPE_QUADS]; \
                turned[i] = x[i] * c + y[i] * (leads ? -s : s);                   \
            }                                                                     \
        } else {                                                                  \
            [[dont_unroll]] for (uint i = 0; i < 8; i++) {                        \
                uint d = min(first + i, ROPE_DIM - 1);                            \
                bool leads = ROPE_INTERLEAVED ? d % 2 == 0 : d < ROPE_PAIRS;      \
                uint pair = ROPE_INTERLEAVED ? d / 2 : d % max(ROPE_PAIRS, 1);    \
                uint gap = ROPE_INTERLEAVED ? 1 : ROPE_PAIRS;                     \
                float y = NAME##Element(vector + (leads ? d + gap : d - gap));    \
                float c = angles[turn * 4 + pair], s = angles[(turn + ROPE_QUADS) * 4 + pair]; \
                float z = first + i < ROPE_DIM ? turned[0].x * c + y * (leads ? -s : s) : turned[0].x; \
                turned = Octet(vec4(turned[0].yzw, turned[1].x), vec4(turned[1].yzw, z)); \
            }                                                                     \
        }                                                                         \
        return first < ROPE_DIM ? turned : x;                                     \
    }

#endif
