// softmax.glsl: the online softmax that decode and prefill share.
//
// A team serves ROWS rows, with its lanes spread over the head dimension, and
// takes BURST keys at a time. The lanes' partial dot products are summed so that
// each logit ends in one lane: its hooks and its exponential are computed once.
//
// The kernel supplies the keys and values by defining burstKey and burstValue.
// One that defines OWN_PRODUCTS fills `scores` itself, and uses the weights.
// Reference: Attend in internal/reference.
#ifndef SOFTMAX_GLSL
#define SOFTMAX_GLSL

#include "attention/logits.glsl"
#include "attention/hadamard.glsl"
#define ANGLES_BINDING 12
#include "shared/rope.glsl"

layout(constant_id = 40) const uint BURST = 4;  // a power of two
layout(constant_id = 41) const uint TILES = 1; // workgroups for each item and KV head
layout(constant_id = 42) const uint QUERY_TYPE = F32;
layout(constant_id = 43) const bool QUERY_ALIGNED = true;

const uint GROUP = QUERY_HEADS / KV_HEADS;
const uint LANE_KEYS = CEIL_DIV(KEY_OCTETS, TEAM);
// OWNERS lanes of a team each weigh OWNED of a burst's keys.
const uint OWNERS = TEAM < BURST ? TEAM : BURST, OWNED = BURST / OWNERS, OWNER_BITS = LOG2(OWNERS);
const bool BURST_IN_ONE_BLOCK = BLOCK_SIZE % BURST == 0;

DEFINE_INPUT(13, Query, query, QUERY_TYPE, QUERY_ALIGNED, 1)
DEFINE_ROTATED(query)
layout(binding = 4) restrict writeonly buffer Partials { vec4 partials[]; };
layout(binding = 5) restrict writeonly buffer PartialLse { float partialLse[]; };

bool oneToken, byBlocks = false;
uint atomRows, teamRow;
Viewer viewers[ROWS];
Octet queries[ROWS][LANE_KEYS];
int burstFirst;
Block burstBlock;

// burstScales returns the tokenScales that the kernel's keys and values leave out.
vec4 burstScales(int key);

// What an integer cache leaves out of a dot product or a sum costs one operation for each
// row and key, in the lane that owns the key. A kernel that defines OWN_OFFSETS applies them itself.
#ifdef OWN_OFFSETS
const bool KEY_OFFSETS = false, VALUE_OFFSETS = false;
#else
const bool KEY_OFFSETS = KEY_CODEC == INT4, VALUE_OFFSETS = VALUE_CODEC == INT4;
#endif
Column centreScores;    // each query's dot product with the keys' centre
Column querySums;       // and with an offset of 1
Column weightedOffsets; // of the values of the lane's own keys

int keyAt(uint s) { return burstFirst + int(s); }

Block blockInBurst(int key) {
    if (BURST_IN_ONE_BLOCK) return burstBlock;
    return blockOf(key);
}

// rowAt returns the team's row r. An atom's rows count token by token through
// the KV head's group.
Row rowAt(uint r) {
    uint index = min(teamRow + r, atomRows - 1);
    return Row(oneToken ? 0 : index / GROUP, kvHead * GROUP + index % GROUP, teamRow + r < atomRows);
}

// uniformGroup returns the workgroup's place in the grid. Mesa's NVIDIA compiler
// takes it for a value that differs from lane to lane, unless it comes from a
// shuffle, and then keeps three copies of every sum that leaves the loop over keys.
uvec2 uniformGroup() {
#ifdef SUBGROUP
    if (LANES == 32) return subgroupShuffle(gl_WorkGroupID.xy, 0);
#endif
    return gl_WorkGroupID.xy;
}

// beginTile finds the workgroup's work in a grid of (tile, KV head) by item. A
// tile has tileRows rows, and the team's start at rowInTile. It returns false,
// for the whole workgroup, if the tile is empty.
bool beginTile(uint tileRows, uint rowInTile, bool decoding) {
    uvec2 group = uniformGroup();
    loadItem(firstItem + group.y);
    uint tileRow = group.x % TILES * tileRows;
    kvHead = group.x / TILES, teamRow = tileRow + rowInTile;
    oneToken = decoding, atomRows = oneToken ? GROUP : item.tokens * GROUP;
    if (oneToken ? item.tokens == 0 : tileRow >= atomRows) return false;

    keysBegin = item.begin, keysEnd = item.end;
    if (!oneToken && !inTree()) {
        keysBegin = max(keysBegin, item.position + int(tileRow / GROUP) - behind + 1);
        keysEnd = min(keysEnd, item.position + int((min(tileRow + tileRows, atomRows) - 1) / GROUP) + ahead);
    }
    UNROLLED(r, ROWS) viewers[r] = viewerOf(rowAt(r));
    clearState();
    UNROLLED(r, ROWS) weightedOffsets.row[r] = 0;
    return true;
}

