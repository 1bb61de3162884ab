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

// For the types that look their levels up. Every entry has a bank of its own.
shared int levelBytes[16];
shared float levelValues[16];

void fillLevels() {
    int level = int(lookUpLevels(WEIGHT_CODEC, laneIndex() % 16) & 0xffu) - 128;
    if (laneIndex() < 16) levelBytes[laneIndex()] = level & 0xff, levelValues[laneIndex()] = float(level);
}

// nibblesOf returns the codes of half an octet, for a type of 4 bits.
uvec4 nibblesOf(StoredPack p, uint octet, uint h) { return uvec4(p.low[octet]) >> uvec4(0, 8, 16, 24) + 4 * h & 15u; }
#define LOOK_UP(TABLE, AT) TABLE[AT.x], TABLE[AT.y], TABLE[AT.z], TABLE[AT.w]

// addScaled adds the products of a pack's codes with some inputs, given the sum of those. If the
// pack's halves differ, it takes one side. Codes that were given their signs need no offset.
void addScaled(uint t, uint r, uint side, float products, float inputs, bool isSigned) {
    vec2 scales = current[r].scales[side];
    if (!isSigned) sums[t].row[r] = fma(scales.y, inputs, sums[t].row[r]);
    sums[t].row[r] = fma(scales.x, products, sums[t].row[r]);
}

// endsScale reports whether a scale ends with that octet of a pack.
bool endsScale(uint octet) { return octet == 3 || octet == 1 && halvesDiffer(WEIGHT_CODEC); }
uint sideOf(uint octet) { return halvesDiffer(WEIGHT_CODEC) ? octet / 2 : 0; }

#ifdef DOTS

shared ivec2 stagedBytes[STAGED];
shared float stagedScales[STAGED];

uint readNeighbour(uint value, uint mask) {
    Column mine, theirs;
    UNROLLED(r, ROWS) mine.row[r] = uintBitsToFloat(value);
    readLaneXor(mine, mask, theirs);
    return floatBitsToUint(theirs.row[0]);
}

// largestOfPack compares bits, so that an input that is not finite spoils the scale.
float largestOfPack(Octet x) {
    uvec4 magnitudes = max(floatBitsToUint(x[0]) & MAGNITUDE_BITS, floatBitsToUint(x[1]) & MAGNITUDE_BITS);
    uint largest = max(max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w)), floatBitsToUint(1e-30));
    UNROLLED(bit, 2) largest = max(largest, readNeighbour(largest, 1u << bit));
    return uintBitsToFloat(largest);
}

// Adding 1.5 * 2^23 rounds a number, and leaves it in the low bits.
int roundToBytes(vec4 x, float factor) { return int(joinBytes(floatBitsToUint(fma(x, vec4(factor), vec4(12582912.0))) & 0xffu)); }

// stageOctet gives each octet the sum of all the inputs that share its weights' scale.
void stageOctet(uint at, bool mine, Octet x) {
    float largest = largestOfPack(x), scale = largest * (1.0 / 127);
    ivec2 bytes = ivec2(roundToBytes(x[0], 127 / largest), roundToBytes(x[1], 127 / largest));
    float sum = scale * float(dotPacked4x8EXT(bytes.x, int(EACH_BYTE)) + dotPacked4x8EXT(bytes.y, int(EACH_BYTE)));
    UNROLLED(bit, 2) if (bit == 0 || !halvesDiffer(WEIGHT_CODEC)) sum += uintBitsToFloat(readNeighbour(floatBitsToUint(sum), 1u << bit));
    if (!mine) return;
    stagedBytes[at] = bytes;
    stagedScales[at] = scale;
    octetSums[at] = sum;
}

// codeBytes returns half of an octet's codes, each of which fits a signed byte.
int codeBytes(StoredPack p, uint octet, uint h) {
    uvec4 nibbles = nibblesOf(p, octet, h);
    if (hasLevels(WEIGHT_CODEC)) return int(joinBytes(uvec4(LOOK_UP(levelBytes, nibbles))));
    return int(packCodes(WEIGHT_CODEC, p, 2 * octet + h) ^ (WEIGHT_CODEC == Q8_0 ? 0x80 * EACH_BYTE : 0));
}

