// matvec_packs.comp: a linear layer of quantized weights, for a few tokens on a GPU.
//
// In a step, each lane takes one pack of each of its SPAN rows, beside its neighbours', and
// the next step's packs are on their way from memory while it multiplies. It multiplies the
// bare codes, and applies the scales once a pack:
//
//     sum((scale * code + offset) * x) = scale * sum(code * x) + offset * sum(x)
//
// A pack's inputs are seven times the size of 4-bit weights, so the workgroup loads and
// normalizes them once for all its rows, and stages them in shared memory. With DOTS it
// also rounds them to bytes, with a scale for each pack, and one instruction multiplies four.
// Reference: Linear in internal/reference.
// Variants: SUBGROUP|DOTS
#version 450

#ifdef DOTS
#extension GL_EXT_integer_dot_product : require
#define SUBGROUP
#endif

#include "model/row_sums.glsl"

// A step has ROW_LANES packs, at least 8. A lane stages SHARE octets of it.
const uint OCTETS = 4 * ROW_LANES, STAGED = TOKENS * OCTETS, SHARE = CEIL_DIV(STAGED, WIDTH);

// place returns where an octet of a token's pack is staged. Neighbouring lanes read the same octet
// of neighbouring packs, but write whole packs, so each octet orders its packs in its own way.
uint place(uint t, uint pack, uint octet) { return (4 * t + octet) * ROW_LANES + (pack ^ 2 * octet); }

shared float octetSums[STAGED], octetSquares[NORM ? STAGED : 1];

// What a lane needs of one row's pack, once it has arrived.
struct Pack {
    StoredPack stored;
    vec2 scales[2]; // of each half
} current[SPAN];

// addScaled adds the products of a pack's codes with a token. If its halves differ, it takes one of them.
void addScaled(uint t, uint r, uint side, float products) {
    uint count = halvesDiffer(WEIGHT_CODEC) ? 2 : 4;
    float inputs = octetSums[place(t, rowLane(), 2 * side)];
    UNROLLED(o, 3) if (o + 1 < count) inputs += octetSums[place(t, rowLane(), 2 * side + o + 1)];
    vec2 scales = current[r].scales[side];
#ifdef DOTS
    if (fillsBytes(WEIGHT_CODEC)) { // its codes were made signed, which took the offset off
        sums[t].row[r] = fma(scales.x, products, sums[t].row[r]);
        return;
    }
#endif
    sums[t].row[r] = fma(scales.x, products, fma(scales.y, inputs, sums[t].row[r]));
}

// endsRun reports whether a scale ends with that octet of a pack.
bool endsRun(uint octet) { return octet == 3 || octet == 1 && halvesDiffer(WEIGHT_CODEC); }
uint sideOf(uint octet) { return halvesDiffer(WEIGHT_CODEC) ? octet / 2 : 0; }

#ifdef DOTS

shared ivec2 stagedBytes[STAGED];
shared float stagedScales[STAGED];

// largestOfPack compares bits, so that an input that is not finite spoils the scale.
float largestOfPack(Octet x) {
    uvec4 magnitudes = max(floatBitsToUint(x[0]) & MAGNITUDE_BITS, floatBitsToUint(x[1]) & MAGNITUDE_BITS);
    uint largest = max(max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w)), floatBitsToUint(1e-30));
    UNROLLED(bit, 2) {
        Column mine, theirs;
        UNROLLED(r, ROWS) mine.row[r] = uintBitsToFloat(largest);
        readLaneXor(mine, 1u << bit, theirs);
        largest = max(largest, floatBitsToUint(theirs.row[0]));
    }
    return uintBitsToFloat(largest);
}

// Adding 1.5 * 2^23 rounds a number, and leaves it in the low bits.
int roundToBytes(vec4 x, float factor) { return int(joinBytes(floatBitsToUint(fma(x, vec4(factor), vec4(12582912.0))) & 0xffu)); }

void stageOctet(uint at, bool mine, Octet x) {
    float largest = largestOfPack(x), scale = largest * (1.0 / 127);
    ivec2 bytes = ivec2(roundToBytes(x[0], 127 / largest), roundToBytes(x[1], 127 / largest));
    if (!mine) return;
    stagedBytes[at] = bytes;
    stagedScales[at] = scale;
    octetSums[at] = scale * float(dotPacked4x8EXT(bytes.x, int(EACH_BYTE)) + dotPacked4x8EXT(bytes.y, int(EACH_BYTE)));
}

void multiply() {
    int codes[SPAN][8];
    UNROLLED(r, SPAN) UNROLLED(four, 8) {
        codes[r][four] = int(packCodes(WEIGHT_CODEC, current[r].stored, four) ^ (fillsBytes(WEIGHT_CODEC) ? 0x80 * EACH_BYTE : 0));
    }
    UNROLLED(t, TOKENS) {
        float scale = stagedScales[place(t, rowLane(), 0)];
        int products[SPAN];
        UNROLLED(r, SPAN) products[r] = 0;
        UNROLLED(o, 4) {
            ivec2 x = stagedBytes[place(t, rowLane(), o)];
            UNROLLED(r, SPAN) {
                UNROLLED(h, 2) products[r] += dotPacked4x8EXT(codes[r][2 * o + h], x[h]);
                if (!endsRun(o)) continue;
                addScaled(t, r, sideOf(o), scale * float(products[r]));
                products[r] = 0;
            }
        }
    }
}

