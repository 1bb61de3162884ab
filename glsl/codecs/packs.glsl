// packs.glsl: the quantized weights of GGUF files, in the planes that a row has on a device.
//
// A weight is scale * code + offset. A pack is 32 weights, whose codes a lane takes in one
// load, or in two if they have 3, 5, 6 or 8 bits. Each half of a pack has one scale and
// one offset. The types differ only in how these are stored, which `codec`, a
// specialization constant, settles. Fetching only loads, so a kernel can put other work
// between it and the first use. A row starts at quad `row`, and has `packs` packs.
// Reference: quantization in internal/codec/packs.go, which has the layout.

#include "codecs/halves.glsl"

const uint EACH_BYTE = 0x01010101u;

// A pack has this many words in the first plane of codes, and in the second. Below 8 bits
// a code, they hold that many low and high bits of each.
uint lowWords(uint codec) { return codec == Q2_K || codec == Q3_K ? 2 : 4; }
uint highWords(uint codec) {
    return codec == Q8_0 ? 4 : codec == Q6_K ? 2 : codec == Q3_K || codec == Q5_0 || codec == Q5_1 || codec == Q5_K ? 1 : 0;
}

// The bytes of scales that a block of eight packs has, and that each pack has.
uint blockScaleBytes(uint codec) {
    return codec == Q4_K || codec == Q5_K ? 16 : codec == Q2_K ? 4 : codec == Q3_K || codec == Q6_K || codec == IQ4_XS ? 2 : 0;
}
uint packScaleBytes(uint codec) {
    return codec == Q4_K || codec == Q5_K ? 0 : codec == Q4_1 || codec == Q5_1 ? 4 : codec == MXFP4 || codec == IQ4_XS ? 1 : 2;
}

// halvesDiffer reports whether the halves of a pack have scales of their own.
bool halvesDiffer(uint codec) { return codec == Q2_K || codec == Q3_K || codec == Q6_K; }

// These types' codes are looked up. That gives a whole byte, whose zero is 128.
bool hasLevels(uint codec) { return codec == IQ4_NL || codec == IQ4_XS || codec == MXFP4; }
bool fillsBytes(uint codec) { return codec == Q8_0 || hasLevels(codec); }

// zeroCode is the code of a zero weight, for the types that store no offset.
float zeroCode(uint codec) { return fillsBytes(codec) ? 128 : codec == Q6_K ? 32 : codec == Q5_0 ? 16 : codec == Q4_0 ? 8 : 4; }
bool storesOffsets(uint codec) { return codec == Q4_1 || codec == Q5_1 || codec == Q2_K || codec == Q4_K || codec == Q5_K; }

// A pack's four fields are its part of each plane: low codes, high codes, the block's scales and its own.
// fieldWords returns how many words hold each, and fieldPlaces the first of them, from the row's start.
uvec4 fieldWords(uint codec) { return uvec4(lowWords(codec), highWords(codec), CEIL_DIV(uvec2(blockScaleBytes(codec), packScaleBytes(codec)), 4)); }
uvec4 fieldPlaces(uint codec, uint packs, uint pack) {
    uint low = lowWords(codec), high = highWords(codec), scales = (low + high) * packs, ofBlock = blockScaleBytes(codec);
    return uvec4(low * pack, low * packs + high * pack, scales + pack / 8 * ofBlock / 4, scales + (packs / 8 * ofBlock + pack * packScaleBytes(codec)) / 4);
}

uvec4 fetchWords(uint row, uint place, uint count) {
    if (count == 4) return weightQuad(row + place / 4);
    if (count == 2) return uvec4(weightPair(2 * row + place / 2), 0, 0);
    return uvec4(count == 1 ? weightWord(4 * row + place) : 0, 0, 0, 0);
}

// joinScales keeps a block's quad, or else a word of each field.
uvec4 joinScales(uint codec, uvec4 ofBlock, uvec4 ofPack) { return blockScaleBytes(codec) == 16 ? ofBlock : uvec4(ofBlock.x, ofPack.x, 0, 0); }

float halfOfE8M0(uint code) { return uintBitsToFloat(code < 2 ? 0x200000u << code : code - 1 << 23); }

// scalesOf returns the scale and the offset of one half of a pack. Both are exact.
vec2 scalesOf(uint codec, uvec4 words, uint packs, uint pack, uint side) {
    uint ofBlock = blockScaleBytes(codec);
    vec2 outer = widenF16(uvec2(ofBlock == 2 ? words.x >> (pack / 8 % 2 * 16) : words.x, 0)).xy;
    if (ofBlock == 16) {
        uvec3 nibbles = words.yzw >> (pack % 8 * 4);
        ivec2 factors = ivec2(nibbles.xy & 15u | uvec2(nibbles.z << 4, nibbles.z << 2) & 0x30u);
        return vec2(outer.x, -outer.y) * vec2(factors);
    }
    uint own = words.y >> ((packs / 8 * ofBlock + pack * packScaleBytes(codec)) % 4 * 8);
    if (halvesDiffer(codec)) own >>= 8 * side;
    if (codec == Q2_K) return vec2(outer.x, -outer.y) * vec2(ivec2(own, own >> 4) & 15);
    vec2 inner = widenF16(uvec2(own, 0)).xy;
    if (storesOffsets(codec)) return inner;

    float scale = inner.x;
    if (ofBlock > 0) scale = outer.x * float(bitfieldExtract(int(own), 0, 8));
    if (codec == MXFP4) scale = halfOfE8M0(own & 0xffu); // its levels are doubled
    return vec2(scale, -zeroCode(codec) * scale);
}

