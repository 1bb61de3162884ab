// linear.glsl: what the linear kernels share. They compute, for each
// token x, finish(W * norm(x)). W is row-major in its codec; everything
// else is f32. RMS normalization is a gain on x and one factor on the result,
// so it needs no pass of its own.
//
// With ROUTED, W is the matrices of all experts, one after the other, and the grid's third
// axis goes over parties. A kernel sees only its job: that party's tokens and its expert's rows.
#ifndef LINEAR_GLSL
#define LINEAR_GLSL

#include "generated/model.glsl"
#include "model/weights.glsl"

layout(constant_id = 11) const bool NORM = false;
layout(constant_id = 12) const bool BIAS = false;
layout(constant_id = 13) const uint ACTIVATION = IDENTITY;
layout(constant_id = 14) const bool GATED = false;    // rows alternate: a gate, then what it multiplies
layout(constant_id = 15) const bool RESIDUAL = false; // add to the output
layout(constant_id = 16) const bool MULTIPLY = false; // multiply the output; under CLAMPED_SILU it holds the gate
layout(constant_id = 17) const bool ROUTED = false;
const uint PARTS = GATED ? 2 : 1;                     // rows of W for each output

layout(push_constant) uniform Parameters {
    uint octets;   // in a row of W, and in a token
    uint rowQuads; // from one row of W to the next
    uint tokenQuads; // from one token to the next
    uint rows;     // of W that are bound
    uint firstRow; // of those, in the whole matrix
    uint tokens;
    uint outputs; // of a token, for the whole matrix
    float epsilon;
    float steepness, limit; // of CLAMPED_SILU
    uint expertRows, firstParty;
    uint readers; // consecutive parties of one row that have the same input
};

DEFINE_READABLE(1, Inputs, inputs)
DEFINE_READABLE(2, Gains, gain)
layout(binding = 3) restrict readonly buffer Biases { float biases[]; };
layout(binding = 4) restrict buffer Results { float results[]; };
layout(binding = 5) restrict readonly buffer Parties { Party parties[]; };

Party party; // with ROUTED, the workgroup's

// A workgroup's job is the product that it has a tile of.
uint expertStart() { return ROUTED ? party.expert * expertRows : 0; }
uint jobTokens() { return ROUTED ? party.count : tokens; }
// An expert may be bound only in part, or not at all. These are rows of the whole matrix.
uint jobStart() { return ROUTED ? max(expertStart(), firstRow) : firstRow; }
uint jobEnd() { return min(expertStart() + expertRows, firstRow + rows); }
uint jobRows() { return ROUTED ? jobEnd() - jobStart() : rows; }

void computeTile(); // each kernel's own

// The whole workgroup takes the same branch. An early return would cost registers on Intel, even without ROUTED.
void main() {
    if (ROUTED) party = parties[firstParty + gl_WorkGroupID.z];
    if (!ROUTED || party.count > 0 && jobStart() < jobEnd()) computeTile();
}

#define FLOAT_OCTET(QUADS, AT) Octet(uintBitsToFloat(READ(QUADS, (AT) * 2)), uintBitsToFloat(READ(QUADS, (AT) * 2 + 1)))

// Past the edges these repeat the last row or token, which finish then drops.
uint rowStart(uint row) { return ((ROUTED ? jobStart() - firstRow : 0) + min(row, jobRows() - 1)) * rowQuads; }
uint inputRow(uint token) { return (ROUTED ? party.first / readers : 0) + min(token, jobTokens() - 1); }
Octet loadWeights(uint row, uint octet) { return storedWeights(WEIGHT_CODEC, rowStart(row), octets, octet); }
Octet loadInputs(uint token, uint octet) { return FLOAT_OCTET(inputsQuads, inputRow(token) * octets + octet); }
Octet loadGains(uint octet) { return FLOAT_OCTET(gainQuads, octet); }

// FetchedWeights are an octet that is asked for a step ahead. They stay as they
// are stored, since widening them would wait for the load.
const bool HALF_WEIGHTS = WEIGHT_CODEC == F16 || WEIGHT_CODEC == BF16;
struct FetchedWeights {
    uvec4 halves;
    StoredOctet quantized;
    Octet floats;
};

FetchedWeights fetchWeights(uint row, uint octet) {
    FetchedWeights w = FetchedWeights(uvec4(0), StoredOctet(uvec2(0), uvec4(0), uvec2(0)), ZERO_OCTET);
    if (HALF_WEIGHTS) w.halves = weightQuad(rowStart(row) + octet);
    else if (QUANTIZED) w.quantized = fetchOctet(WEIGHT_CODEC, rowStart(row), octets / 4, octet);
    else w.floats = floatsWeights(F32, rowStart(row), octets, octet);
    return w;
}

Octet widen(FetchedWeights w) {
    if (HALF_WEIGHTS) return Octet(widenHalves(WEIGHT_CODEC, w.halves.xy), widenHalves(WEIGHT_CODEC, w.halves.zw));
    return QUANTIZED ? widenOctet(WEIGHT_CODEC, w.quantized) : w.floats;
}

float addProducts(float sum, vec4 a, vec4 b) {
    UNROLLED(i, 4) sum = fma(a[i], b[i], sum);
    return sum;
}

float addProducts(float sum, Octet a, Octet b) { return addProducts(addProducts(sum, a[0], b[0]), a[1], b[1]); }

float normFactor(float squares) { return NORM ? inversesqrt(squares / float(octets * 8) + epsilon) : 1.0; }

// clampFinite lets damage show.
float clampFinite(float x, float least, float most) { return (floatBitsToUint(x) & MAGNITUDE_BITS) < INFINITY_BITS ? clamp(x, least, most) : x; }

float activate(float x) {
    if (ACTIVATION == IDENTITY) return x;
    if (ACTIVATION == RELU) { // only finite values become zero: max would hide a NaN
        uint bits = floatBitsToUint(x);
        return uintBitsToFloat(bits >= 0x80000000u && bits < 0xFF800000u ? 0 : bits);
    }
    if (ACTIVATION == CLAMPED_SILU) x = clampFinite(x, -3e38, limit);
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    float logit = ACTIVATION == SILU ? x : ACTIVATION == CLAMPED_SILU ? steepness * x : 1.5957691216 * (x + 0.044715 * x * x * x);
    return x / (1.0 + exp(min(-logit, 80.0)));
}

// behindGate returns what a gate multiplies.
float behindGate(float x) { return ACTIVATION == CLAMPED_SILU ? 1.0 + clampFinite(x, -limit, limit) : x; }

// finish stores one output, from the normalized sums of its first and last row.
void finish(uint token, uint row, vec2 sums) {
    if (token >= jobTokens() || row >= jobRows()) return;
    row += jobStart();
    if (ROUTED) token += party.first;
    if (BIAS) sums += vec2(biases[row], biases[row + PARTS - 1]);
    float value = GATED ? activate(sums.x) * behindGate(sums.y) : MULTIPLY && ACTIVATION == CLAMPED_SILU ? behindGate(sums.x) : activate(sums.x);
    uint at = token * outputs + (row - expertStart()) / PARTS;
    if (RESIDUAL) value += results[at];
    if (MULTIPLY) value *= results[at];
    results[at] = value;
}

#endif
