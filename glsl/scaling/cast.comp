// cast.comp: multiplies a tensor by a meta's scale and stores it as f16 or FP8,
// or multiplies such a tensor by the inverse and stores it as f32, f16 or bf16.
//
// With ALIGNED a unit is a whole octet, aligned in both tensors. Without, it is
// four elements aligned in the target, so that each word has one writer, who
// keeps the bytes that lie outside the tensor.
//
// Octets go through a bare multiplication. An invocation that meets a NaN, an
// infinity or an extreme factor converts its octets again, carefully.
// Reference: Encode and Decode in scaling/host.go, bit for bit.
#version 450

#include "scaling/amax.glsl"
#include "generated/scaling.glsl"

layout(constant_id = 4) const uint TARGET_TYPE = E4M3;
layout(constant_id = 5) const bool DECODING = false;
layout(constant_id = 6) const bool GATHER = false; // also raise Peak to the source's amax
layout(constant_id = 7) const bool ALIGNED = true;

layout(binding = 2) readonly buffer State { SCALE_STATE uint amax[]; } state;
DEFINE_VIEWS(3, restrict, Target, target)

layout(push_constant) uniform Parameters {
    uint sourceAt, targetAt, count; // in elements
    uint peakAt;
};

const uint SMALLEST_NORMAL_BITS = 1 << 23;
const uint SUBNORMAL_EXPONENT = 149u << 23; // a subnormal f32 counts multiples of 2^-149

// product multiplies finite magnitudes. Drivers may flush subnormal operands
// and results, so those pass through as whole multiples. Neither limit
// on the factor changes a result: past them, the first product encodes as zero
// and the second is not subnormal.
uvec4 product(uvec4 magnitude, uint factor) {
    vec4 x = uintBitsToFloat(magnitude), by = vec4(uintBitsToFloat(factor));
    if (!DECODING && SOURCE_TYPE != F16) {
        bvec4 isSubnormal = lessThan(magnitude, uvec4(SMALLEST_NORMAL_BITS));
        float perMultiple = uintBitsToFloat(max(factor, floatBitsToUint(powerOfTwo(23))) - SUBNORMAL_EXPONENT);
        x = mix(x, vec4(ivec4(magnitude)), isSubnormal);
        by = mix(by, vec4(perMultiple), isSubnormal);
    }
    uvec4 bits = floatBitsToUint(x * by);
    if (DECODING && TARGET_TYPE != F16) {
        vec4 multiples = x * uintBitsToFloat(min(factor, floatBitsToUint(powerOfTwo(-100))) + SUBNORMAL_EXPONENT);
        bvec4 isSubnormal = lessThanEqual(multiples, vec4(SMALLEST_NORMAL_BITS));
        bits = mix(bits, nearestWhole(multiples), isSubnormal);
    }
    return bits;
}

// Within these limits, a subnormal operand encodes as zero and no decoded
// product is subnormal.
bool isModerate(uint factor) {
    return DECODING ? factor >= floatBitsToUint(powerOfTwo(-100)) : factor <= floatBitsToUint(powerOfTwo(100));
}

// Unless it is careful, convert needs finite codes and a moderate factor.
uvec4 convert(uvec4 codes, uint factor, bool careful) {
    if (!careful) {
        uint from = signShift(SOURCE_TYPE), to = signShift(TARGET_TYPE);
        uvec4 sign = (from > to ? codes >> (from - to) : codes << (to - from)) & 1u << to;
        return sign | encodeMagnitude(TARGET_TYPE, floatBitsToUint(decodeMagnitude(SOURCE_TYPE, codes) * uintBitsToFloat(factor)));
    }
    uvec4 bits = floatBitsToUint(decode(SOURCE_TYPE, codes)), magnitude = bits & MAGNITUDE_BITS;
    uvec4 scaled = mix(magnitude, product(magnitude, factor), lessThan(magnitude, uvec4(INFINITY_BITS)));
    return encode(TARGET_TYPE, uintBitsToFloat(scaled & MAGNITUDE_BITS | bits & ~MAGNITUDE_BITS));
}

// castOctet and castFour return the ranks of what they read.
uvec4 castOctet(uint unit, uint factor, bool careful) {
    uint from = sourceAt / 8 + unit, to = targetAt / 8 + unit; // f32 only needs aligned quads
    uvec4 low, high;
    if (SOURCE_TYPE == F32) {
        from = sourceAt / 4 + 2 * unit;
        low = sourceQuads[from], high = sourceQuads[from + 1];
    } else if (typeBytes(SOURCE_TYPE) == 2) {
        uvec4 words = sourceQuads[from];
        low = splitHalves(words.xy), high = splitHalves(words.zw);
    } else {
        uvec2 words = sourcePairs[from];
        low = splitBytes(words.x), high = splitBytes(words.y);
    }
    uvec4 ranks = max(codeRanks(low), codeRanks(high));

    low = convert(low, factor, careful), high = convert(high, factor, careful);
    if (TARGET_TYPE == F32) {
        to = targetAt / 4 + 2 * unit;
        targetQuads[to] = low, targetQuads[to + 1] = high;
    } else if (typeBytes(TARGET_TYPE) == 2) {
        targetQuads[to] = uvec4(joinHalves(low), joinHalves(high));
    } else {
        targetPairs[to] = uvec2(joinBytes(low), joinBytes(high));
    }
    return ranks;
}

uvec4 joinTargetCodes(uvec4 codes) {
    if (TARGET_TYPE == F32) return codes;
    return typeBytes(TARGET_TYPE) == 2 ? uvec4(joinHalves(codes), 0, 0) : uvec4(joinBytes(codes), 0, 0, 0);
}

uvec4 castFour(uint unit, uint factor) {
    uint four = targetAt / 4 + unit, bytes = typeBytes(TARGET_TYPE);
    uvec4 index = 4 * four + uvec4(0, 1, 2, 3) - targetAt; // wraps around before the first element
    uvec4 codes;
    UNROLLED(i, 4) codes[i] = sourceCode(sourceAt + min(index[i], count - 1));

    uvec4 words = joinTargetCodes(convert(codes, factor, true));
    uvec4 owned = joinTargetCodes(uvec4(lessThan(index, uvec4(count))) * (~0u >> (32 - 8 * bytes)));
    UNROLLED(i, 4) {
        if (i >= bytes || owned[i] == 0) continue;
        uint at = four * bytes + i, word = words[i] & owned[i];
        if (owned[i] != ~0u) word |= targetWords[at] & ~owned[i];
        targetWords[at] = word;
    }
    return codeRanks(codes);
}

void main() {
    uint factor = DECODING ? state.inverse : state.scale;
    uint end = endUnit(ALIGNED ? count / 8 : CEIL_DIV(targetAt % 4 + count, 4));
    uvec4 ranks = uvec4(0);
    for (uint unit = firstUnit(); unit < end; unit += WIDTH) {
        ranks = max(ranks, ALIGNED ? castOctet(unit, factor, false) : castFour(unit, factor));
    }
    if (ALIGNED && (!isModerate(factor) || rankBits(largestRank(ranks)) >= INFINITY_BITS)) {
        for (uint unit = firstUnit(); unit < end; unit += WIDTH) castOctet(unit, factor, true);
    }
    if (GATHER) publishPeak(ranks, peakAt);
}