uint chooseBits(uint mask, uint clear, uint set) { return clear ^ (clear ^ set) & mask; }

// lookUpLevels replaces four codes by their levels plus 128. GLSL cannot permute bytes,
// so each bit of the codes chooses between halves of the table, in all four bytes at once.
uint lookUpLevels(uint codec, uint codes) {
    uvec4 table = codec == MXFP4 ? uvec4(0x83828180u, 0x8c888684u, 0x7d7e7f80u, 0x74787a7cu)
                                 : uvec4(0x3f2d1801u, 0x766a5d4fu, 0xa6998d81u, 0xf1d9c5b5u);
    uvec4 bits = uvec4(codes) >> uvec4(0, 1, 2, 3) & EACH_BYTE, masks = (bits << 8) - bits, found;
    UNROLLED(i, 4) {
        uvec4 levels = (splitBytes(table[i]) & 0xffu) * EACH_BYTE;
        found[i] = chooseBits(masks.y, chooseBits(masks.x, levels.x, levels.y), chooseBits(masks.x, levels.z, levels.w));
    }
    return chooseBits(masks.w, chooseBits(masks.z, found.x, found.y), chooseBits(masks.z, found.z, found.w));
}

// codesOf returns the codes of a pack's weights 4 * four and on, a byte each, from the
// word of each plane that holds them.
uint codesOf(uint codec, uint low, uint high, uint four) {
    uint lowBits = lowWords(codec), highBits = highWords(codec);
    uint codes = low >> (four * lowBits % 8) & ((1u << lowBits) - 1) * EACH_BYTE;
    if (hasLevels(codec)) return lookUpLevels(codec, codes);
    uint from = four * highBits % 8;
    high = from < lowBits ? high << (lowBits - from) : high >> (from - lowBits);
    return codes | high & ((1u << highBits) - 1 << lowBits) * EACH_BYTE;
}

// widenCodes gives four weights. The products are exact, so they round once, as the reference's do.
vec4 widenCodes(uint codes, vec2 scales) { return fma(vec4(ivec4(splitBytes(codes) & 0xffu)), scales.xxxx, scales.yyyy); }

// A StoredPack is on its way from memory.
struct StoredPack {
    uvec4 low, high, scales;
};

StoredPack packOf(uint codec, uvec4 fields[4]) { return StoredPack(fields[0], fields[1], joinScales(codec, fields[2], fields[3])); }

StoredPack fetchPack(uint codec, uint row, uint packs, uint pack) {
    uvec4 places = fieldPlaces(codec, packs, pack), words = fieldWords(codec), fields[4];
    UNROLLED(f, 4) fields[f] = fetchWords(row, places[f], words[f]);
    return packOf(codec, fields);
}

// packCodes is codesOf for a whole pack. `four` must be known once loops are unrolled.
uint packCodes(uint codec, StoredPack p, uint four) {
    if (codec == Q8_0) return four < 4 ? p.low[four % 4] : p.high[four % 4];
    return codesOf(codec, p.low[four * lowWords(codec) / 8], p.high[four * highWords(codec) / 8], four);
}

// widenPack returns one of a pack's four octets.
Octet widenPack(uint codec, StoredPack p, uint packs, uint pack, uint octet) {
    vec2 scales = scalesOf(codec, p.scales, packs, pack, octet / 2);
    return Octet(widenCodes(packCodes(codec, p, 2 * octet), scales), widenCodes(packCodes(codec, p, 2 * octet + 1), scales));
}

// A StoredOctet is on its way to a lane that wants no more of its pack.
struct StoredOctet {
    uvec2 codes;
    uvec4 scales;
    uvec2 place; // the packs of its row, and its own index there
};

StoredOctet fetchOctet(uint codec, uint row, uint packs, uint octet) {
    uvec4 places = fieldPlaces(codec, packs, octet / 4), words = fieldWords(codec);
    uvec4 scales = joinScales(codec, fetchWords(row, places.z, words.z), fetchWords(row, places.w, words.w));
    uvec2 codes, at = places.xy + octet % 4 * words.xy / 4;
    if (codec == Q8_0) codes = fetchWords(row, (octet % 4 < 2 ? places.x : places.y) + octet % 2 * 2, 2).xy;
    else codes = uvec2(fetchWords(row, at.x, 1).x, fetchWords(row, at.y, min(words.y, 1)).x);
    return StoredOctet(codes, scales, uvec2(packs, octet));
}

Octet widenOctet(uint codec, StoredOctet o) {
    uint four = o.place.y % 4 * 2;
    vec2 scales = scalesOf(codec, o.scales, o.place.x, o.place.y / 4, four / 4);
    uvec2 codes = o.codes;
    if (codec != Q8_0) { // the octet's bits go to where those of the pack's first octet are
        uvec2 words = codes >> (four * uvec2(lowWords(codec), highWords(codec)) % 8);
        UNROLLED(i, 2) codes[i] = codesOf(codec, words.x, words.y, i);
    }
    return Octet(widenCodes(codes.x, scales), widenCodes(codes.y, scales));
}

Octet packsWeights(uint codec, uint row, uint octets, uint octet) { return widenOctet(codec, fetchOctet(codec, row, octets / 4, octet)); }