// Where RoPE pairs a lane's octet with another of its own, PARTNER_GAP further on,
// each of the two and their angles are loaded once.
const uint PARTNER_GAP = uint(!ROPE_INTERLEAVED) * uint(!PAIRED) * uint(ROPE_DIM % (16 * TEAM) == 0) * ROPE_DIM / (16 * TEAM);

// loadQuery loads a row's query into queries[r], rotated and multiplied by gain.
void loadQuery(uint r, Row row, float gain) {
    uint token = item.row - firstRow + row.token, vector = querySkip + token * queryStride + row.head * KEY_DIM;
    uint turn = angleSkip + token * 2 * ROPE_QUADS;
    UNROLLED(o, LANE_KEYS) {
        uint octet = laneOctet(o), last = min(octet, KEY_OCTETS - 1), count = KEY_DIM - last * 8;
        Octet q = PARTNER_GAP > 0 ? queryOctet(vector + last * 8, count) : queryRotated(vector, last, count, turn);
        queries[r][o] = q * (octet < KEY_OCTETS ? gain : 0);
    }
    UNROLLED(o, PARTNER_GAP) rotateOctets(queries[r][o], queries[r][o + PARTNER_GAP], turn + 2 * laneOctet(o));
}

DEFINE_HADAMARD(transformQueries, queries, LANE_KEYS, KEY_HADAMARD)
DEFINE_HADAMARD(transformSums, weighted, LANE_VALUES, VALUE_HADAMARD)

// multiplyQueries returns each query's dot product with the keys' centre, or else with ones.
void multiplyQueries(bool byCentre, out Column products) {
    UNROLLED(r, ROWS) products.row[r] = 0;
    UNROLLED(o, LANE_KEYS) {
        Octet x = byCentre ? loadCentre(laneOctet(o)) : Octet(vec4(1), vec4(1));
        UNROLLED(r, ROWS) products.row[r] += dot(queries[r][o][0], x[0]) + dot(queries[r][o][1], x[1]);
    }
    [[dont_unroll]] for (uint mask = 1; mask < TEAM; mask *= 2) addLaneXor(products, mask);
}

// matchQueries brings the loaded queries to the form in which the cache holds its keys.
void matchQueries() {
    if (CENTRED) multiplyQueries(true, centreScores);
    transformQueries();
    if (KEY_OFFSETS) multiplyQueries(false, querySums);
}

// Rows are loaded and stored in rolled loops, which halves the time to compile, and
// keeps their addresses out of the registers in between. Registers cannot be indexed,
// so the rows move along them instead.
void loadQueries(float gain) {
    uint row = 0;
    [[dont_unroll]] do {
        UNROLLED(r, ROWS - 1) UNROLLED(o, LANE_KEYS) queries[r][o] = queries[r + 1][o];
        loadQuery(ROWS - 1, rowAt(row), gain);
    } while (++row < ROWS);
    matchQueries();
}

// FOR_EACH_BURST runs its body for `first` in strides over the keys. If the body
// reads BURST_BLOCKS and pairs of strides fill a block, it looks each block up once;
// else it starts on a multiple of BURST if that keeps each burst in one block. The
// tests come last because Lavapipe would run the body once more with every lane
// off, and would follow the null addresses that it loaded then.
#define FOR_EACH_BURST(STRIDE, BURST_BLOCKS, BODY)                                  \
    if (keysBegin < keysEnd) {                                                    \
        byBlocks = BURST_BLOCKS;                                                   \
        if (BLOCK_SIZE % (2 * (STRIDE)) != 0) byBlocks = false;                   \
        int first = keysBegin & -int(byBlocks ? STRIDE : BURST_IN_ONE_BLOCK ? BURST : 1); \
        [[dont_unroll]] do {                                                      \
            int end = keysEnd;                                                    \
            if (byBlocks) {                                                       \
                burstBlock = blockOf(first);                                       \
                end = min(end, int((first / BLOCK_SIZE + 1) * BLOCK_SIZE));       \
            }                                                                     \
            [[dont_unroll]] do {                                                  \
                BODY;                                                             \
                first += int(STRIDE);                                             \
            } while (first < end);                                                \
        } while (byBlocks && first < keysEnd);                                    \
    }

