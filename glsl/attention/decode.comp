// decode.comp: flash decoding. A workgroup serves one token's query heads that
// share a KV head, over one split of the keys, so each stored word is read once.
//
//  1. Each team loads its rows' queries, an octet or two to a lane.
//  2. The teams take turns at the keys, a burst each. A team loads the burst in
//     128-bit words side by side, sums the dot products over its lanes, updates
//     the running softmax, and adds the weighted values (softmax.glsl).
//  3. The teams of a crew merge their states by exchanges, and the crews theirs
//     through shared memory. That is the kernel's only barrier.
//  4. The first teams store the result, or a partial one for reduce.comp.
//
// Reference: Attend in internal/reference.
// Variants: SUBGROUP ADDRESS|TEXEL CREWED
#version 450

#include "shared/lanes.glsl"
#include "attention/softmax.glsl"

// Where the rows would not fit one team's registers, this many neighbouring
// teams share them out, and load the same keys at the same time.
layout(constant_id = 44) const uint ROW_TEAMS = 1;
// A crew is a subgroup, or as many as hold ROW_TEAMS teams.
layout(constant_id = 45) const uint CREWS = 1;
const uint CREW = WIDTH / CREWS, ROW_LANES = ROW_TEAMS * TEAM;

// Where codes can be loaded as they are stored, all of a burst's keys, and later
// its values, are fetched before any is widened. A load is an octet, or if PAIRED
// two octets of codes of up to 8 bits.
const bool FETCHES = STORE_ALIGNED && KEY_BITS <= 16 && VALUE_BITS <= 16;
const uint LOAD_OCTETS = PAIRED ? 2 : 1;
uvec4 fetched[BURST][LANE_KEYS > LANE_VALUES ? LANE_KEYS : LANE_VALUES];

void fetchKeys() {
    if (FETCHES) UNROLLED(s, BURST) UNROLLED(q, LANE_KEYS / LOAD_OCTETS)
        fetched[s][q] = keyCodes(blockInBurst(keyAt(s)), keyAt(s), q * TEAM + teamLane(), LOAD_OCTETS);
}

void fetchValues() {
    if (FETCHES) UNROLLED(s, BURST) UNROLLED(q, LANE_VALUES / LOAD_OCTETS)
        fetched[s][q] = valueCodes(blockInBurst(keyAt(s)), keyAt(s), q * TEAM + teamLane(), LOAD_OCTETS);
}

Octet widenFetched(uint codec, uint s, uint o) {
    uvec4 words = fetched[s][o / LOAD_OCTETS];
    if (PAIRED) words.xy = codeBits(codec) == 4 ? uvec2(words[o % 2]) : uvec2(words[o % 2 * 2], words[o % 2 * 2 + 1]);
    return cacheWiden(codec, words);
}

Octet burstKey(uint s, uint o) { return FETCHES ? widenFetched(KEY_CODEC, s, o) : loadKey(blockInBurst(keyAt(s)), keyAt(s), laneOctet(o)); }
Octet burstValue(uint s, uint o) { return FETCHES ? widenFetched(VALUE_CODEC, s, o) : loadValue(blockInBurst(keyAt(s)), keyAt(s), laneOctet(o)); }
vec4 burstScales(int key) { return tokenScales(blockInBurst(key), key); }
Octet heldValue(uint s, uint o) { return widenFetched(VALUE_CODEC, s, o); }
bool widensLate() { return FETCHES && WIDTH >= 32; } // a CPU driver has no registers to save

// This is a variant, and not a constant, because Lavapipe makes a coroutine of any
// kernel that has a barrier, even in a branch that is turned off.
#ifdef CREWED

// A later crew hands over, for each row, its peak and total and then its sums.
const uint ROW_QUADS = 1 + 2 * LANE_VALUES;
shared vec4 handed[CREWS == 1 ? 1 : (CREWS - 1) * ROWS * ROW_QUADS * ROW_LANES];

uint handedAt(uint crew, uint r, uint quad) { return (((crew - 1) * ROWS + r) * ROW_QUADS + quad) * ROW_LANES + laneIndex() % CREW; }

// mergeCrews leaves the whole workgroup's state in its first ROW_LANES lanes.
void mergeCrews() {
    uint own = laneIndex() / CREW;
    if (own > 0 && laneIndex() % CREW < ROW_LANES) UNROLLED(r, ROWS) {
        handed[handedAt(own, r, 0)] = vec4(peak.row[r], total.row[r], 0, 0);
        UNROLLED(q, 2 * LANE_VALUES) handed[handedAt(own, r, 1 + q)] = weighted[r][q / 2][q % 2];
    }
    barrier();
    if (laneIndex() < ROW_LANES) [[dont_unroll]] for (uint crew = 1; crew < CREWS; crew++) UNROLLED(r, ROWS) {
        vec2 other = handed[handedAt(crew, r, 0)].xy;
        float top = max(peak.row[r], other.x), shrink = exp2(peak.row[r] - top), weight = exp2(other.x - top);
        peak.row[r] = top, total.row[r] = total.row[r] * shrink + other.y * weight;
        UNROLLED(q, 2 * LANE_VALUES)
            weighted[r][q / 2][q % 2] = weighted[r][q / 2][q % 2] * shrink + handed[handedAt(crew, r, 1 + q)] * weight;
    }
}

#else
void mergeCrews() {}
#endif

void main() {
    uint keyTeam = teamIndex() / ROW_TEAMS;
    if (!beginTile(ROW_TEAMS * ROWS, teamIndex() % ROW_TEAMS * ROWS, true)) return;
    vec2 gains = headScales();
    loadQueries(queryGain() * gains.x);
    FOR_EACH_BURST(TEAMS / ROW_TEAMS * BURST, true, attendBurst(first + int(keyTeam * BURST)))
    endBursts();
    mergeTeams(ROW_TEAMS, CREW);
    mergeCrews();
    if (keyTeam == 0) storeRows(gains.y);
}
