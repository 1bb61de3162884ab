// probe_fragments.comp: shows which elements of a cooperative matrix each lane
// holds, which Vulkan leaves open. It loads matrices whose elements are their own
// row-major indices, and each lane reports what it got. K equals N.
// It also shows whether a product keeps an operand that is an f16 denormal.
// Reference: FragmentsOf in internal/profile.
#version 450

#include "shared/matrices.glsl"

const uint SIDE = M > N ? M : N, MOST = SIDE * SIDE / LANES;

layout(push_constant) uniform Parameters { uint denormals; }; // two f16, which no compiler can fold
// For each lane, MOST places each for a left operand, a right one and a sum, and then the product.
layout(binding = 0) writeonly buffer Results { float results[]; };

shared uvec4 halves[SIDE * SIDE / 8], floats[SIDE * SIDE / 4];

void main() {
    for (uint quad = laneIndex(); quad < SIDE * SIDE / 4; quad += LANES) {
        vec4 low = 8 * quad + vec4(0, 1, 2, 3);
        if (quad < SIDE * SIDE / 8) halves[quad] = halvesOf(Octet(low, low + 4));
        floats[quad] = floatBitsToUint(low - 4 * quad);
    }
    barrier();
    Left left;
    Right right;
    Sums sums;
    coopMatLoad(left, halves, 0, K / 8, ROW_MAJOR);
    coopMatLoad(right, halves, 0, N / 8, ROW_MAJOR);
    coopMatLoad(sums, floats, 0, N / 4, ROW_MAJOR);
    Sums product = coopMatMulAdd(Left(1024), Right(unpackFloat2x16(denormals).x), Sums(0));

    uint at = laneIndex() * (3 * MOST + 1);
    UNROLLED(e, MOST) {
        results[at + e] = e < left.length() && left.length() <= MOST ? float(left[min(e, left.length() - 1)]) : -1;
        results[at + MOST + e] = e < right.length() && right.length() <= MOST ? float(right[min(e, right.length() - 1)]) : -1;
        results[at + 2 * MOST + e] = e < sums.length() && sums.length() <= MOST ? sums[min(e, sums.length() - 1)] : -1;
    }
    results[at + 3 * MOST] = product[0];
}
