// decode_fragments.comp: flash decoding on cooperative matrices whose fragments are known.
// A workgroup serves one token's query heads that share a KV head, over one split of the
// keys. Its subgroups are crews that take turns at the keys, and merge at the end.
//
// Stored words go from memory straight into right operands. A dot product does not care
// in which order its terms come, so a lane loads whole quads, and the queries and the
// outputs follow that order. All of a burst's loads are in flight together.
// Reference: Attend in internal/reference.
// Variants: ADDRESS
#version 450

#include "attention/fragment_softmax.glsl"

const uint CREWS = WIDTH / LANES, TILE_ROWS = SUBGROUP_TEAMS * ROWS;
// A team loads a key side by side, and the teams a value. A load has 8 elements, or 16.
const uint KEY_LOAD = PAIRED ? 16 : 8, VALUE_LOAD = 8 << uint(PAIRED) * uint(VALUE_OCTETS % (2 * SUBGROUP_TEAMS) == 0);
const uint KEY_PARTS = LANE_KEYS * 8 / DEPTH, VALUE_PARTS = CEIL_DIV(VALUE_OCTETS, SUBGROUP_TEAMS) * 8 / HELD_COLUMNS;
const uint KEY_LOADS = LANE_KEYS * 8 / KEY_LOAD, VALUE_LOADS = VALUE_PARTS * HELD_COLUMNS / VALUE_LOAD;
const uint TEAM_KEYS = BURST / SUBGROUP_TEAMS;

uvec4 fetchedKeys[TEAM_KEYS][KEY_LOADS], fetchedValues[OWNED][VALUE_LOADS];
float outputs[ROWS][VALUE_PARTS * DEPTH];

// The queries wait in shared memory, which leaves the registers to loads in flight.
const uint QUERY_LINE = KEY_PARTS * K / 8 + 1;
shared uvec4 queryTile[M * QUERY_LINE];

// Each crew hands over, for each row, its sums and then its peak, total and weighted offsets.
const uint STATE_AT = VALUE_PARTS * N / 4, HANDED_LINE = STATE_AT + 1;
shared vec4 handed[CREWS * TILE_ROWS * HANDED_LINE];

uint handedLine(uint crew, uint r) { return (crew * TILE_ROWS + across(r)) * HANDED_LINE; }

void stageQueries() {
    if (gl_SubgroupID == 0) UNROLLED(k, KEY_PARTS) {
        Left part;
        UNROLLED(r, ROWS) UNROLLED(d, DEPTH) {
            uint x = pairedElement(KEY_CODEC, k * DEPTH + d);
            setHalves(part, r, d, queries[r][x / 8][x / 4 % 2][x % 4]);
        }
        coopMatStore(part, queryTile, k * K / 8, QUERY_LINE, ROW_MAJOR);
    }
    barrier();
}

void fetchBurst() {
    UNROLLED(s, TEAM_KEYS) UNROLLED(q, KEY_LOADS) {
        int key = keyAt(across(s));
        fetchedKeys[s][q] = keyCodes(blockInBurst(key), key, q * TEAM + teamLane(), KEY_LOAD / 8);
    }
    UNROLLED(i, OWNED) {
        int key = keyAt(ownKey(i));
        if (SCALES == DYNAMIC_SCALES) ownScales[i] = storedScales(blockInBurst(key), key);
        UNROLLED(q, VALUE_LOADS) fetchedValues[i][q] = valueCodes(blockInBurst(key), key, across(q), VALUE_LOAD / 8);
    }
}

void multiplyKeyBurst() {
    UNROLLED(n, BURST / N) {
        Sums products = Sums(0);
        UNROLLED(k, KEY_PARTS) {
            Right keys;
            UNROLLED(c, HELD_COLUMNS) UNROLLED(d, DEPTH) {
                uint x = k * DEPTH + d;
                keys[inColumn(c, d)] = unpackFloat2x16(pairAt(KEY_CODEC, fetchedKeys[n * HELD_COLUMNS + c][x / KEY_LOAD], x % KEY_LOAD / 2))[x % 2];
            }
            Left part;
            coopMatLoad(part, queryTile, k * K / 8, QUERY_LINE, ROW_MAJOR);
            products = coopMatMulAdd(part, keys, products);
        }
        takeScores(n, products);
    }
}

