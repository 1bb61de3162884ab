// prefill.comp: tiled attention for many queries; no score leaves the registers.
// A workgroup's teams serve different rows over the same keys, which the
// workgroup loads and widens once and hands to every team.
// Reference: Attend in internal/reference.
// Variants: SUBGROUP ADDRESS|TEXEL
#version 450

#include "shared/lanes.glsl"
#include "attention/softmax.glsl"

// With a tile, keys and values are handed over through shared memory. That suits
// GPUs. On CPU drivers, shared memory is as slow as any other: the lanes each load
// a part and shuffle it (RELAY), or else every team loads for itself.
layout(constant_id = 44) const uint TILE_KEYS = 0; // that fit as f32; a multiple of BURST
layout(constant_id = 45) const bool RELAY = false;

// A PACKED tile holds 16 bits an element, and so twice the keys for half the
// reads: 16-bit codes as they are stored, narrower ones as bf16, which holds
// them exactly. Their scales are kept apart.
const bool TILED = TILE_KEYS != 0, PACKED = TILED && STORE_ALIGNED && KEY_BITS <= 16 && VALUE_BITS <= 16;
const uint OCTET_QUADS = PACKED ? 1 : 2, HELD_KEYS = TILE_KEYS * 2 / OCTET_QUADS;
// An f32 vector's low quads come before its high ones, so that neighbouring lanes
// read neighbouring banks.
const uint VALUES_AT = OCTET_QUADS * KEY_OCTETS, LINE = OCTET_QUADS * (KEY_OCTETS + VALUE_OCTETS);
shared uvec4 tile[TILED ? HELD_KEYS * LINE : 1];
shared uvec2 tileScales[TILED ? 2 * TILE_KEYS : 1];
uint inTile = 0; // keys of the tile that are used up

uvec4 upperHalves(Octet x) {
    uvec4 low = floatBitsToUint(x[0]) >> 16, high = floatBitsToUint(x[1]) >> 16;
    return uvec4(joinHalves(low), joinHalves(high));
}

void stageOctet(uint at, uint octets, Octet x) {
    if (PACKED) tile[at] = upperHalves(x);
    else tile[at] = floatBitsToUint(x[0]), tile[at + octets] = floatBitsToUint(x[1]);
}

void stageTile(int first) {
    barrier();
    for (uint i = laneIndex(); i < HELD_KEYS * KEY_OCTETS; i += WIDTH) {
        uint octet = i % KEY_OCTETS, at = i / KEY_OCTETS * LINE + octet;
        int key = first + int(i / KEY_OCTETS);
        if (PACKED && KEY_BITS == 16) tile[at] = keyCodes(blockOf(key), key, octet, 1);
        else stageOctet(at, KEY_OCTETS, loadKey(blockOf(key), key, octet));
    }
    for (uint i = laneIndex(); i < HELD_KEYS * VALUE_OCTETS; i += WIDTH) {
        uint octet = i % VALUE_OCTETS, at = i / VALUE_OCTETS * LINE + VALUES_AT + octet;
        int key = first + int(i / VALUE_OCTETS);
        if (PACKED && VALUE_BITS == 16) tile[at] = valueCodes(blockOf(key), key, octet, 1);
        else stageOctet(at, VALUE_OCTETS, loadValue(blockOf(key), key, octet));
    }
    if (SCALES == DYNAMIC_SCALES && laneIndex() < HELD_KEYS) {
        int key = first + int(laneIndex());
        tileScales[laneIndex()] = storedScales(blockOf(key), key);
    }
    barrier();
}

// tileOctet returns an octet of the burst's key s, from a vector of `octets` at `start` in its line.
Octet tileOctet(uint codec, uint s, uint start, uint octets, uint o) {
    uint at = (inTile + s) * LINE + start + min(laneOctet(o), octets - 1);
    if (PACKED) return cacheWiden(codeBits(codec) == 16 ? codec : BF16, tile[at]);
    return Octet(uintBitsToFloat(tile[at]), uintBitsToFloat(tile[at + octets]));
}

#ifdef SUBGROUP
Octet relayed[BURST]; // this lane's share of the WIDTH octets being handed round
#endif

// burstKey and burstValue each load in one place, since drivers compile every copy of a load.
bool loadsFor(uint o) { return !RELAY || o % TEAMS == 0; }
uint octetToLoad(uint o) { return RELAY ? o * TEAM + laneIndex() : laneOctet(o); }

// passOn returns the lane's octet o, given what it has just loaded if loadsFor(o).
Octet passOn(uint s, uint o, Octet loaded) {
#ifdef SUBGROUP
    if (RELAY) {
        if (loadsFor(o)) relayed[s] = loaded;
        return readLaneOctet(relayed[s], o % TEAMS * TEAM + teamLane());
    }
#endif
    return loaded;
}

Octet burstKey(uint s, uint o) {
    if (TILED) return tileOctet(KEY_CODEC, s, 0, KEY_OCTETS, o);
    return passOn(s, o, loadsFor(o) ? loadKey(blockInBurst(keyAt(s)), keyAt(s), octetToLoad(o)) : ZERO_OCTET);
}

Octet burstValue(uint s, uint o) {
    return passOn(s, o, loadsFor(o) ? loadValue(blockInBurst(keyAt(s)), keyAt(s), octetToLoad(o)) : ZERO_OCTET);
}

vec4 burstScales(int key) {
    if (TILED && SCALES == DYNAMIC_SCALES) return scalesOf(tileScales[inTile + key - burstFirst]);
    return tokenScales(blockInBurst(key), key);
}

void fetchKeys() {}
void fetchValues() {}
Octet heldValue(uint s, uint o) { return tileOctet(VALUE_CODEC, s, VALUES_AT, VALUE_OCTETS, o); }
bool widensLate() { return TILED; }

void prefillBurst(int first) {
    if (TILED && inTile == 0) stageTile(first);
    attendBurst(first);
    if (TILED) inTile = inTile + BURST == HELD_KEYS ? 0 : inTile + BURST;
}

void main() {
    if (!beginTile(TEAMS * ROWS, teamIndex() * ROWS, false)) return;
    vec2 gains = headScales();
    loadQueries(queryGain() * gains.x);
    FOR_EACH_BURST(BURST, !TILED, prefillBurst(first))
    endBursts();
    storeRows(gains.y);
}
