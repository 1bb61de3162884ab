// delta_rule.comp: the gated delta rule, CHUNK tokens at a time. A chunk of 1 is the decode step.
//
// A head's state S has a row for each element of a value, and rows do not depend on each other.
// A team keeps one in registers for the whole stretch, so S crosses memory once. The grid is
// rows by value heads by stretches. For each chunk:
//
//  1. The workgroup stages the queries and keys, and finds their dot products with each other.
//  2. Each team multiplies its row by all of them at once.
//  3. That leaves a triangular system in CHUNK numbers, the amounts by which each key is
//     written. Forward substitution gives them and the outputs.
//  4. The row takes all the chunk's writes at once.
//
// Decays are only ever multiplied, so they cannot overflow, however strong they are.
// Reference: DeltaRule in internal/reference.
// Variants: SUBGROUP
#version 450

#include "shared/lanes.glsl"
#include "deltanet/stretch.glsl"

layout(constant_id = 4) const uint KEY_DIM = 128; // a multiple of 4
const uint CHUNK = ROWS / 2;                      // a Column has the row's products with the keys, then with the queries
const uint KEY_QUADS = KEY_DIM / 4, QUADS = CEIL_DIV(KEY_QUADS, TEAM); // in a row, and in a lane's part of it
const uint PITCH = QUADS * TEAM + 1;                                   // the odd quad spreads vectors over the banks
const float LENGTH_EPSILON = 1e-6;

layout(push_constant) uniform Parameters {
    uint firstStretch, keyHeads, valueDim;
    uint sharing; // neighbouring value heads that have one key head
    uint inputStride, inputSkip, gateStride, betaSkip, decaySkip, rateSkip, biasSkip;
    uint slotStride, stateSkip, resultSkip;
};

layout(binding = 1) restrict readonly buffer Inputs { float inputs[]; };
layout(binding = 2) restrict readonly buffer Betas { float betas[]; };
layout(binding = 3) restrict readonly buffer Decays { float decays[]; };
layout(binding = 4) restrict readonly buffer Rates { float rates[]; };
layout(binding = 5) restrict readonly buffer Biases { float biases[]; };
layout(binding = 6) restrict buffer States { vec4 states[]; };
layout(binding = 7) restrict writeonly buffer Results { float results[]; };

shared vec4 vectors[2 * CHUNK * PITCH]; // the keys, then the queries, as they came
shared vec2 gates[CHUNK];               // each token's decay and beta
// products[t][s] is query t by key s where s <= t, and key t by key s elsewhere. Two
// more rows have the factors that normalize the keys, and the queries.
shared float products[(CHUNK + 2) * CHUNK];

vec4 row[QUADS];

uint valueHead() { return gl_WorkGroupID.y; }
uint rowIndex() { return gl_WorkGroupID.x * TEAMS + teamIndex(); }
uint valueAt() { return valueHead() * valueDim + min(rowIndex(), valueDim - 1); } // spare teams repeat the last row
uint quadAt(uint i) { return i * TEAM + teamLane(); }
bool holds(uint i) { return KEY_QUADS % TEAM == 0 || quadAt(i) < KEY_QUADS; }
uint stateAt(int slot) { return (stateSkip + uint(slot) * slotStride) / 4 + valueAt() * KEY_QUADS; }

// softplus takes a series where the logarithm, which is only good to 2^-21, would lose a slow decay.
float softplus(float x) {
    float small = exp(max(-abs(x), -80.0));
    float series = small * (1.0 - small * (0.5 - small * (1.0 / 3.0 - small * 0.25)));
    return max(x, 0.0) + (small < 0.05 ? series : log(1.0 + small));
}

// stage fills the chunk up with tokens that change nothing.
void stage(uint first, uint count) {
    uint keyHead = valueHead() / sharing % keyHeads;
    for (uint i = laneIndex(); i < 2 * CHUNK * PITCH; i += WIDTH) {
        uint vector = i / PITCH, t = vector % CHUNK, quad = i % PITCH;
        uint at = inputSkip + (first + t) * inputStride + ((vector < CHUNK ? keyHeads : 0) + keyHead) * KEY_DIM + 4 * quad;
        vectors[i] = t < count && quad < KEY_QUADS ? vec4(inputs[at], inputs[at + 1], inputs[at + 2], inputs[at + 3]) : vec4(0);
    }
    uint t = laneIndex();
    if (t >= CHUNK) return;
    uint at = (first + min(t, count - 1)) * gateStride + valueHead();
    float step = softplus(decays[decaySkip + at] + biases[biasSkip + valueHead()]);
    float decay = exp(max(-rates[rateSkip + valueHead()] * step, -80.0));
    gates[t] = t < count ? vec2(decay, logistic(betas[betaSkip + at])) : vec2(1, 0);
}

