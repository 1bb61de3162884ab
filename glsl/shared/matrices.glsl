// matrices.glsl: cooperative matrices of shape M x N x K, which multiply in f16
// and sum in f32. They need full subgroups. Include it first.
// Reference: Matrices in internal/profile, which chooses the shape.
#ifndef MATRICES_GLSL
#define MATRICES_GLSL

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#pragma use_vulkan_memory_model

#define SUBGROUP
#include "shared/lanes.glsl"

layout(constant_id = 60) const uint M = 16;
layout(constant_id = 61) const uint N = 16;
layout(constant_id = 62) const uint K = 16;

#define Left coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor

// Some drivers' conversions to f16 truncate. So nearestHalf first rounds off the 13 bits
// that f16 lacks, by Veltkamp's splitting, for magnitudes up to 65,504.
float nearestHalf(float x) {
    precise float spread = x * 8193, rounded = spread - (spread - x);
    return rounded;
}

uint packHalves(vec2 x) { return packFloat2x16(f16vec2(vec2(nearestHalf(x.x), nearestHalf(x.y)))); }
uvec4 nearestHalves(Octet x) { return uvec4(packHalves(x[0].xy), packHalves(x[0].zw), packHalves(x[1].xy), packHalves(x[1].zw)); }

// halvesOf returns an octet as f16. Finite values saturate, and the others stay damaged.
uvec4 halvesOf(Octet x) {
    uint largest = floatBitsToUint(65504.0);
    UNROLLED(i, 2) {
        uvec4 beyond = (floatBitsToUint(x[i]) & MAGNITUDE_BITS) - largest;
        x[i] = mix(x[i], sign(x[i]) * 65504, lessThan(beyond, uvec4(INFINITY_BITS - largest)));
    }
    return nearestHalves(x);
}

// halvesWithin returns an octet as f16, for values within its range, as the driver rounds.
// It serves weights that f16 holds exactly, or whose own rounding is far coarser.
uvec4 halvesWithin(Octet x) {
    return uvec4(packFloat2x16(f16vec2(x[0].xy)), packFloat2x16(f16vec2(x[0].zw)), packFloat2x16(f16vec2(x[1].xy)), packFloat2x16(f16vec2(x[1].zw)));
}

// shareInSubgroup lets a subgroup's lanes see each other's use of shared memory.
void shareInSubgroup() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

#endif