#else

shared vec4 stagedInputs[2 * STAGED];

// A byte alone in an f16 is a denormal, which a GPU widens at its full rate, or within the
// multiplication. Integers it converts at a half to an eighth of that.
const float CODE_GAIN = FAST_UNPACK ? 16777216.0 : 1.0;

// codeValues returns four codes, divided by CODE_GAIN.
vec4 codeValues(uint codes) {
    if (!FAST_UNPACK) return widenCodes(codes, vec2(1, 0));
    return vec4(unpackHalf2x16(codes & 0x00ff00ffu), unpackHalf2x16(codes >> 8 & 0x00ff00ffu)).xzyw;
}

void stageOctet(uint at, bool mine, Octet x) {
    if (!mine) return;
    UNROLLED(h, 2) stagedInputs[h * STAGED + at] = x[h] * CODE_GAIN;
    octetSums[at] = dot(x[0] + x[1], vec4(1));
}

void multiply() {
    float products[TOKENS][SPAN];
    UNROLLED(t, TOKENS) UNROLLED(r, SPAN) products[t][r] = 0;
    UNROLLED(o, 4) {
        UNROLLED(h, 2) {
            vec4 x[TOKENS];
            UNROLLED(t, TOKENS) x[t] = stagedInputs[h * STAGED + place(t, rowLane(), o)];
            UNROLLED(r, SPAN) {
                vec4 codes = codeValues(packCodes(WEIGHT_CODEC, current[r].stored, 2 * o + h));
                UNROLLED(t, TOKENS) products[t][r] = addProducts(products[t][r], codes, x[t]);
            }
        }
        if (endsRun(o)) UNROLLED(t, TOKENS) UNROLLED(r, SPAN) {
            addScaled(t, r, sideOf(o), products[t][r]);
            products[t][r] = 0;
        }
    }
}

#endif

// A lane's share of the next step, on its way from memory.
struct Operands {
    StoredPack weights[SPAN];
    Octet inputs[SHARE], gains[SHARE];
} next;

uint stagedToken(uint i) { return (i * WIDTH + laneIndex()) / OCTETS; }
uint stagedOctet(uint i) { return (i * WIDTH + laneIndex()) % OCTETS; }

// Past the end of a row, a lane takes its last pack again, and multiplies that by zeros.
uint lanePack(uint firstPack) { return min(firstPack + rowLane(), octets / 4 - 1); }

void fetch(uint token, uint row, uint firstPack) {
    UNROLLED(i, SHARE) {
        uint octet = min(4 * firstPack + stagedOctet(i), octets - 1);
        next.inputs[i] = loadInputs(token + stagedToken(i), octet);
        next.gains[i] = NORM ? loadGains(octet) : ZERO_OCTET;
    }
    UNROLLED(r, SPAN) next.weights[r] = fetchPack(WEIGHT_CODEC, rowStart(row + r), octets / 4, lanePack(firstPack));
}

// stage also keeps the squares of the inputs that have passed through it.
void stage(uint firstPack, inout float squares[SHARE]) {
    UNROLLED(i, SHARE) {
        uint octet = stagedOctet(i), at = place(stagedToken(i), octet / 4, octet % 4);
        bool mine = STAGED % WIDTH == 0 || stagedToken(i) < TOKENS;
        Octet x = next.inputs[i] * float(4 * firstPack + octet < octets);
        if (NORM) squares[i] = addProducts(squares[i], x, x);
        if (NORM && mine) octetSquares[at] = squares[i];
        stageOctet(at, mine, NORM ? matrixCompMult(x, next.gains[i]) : x);
    }
}

void receive(uint firstPack) {
    UNROLLED(r, SPAN) {
        current[r].stored = next.weights[r];
        UNROLLED(side, 2) current[r].scales[side] = scalesOf(WEIGHT_CODEC, next.weights[r].scales, octets / 4, lanePack(firstPack), side);
    }
}

void main() {
    uint token = teamToken(), row = teamRow(), first = 0;
    float squares[SHARE];
    UNROLLED(i, SHARE) squares[i] = 0;
    clearSums();

    fetch(token, row, 0);
    [[dont_unroll]] do {
        barrier(); // the step before has read its inputs
        stage(first, squares);
        barrier();
        receive(first);
        fetch(token, row, first + ROW_LANES);
        multiply();
    } while ((first += ROW_LANES) < octets / 4);

    if (NORM) UNROLLED(t, TOKENS) UNROLLED(o, 4) sums[t].row[SPAN] += octetSquares[place(t, rowLane(), o)];
    finishSums(token, row);
}