void beginBurst(int first) {
    burstFirst = first;
    if (BURST_IN_ONE_BLOCK && !byBlocks) burstBlock = blockOf(first);
}

Column scores[BURST];

// ownKey returns which of the burst's keys is this lane's i-th.
#ifdef OWN_PRODUCTS
uint ownKey(uint i);
#else
uint ownKey(uint i) { return i * OWNERS + teamLane() % OWNERS; }
#endif

// scaledProduct completes row r's dot product with a key's codes.
float scaledProduct(uint r, float product, vec4 scales) {
    product *= scales.x;
    if (KEY_OFFSETS) product = fma(querySums.row[r], scales.z, product);
    return CENTRED ? product + centreScores.row[r] : product;
}

vec2 valueScales[OWNED]; // the scale and the offset of the lane's own values

// With LATE_TOTAL, a burst's weights are summed after its values, and by every lane. They
// then stay live, without which a CPU driver's compiler goes key by key, and spills every sum.
#ifdef OWN_PRODUCTS
const bool LATE_TOTAL = false;
#else
const bool LATE_TOTAL = uint(WIDTH < 32) * uint(SCALES != DYNAMIC_SCALES) != 0;
#endif

// weighLogits turns the logits in `scores` into weights, times their values' scales.
// It returns by how much the new peak shrinks the earlier ones.
void weighLogits(out Column shrink) {
    Column next;
    UNROLLED(r, ROWS) next.row[r] = peak.row[r];
    UNROLLED(i, OWNED) UNROLLED(r, ROWS) next.row[r] = max(next.row[r], scores[i].row[r]);
    UNROLLED(bit, OWNER_BITS) maxLaneXor(next, 1u << bit);

    UNROLLED(r, ROWS) {
        shrink.row[r] = exp2(peak.row[r] - next.row[r]);
        peak.row[r] = next.row[r];
        float sum = 0;
        if (VALUE_OFFSETS) weightedOffsets.row[r] *= shrink.row[r];
        UNROLLED(i, OWNED) {
            float weight = exp2(scores[i].row[r] - next.row[r]);
            sum += weight;
            scores[i].row[r] = weight * valueScales[i].x;
            if (VALUE_OFFSETS) weightedOffsets.row[r] = fma(weight, valueScales[i].y, weightedOffsets.row[r]);
        }
        if (!LATE_TOTAL) total.row[r] = fma(total.row[r], shrink.row[r], sum);
    }
}

// weighKeys does the same from the products in `scores`.
void weighKeys(out Column shrink) {
    UNROLLED(i, OWNED) {
        int key = burstFirst + int(ownKey(i));
        vec4 scales = burstScales(key);
        bool here = !PIECEWISE || blockInBurst(key).here;
        valueScales[i] = scales.yw;
        UNROLLED(r, ROWS) scores[i].row[r] = logitOf(viewers[r], key, scaledProduct(r, scores[i].row[r], scales), here);
    }
    weighLogits(shrink);
}

#ifndef OWN_PRODUCTS

// fetchKeys and fetchValues start a burst's loads. burstKey and burstValue then
// return this lane's octet o of the key, or of the value, at burstFirst + s. For
// each s, they are asked for in the order of o.
void fetchKeys();
void fetchValues();
Octet burstKey(uint s, uint o);
Octet burstValue(uint s, uint o);
// Where widensLate is true, heldValue stands in for burstValue. It only widens what is
// at hand, and is asked again for every two elements, so that only those take registers.
bool widensLate();
Octet heldValue(uint s, uint o);

// multiplyKeys leaves in scores[i] the dot products for the lane's i-th own key.
void multiplyKeys() {
    fetchKeys();
    UNROLLED(s, BURST) UNROLLED(o, LANE_KEYS) {
        Octet k = burstKey(s, o);
        UNROLLED(r, ROWS) UNROLLED(i, 8) {
            float a = queries[r][o][i / 4][i % 4], b = k[i / 4][i % 4];
            scores[s].row[r] = o + i == 0 ? a * b : fma(a, b, scores[s].row[r]);
        }
    }
    // Each round halves the keys that a lane holds, and doubles the lanes summed.
    UNROLLED(bit, OWNER_BITS) UNROLLED(i, BURST / 2) if (i < BURST >> bit + 1) {
        bool odd = (teamLane() >> bit & 1) != 0;
        Column given, taken;
        UNROLLED(r, ROWS) given.row[r] = odd ? scores[2 * i].row[r] : scores[2 * i + 1].row[r];
        readLaneXor(given, 1u << bit, taken);
        UNROLLED(r, ROWS) scores[i].row[r] = (odd ? scores[2 * i + 1].row[r] : scores[2 * i].row[r]) + taken.row[r];
    }
    UNROLLED(bit, TEAM_BITS - OWNER_BITS) addLaneXor(scores[0], OWNERS << bit);
}

