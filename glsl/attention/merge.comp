// merge.comp: joins two attention results over disjoint keys by their natural
// log-sum-exps. An invocation makes one octet, and a workgroup has whole rows.
// Minus infinity marks an empty state. It is read and written as bits, and an
// empty state's values are selected away, so they may be anything.
// Reference: Merge in internal/reference.
#version 450

#include "shared/octet.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128; // at least OCTETS
layout(constant_id = 1) const uint DIM = 8;
layout(constant_id = 2) const uint A_TYPE = F32;
layout(constant_id = 3) const uint B_TYPE = F32;
layout(constant_id = 4) const uint OUT_TYPE = F32;
layout(constant_id = 5) const bool ALIGNED = true;
layout(constant_id = 6) const bool OUT_IN_PLACE = false; // Out holds A, which is not bound
layout(constant_id = 7) const bool LSE_IN_PLACE = false; // LogSumOut is also LogSumA or LogSumB
layout(constant_id = 8) const bool WRITE_LSE = true;

layout(push_constant) uniform Parameters {
    uint rows;
    uint aSkip, bSkip, outSkip;
    uint aLseSkip, bLseSkip, outLseSkip;
};

DEFINE_INPUT(0, A, a, A_TYPE, ALIGNED, 1)
DEFINE_INPUT(1, B, b, B_TYPE, ALIGNED, 1)
DEFINE_OUTPUT(2, Out, result, OUT_TYPE, ALIGNED, 1)
DEFINE_ELEMENT_READER(resultElement, resultWords, OUT_TYPE)
// LogSumOut may be either input. Compilers move readonly loads past barriers, so
// all three are coherent, and none is readonly.
layout(binding = 3) coherent buffer LogSumA { uint aLse[]; };
layout(binding = 4) coherent buffer LogSumB { uint bLse[]; };
layout(binding = 5) coherent writeonly buffer LogSumOut { uint outLse[]; };

const uint OCTETS = CEIL_DIV(DIM, 8), GROUP_ROWS = WIDTH / OCTETS;
const uint EMPTY = 0xff800000u;
// exp2 of less than this is under the least normal number.
const float LEAST_EXPONENT = -126.0, LOG2_E = 1.442695041;

// resultOctet reads Out itself: inputs are `restrict`, so A may not alias it.
Octet resultOctet(uint at, uint count) {
    Octet value;
    if (!ALIGNED) {
        UNROLLED(i, 8) value[i / 4][i % 4] = resultElement(at + min(i, count - 1));
    } else if (OUT_TYPE == F32) {
        value = Octet(decode(F32, resultQuads[at / 4]), decode(F32, resultQuads[at / 4 + 1]));
    } else {
        uvec4 words = resultQuads[at / 8];
        value = Octet(decode(OUT_TYPE, splitHalves(words.xy)), decode(OUT_TYPE, splitHalves(words.zw)));
    }
    return value;
}

void main() {
    uint member = gl_LocalInvocationID.x / OCTETS, first = gl_LocalInvocationID.x % OCTETS * 8;
    uint row = gl_WorkGroupID.x * GROUP_ROWS + member;
    bool live = member < GROUP_ROWS && row < rows;
    uint aBits = live ? aLse[aLseSkip + row] : EMPTY, bBits = live ? bLse[bLseSkip + row] : EMPTY;
    if (LSE_IN_PLACE) {
        // All of a row's invocations read it before the first one replaces it.
        memoryBarrierBuffer();
        barrier();
    }
    if (!live) return;

    uint at = row * DIM + first, count = DIM - first;
    Octet a = ZERO_OCTET, b = ZERO_OCTET;
    if (aBits != EMPTY) a = OUT_IN_PLACE ? resultOctet(outSkip + at, count) : aOctet(aSkip + at, count);
    if (bBits != EMPTY) b = bOctet(bSkip + at, count);

    Octet merged = aBits == EMPTY ? b : a;
    uint lse = aBits == EMPTY ? bBits : aBits;
    if (aBits != EMPTY && bBits != EMPTY) {
        float x = uintBitsToFloat(aBits), y = uintBitsToFloat(bBits);
        // Halving first keeps the difference finite.
        float exponent = -2.0 * LOG2_E * min(abs(0.5 * x - 0.5 * y), -LEAST_EXPONENT);
        float ratio = exponent < LEAST_EXPONENT ? 0.0 : exp2(exponent);
        float larger = 1.0 / (1.0 + ratio), smaller = ratio * larger;
        merged = a * (x >= y ? larger : smaller) + b * (x >= y ? smaller : larger);
        lse = floatBitsToUint(max(x, y) + log(1.0 + ratio));
    }
    resultStore(outSkip + at, count, merged);
    if (WRITE_LSE && first == 0) outLse[outLseSkip + row] = lse;
}