void multiplyPairs() {
    for (uint pair = laneIndex(); pair < (CHUNK + 2) * CHUNK; pair += WIDTH) {
        uint t = pair / CHUNK, s = pair % CHUNK;
        uint right = t > CHUNK ? CHUNK + s : s;
        uint left = t >= CHUNK ? right : s <= t ? CHUNK + t : t;
        vec4 sums = vec4(0);
        for (uint quad = 0; quad < KEY_QUADS; quad++) sums = fma(vectors[left * PITCH + quad], vectors[right * PITCH + quad], sums);
        float sum = sums.x + sums.y + sums.z + sums.w;
        products[pair] = t < CHUNK ? sum : inversesqrt((sum + LENGTH_EPSILON) * (t == CHUNK ? 1.0 : float(KEY_DIM)));
    }
}

void advance(uint first, uint count) {
    float values[CHUNK];
    UNROLLED(t, CHUNK) values[t] = inputs[inputSkip + (first + min(t, count - 1)) * inputStride + 2 * keyHeads * KEY_DIM + valueAt()];
    stage(first, count);
    barrier();
    multiplyPairs();

    Column recalled;
    UNROLLED(v, ROWS) recalled.row[v] = 0.0;
    UNROLLED(i, QUADS) UNROLLED(v, ROWS) {
        vec4 vector = vectors[v * PITCH + quadAt(i)];
        UNROLLED(e, 4) recalled.row[v] = fma(row[i][e], vector[e], recalled.row[v]);
    }
    UNROLLED(bit, TEAM_BITS) addLaneXor(recalled, 1u << bit);
    barrier();

    // After token t, the row would be kept * row + the sum of written[s] * key s.
    float kept = 1.0, written[CHUNK];
    UNROLLED(t, CHUNK) {
        float decay = gates[t].x, beta = gates[t].y, keyFactor = products[CHUNK * CHUNK + t];
        kept *= decay;
        float predicted = kept * recalled.row[t], result = kept * recalled.row[CHUNK + t];
        UNROLLED(s, CHUNK) if (s < t) {
            written[s] *= decay;
            predicted = fma(products[s * CHUNK + t], written[s], predicted);
            result = fma(products[t * CHUNK + s], written[s], result);
        }
        written[t] = beta * (values[t] - keyFactor * predicted) * keyFactor;
        result = fma(products[t * CHUNK + t], written[t], result) * products[(CHUNK + 1) * CHUNK + t];
        if (t < count && t % TEAM == teamLane() && rowIndex() < valueDim) {
            results[resultSkip + (first + t) * gl_NumWorkGroups.y * valueDim + valueAt()] = result;
        }
    }

    UNROLLED(i, QUADS) {
        row[i] *= kept;
        UNROLLED(t, CHUNK) row[i] = fma(vec4(written[t]), vectors[t * PITCH + quadAt(i)], row[i]);
    }
    barrier();
}

// load takes zeros at the start of a sequence. It selects them, so that the loads wait for no branch.
void load(Stretch s) {
    uint at = stateAt(s.from < 0 ? s.to : s.from);
    UNROLLED(i, QUADS) row[i] = mix(states[at + (holds(i) ? quadAt(i) : 0)], vec4(0), bvec4(s.from < 0 || !holds(i)));
}

void store(int slot) {
    uint at = stateAt(slot);
    if (rowIndex() < valueDim) UNROLLED(i, QUADS) if (holds(i)) states[at + quadAt(i)] = row[i];
}

void main() {
    Stretch s = stretches[firstStretch + gl_WorkGroupID.z];
    load(s);
    if (CHUNK == 1) { // only stretches of one token come here
        advance(uint(s.row), 1);
        store(s.to);
        if (s.snapshotAfter > 0) store(s.snapshot);
        return;
    }

    // The first leg ends at the snapshot, if there is one.
    uint done = 0;
    [[dont_unroll]] for (uint leg = s.snapshotAfter > 0 ? 0 : 1; leg < 2; leg++) {
        uint end = uint(leg == 0 ? s.snapshotAfter : s.tokens);
        [[dont_unroll]] for (; done < end; done += CHUNK) advance(uint(s.row) + done, min(end - done, CHUNK));
        done = end;
        store(leg == 0 ? s.snapshot : s.to);
    }
}