// addValueOctet sums a burst apart from the running sum, which costs nothing and
// divides the rounding error of a long split by BURST.
void addValueOctet(uint o, Column weights[BURST], Column shrink) {
    Octet v[BURST];
    if (!widensLate()) UNROLLED(s, BURST) v[s] = burstValue(s, o);
    UNROLLED(i, 8) {
        if (widensLate() && i % 2 == 0) UNROLLED(s, BURST) v[s] = heldValue(s, o);
        UNROLLED(r, ROWS) {
            float sum;
            UNROLLED(s, BURST) sum = s == 0 ? weights[s].row[r] * v[s][i / 4][i % 4] : fma(weights[s].row[r], v[s][i / 4][i % 4], sum);
            weighted[r][o][i / 4][i % 4] = fma(weighted[r][o][i / 4][i % 4], shrink.row[r], sum);
        }
    }
}

void addValues(Column shrink) {
    Column weights[BURST];
    uint firstLane = LATE_TOTAL ? laneIndex() / TEAM * TEAM : teamIndex() * TEAM; // a constant would make the weights scalars
    UNROLLED(s, BURST) {
        if (OWNERS > 1) readLane(scores[s / OWNERS], firstLane + s % OWNERS, weights[s]);
        else UNROLLED(r, ROWS) weights[s].row[r] = scores[s].row[r];
    }
    fetchValues();
    UNROLLED(o, LANE_VALUES) addValueOctet(o, weights, shrink);
    if (LATE_TOTAL) UNROLLED(r, ROWS) {
        float sum;
        UNROLLED(s, BURST) sum = s == 0 ? weights[s].row[r] : sum + weights[s].row[r];
        total.row[r] = fma(total.row[r], shrink.row[r], sum);
    }
}

void attendBurst(int first) {
    Column shrink;
    beginBurst(first);
    multiplyKeys();
    weighKeys(shrink);
    addValues(shrink);
}

#endif

// addOwnKeys gives every lane the team's totals; until then it has its own keys'.
void addOwnKeys() {
    if (!LATE_TOTAL) UNROLLED(bit, OWNER_BITS) addLaneXor(total, 1u << bit);
    if (VALUE_OFFSETS) UNROLLED(bit, OWNER_BITS) addLaneXor(weightedOffsets, 1u << bit);
}

// restoreSums then leaves sums of plain values, however the cache holds them.
void restoreSums() {
    if (VALUE_OFFSETS) UNROLLED(r, ROWS) UNROLLED(o, LANE_VALUES) weighted[r][o] += weightedOffsets.row[r];
    transformSums();
}

void endBursts() {
    addOwnKeys();
    restoreSums();
}

// storePartial writes row r's normalised output and natural log-sum-exp.
void storePartial(uint r, Row row, float gain) {
    uint at = partialRow(row);
    bool empty = total.row[r] == 0;
    gain = empty ? 0 : gain / total.row[r];
    UNROLLED(o, LANE_VALUES) UNROLLED(i, 2) {
        uint octet = laneOctet(o);
        if (octet < VALUE_OCTETS) partials[(at * VALUE_OCTETS + octet) * 2 + i] = weighted[r][o][i] * gain;
    }
    if (teamLane() == 0) partialLse[at] = empty ? HIDDEN : (peak.row[r] + log2(total.row[r])) * LN2;
}

// storeRow stores state r, multiplied by gain, as a row's result or as a part of it.
void storeRow(uint r, Row row, float gain) {
    if (row.real && item.partial < 0) storeResult(r, row, gain);
    if (row.real && item.partial >= 0) storePartial(r, row, gain);
}

void storeRows(float gain) {
    uint row = 0;
    [[dont_unroll]] do {
        storeRow(0, rowAt(row), gain);
        UNROLLED(r, ROWS - 1) {
            peak.row[r] = peak.row[r + 1], total.row[r] = total.row[r + 1];
            UNROLLED(o, LANE_VALUES) weighted[r][o] = weighted[r + 1][o];
        }
    } while (++row < ROWS);
}

#endif