void multiply() {
    int codes[SPAN][8];
    UNROLLED(r, SPAN) UNROLLED(four, 8) codes[r][four] = codeBytes(current[r].stored, four / 2, four % 2);
    UNROLLED(t, TOKENS) {
        float scale = stagedScales[place(t, rowLane(), 0)];
        int products[SPAN];
        UNROLLED(r, SPAN) products[r] = 0;
        UNROLLED(o, 4) {
            ivec2 x = stagedBytes[place(t, rowLane(), o)];
            UNROLLED(r, SPAN) {
                UNROLLED(h, 2) products[r] += dotPacked4x8EXT(codes[r][2 * o + h], x[h]);
                if (!endsScale(o)) continue;
                addScaled(t, r, sideOf(o), scale * float(products[r]), octetSums[place(t, rowLane(), o)], fillsBytes(WEIGHT_CODEC));
                products[r] = 0;
            }
        }
    }
}

#else

shared vec4 stagedInputs[2 * STAGED];

// A byte alone in an f16 is a denormal, which a GPU widens faster than it converts an integer,
// or within the multiplication. Plain nibbles are read where they lie, with no shift for the
// high ones. The inputs make up for both: codeGain is what a half of an octet is multiplied by.
bool plainNibbles() { return lowWords(WEIGHT_CODEC) == 4 && highWords(WEIGHT_CODEC) == 0; }
float codeGain(uint h) { return !FAST_UNPACK || hasLevels(WEIGHT_CODEC) ? 1 : powerOfTwo(plainNibbles() && h == 1 ? 20 : 24); }

// codeValues returns half of an octet's codes, divided by codeGain.
vec4 codeValues(StoredPack p, uint octet, uint h) {
    uvec4 nibbles = nibblesOf(p, octet, h);
    if (hasLevels(WEIGHT_CODEC)) return vec4(LOOK_UP(levelValues, nibbles));
    uint codes = packCodes(WEIGHT_CODEC, p, 2 * octet + h), mask = 0x00ff00ffu;
    if (!FAST_UNPACK) return widenCodes(codes, vec2(1, 0));
    if (plainNibbles()) codes = p.low[octet], mask = 0x000f000fu << 4 * h;
    return vec4(unpackHalf2x16(codes & mask), unpackHalf2x16(codes >> 8 & mask)).xzyw;
}

void stageOctet(uint at, bool mine, Octet x) {
    if (!mine) return;
    UNROLLED(h, 2) stagedInputs[h * STAGED + at] = x[h] * codeGain(h);
    octetSums[at] = dot(x[0] + x[1], vec4(1));
}

void multiply() {
    float products[TOKENS][SPAN], inputs[TOKENS];
    UNROLLED(t, TOKENS) inputs[t] = 0;
    UNROLLED(t, TOKENS) UNROLLED(r, SPAN) products[t][r] = 0;
    UNROLLED(o, 4) {
        UNROLLED(h, 2) {
            vec4 x[TOKENS];
            UNROLLED(t, TOKENS) x[t] = stagedInputs[h * STAGED + place(t, rowLane(), o)];
            UNROLLED(r, SPAN) {
                vec4 codes = codeValues(current[r].stored, o, h);
                UNROLLED(t, TOKENS) products[t][r] = addProducts(products[t][r], codes, x[t]);
            }
        }
        UNROLLED(t, TOKENS) inputs[t] += octetSums[place(t, rowLane(), o)];
        if (endsScale(o)) UNROLLED(t, TOKENS) {
            UNROLLED(r, SPAN) addScaled(t, r, sideOf(o), products[t][r], inputs[t], hasLevels(WEIGHT_CODEC));
            UNROLLED(r, SPAN) products[t][r] = 0;
            inputs[t] = 0;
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

void computeTile() {
    uint token = teamToken(), row = teamRow(), first = 0;
    float squares[SHARE];
    UNROLLED(i, SHARE) squares[i] = 0;
    clearSums();

    fetch(token, row, 0);
    if (hasLevels(WEIGHT_CODEC)) fillLevels();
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