// valueAt returns element x of what the lane holds of its own value i. An operand wants
// the same element of two values side by side, so their words swap halves first.
float16_t valueAt(uint i, uint x) {
    uint pairs = wordPairs(VALUE_CODEC), q = x / VALUE_LOAD, word = x % VALUE_LOAD / (2 * pairs);
    uint a = fetchedValues[i & ~1u][q][word], b = fetchedValues[i | 1][q][word];
    uint mixed = x / pairs % 2 == 0 ? bitfieldInsert(a, b, 16, 16) : bitfieldInsert(b, a >> 16, 0, 16);
    return unpackFloat2x16(codePair(VALUE_CODEC, mixed, x % pairs))[i % 2];
}

// addValueBurst sums a burst apart from the running sums, since matrix hardware may round toward zero.
void addValueBurst(Column shrink) {
    Left weights[BURST / K];
    UNROLLED(k, BURST / K) weights[k] = weightPart(k);
    UNROLLED(n, VALUE_PARTS) {
        Sums sums = Sums(0);
        UNROLLED(k, BURST / K) {
            Right values;
            UNROLLED(c, HELD_COLUMNS) UNROLLED(d, DEPTH) values[inColumn(c, d)] = valueAt(k * DEPTH + d, n * HELD_COLUMNS + c);
            sums = coopMatMulAdd(weights[k], values, sums);
        }
        UNROLLED(r, ROWS) UNROLLED(d, DEPTH) outputs[r][n * DEPTH + d] = fma(outputs[r][n * DEPTH + d], shrink.row[r], sumAt(sums, r, d));
    }
}

// attendBursts needs keys. It tests last, as FOR_EACH_BURST does.
void attendBursts(int first) {
    Block next = blockOf(first);
    [[dont_unroll]] do {
        burstFirst = first, burstBlock = next;
        first += int(CREWS * BURST);
        fetchBurst();
        next = blockOf(first);
        multiplyKeyBurst();
        Column shrink;
        weighBurst(shrink);
        addValueBurst(shrink);
    } while (first < keysEnd);
}

void handOver() {
    UNROLLED(r, ROWS) {
        uint line = handedLine(gl_SubgroupID, r);
        UNROLLED(n, VALUE_PARTS) UNROLLED(d, DEPTH) {
            // The column came from that team's element x.
            uint column = along(n * DEPTH + d), team = column % SUBGROUP_TEAMS, x = column / SUBGROUP_TEAMS;
            uint element = (x / VALUE_LOAD * SUBGROUP_TEAMS + team) * VALUE_LOAD + x % VALUE_LOAD;
            handed[line + element / 4][element % 4] = outputs[r][n * DEPTH + d] * outputFactor(r);
        }
        if (teamLane() == 0) handed[line + STATE_AT] = vec4(peak.row[r], total.row[r], weightedOffsets.row[r], 0);
    }
}

void mergeCrews() {
    UNROLLED(r, ROWS) {
        UNROLLED(crew, CREWS) peak.row[r] = max(peak.row[r], handed[handedLine(crew, r) + STATE_AT].x);
        total.row[r] = 0, weightedOffsets.row[r] = 0;
        [[dont_unroll]] for (uint crew = 0; crew < CREWS; crew++) {
            vec4 state = handed[handedLine(crew, r) + STATE_AT];
            float weight = exp2(state.x - peak.row[r]);
            total.row[r] += state.y * weight, weightedOffsets.row[r] += state.z * weight;
            UNROLLED(o, LANE_VALUES) UNROLLED(i, 2)
                weighted[r][o][i] += handed[handedLine(crew, r) + min(laneOctet(o), VALUE_OCTETS - 1) * 2 + i] * weight;
        }
    }
}

void main() {
    if (!beginTile(TILE_ROWS, subgroupTeam() * ROWS, true)) return;
    vec2 gains = headScales();
    beginRows(gains.x);
    stageQueries();
    UNROLLED(r, ROWS) UNROLLED(i, VALUE_PARTS * DEPTH) outputs[r][i] = 0;
    uint crew = subgroupShuffle(gl_SubgroupID, 0); // for the reason of uniformGroup
    int first = (keysBegin & -int(BURST_IN_ONE_BLOCK ? BURST : 1)) + int(crew * BURST);
    if (max(first, keysBegin) < keysEnd) attendBursts(first);
    addOwnKeys();
    handOver();
    barrier();
    if (gl_SubgroupID > 0) return;
    mergeCrews();
    restoreSums();
    storeRows(gains.y);
}
