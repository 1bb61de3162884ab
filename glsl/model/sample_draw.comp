// sample_draw.comp: draws a row's token, in one workgroup. Top-k, top-p and the draw
// are each the search for one candidate: the tally gives its bin, and histograms of
// that bin's keys, ten bits at a time, narrow it down until one is left.
// Reference: Sampling and Draw in internal/reference.
#version 450

#include "model/bins.glsl"

layout(binding = 4) restrict readonly buffer Candidates { uvec2 candidates[]; }; // depth and token
layout(binding = 5) restrict writeonly buffer Tokens { int tokens[]; };

// A key orders candidates by depth and then by id: 31 and 19 bits, as three digits in x and two in y.
const uint DIGITS = 5;
uvec2 keyOf(uvec2 candidate) { return uvec2(candidate.x >> 1, (candidate.x & 1) << 19 | candidate.y); }
uint shiftOf(uint digit) { return digit < 3 ? 20 - 10 * digit : 40 - 10 * digit; }
uint digitOf(uvec2 key, uint digit) { return (digit < 3 ? key.x : key.y) >> shiftOf(digit) & BINS - 1; }
uvec2 withDigit(uint value, uint digit) { return digit < 3 ? uvec2(value << shiftOf(digit), 0) : uvec2(0, value << shiftOf(digit)); }

// A Search has narrowed the candidates from `first` to `end` to those whose `known` bits equal `prefix`.
struct Search {
    uint first, end;
    uvec2 known, prefix;
    uint massThrough; // of those, and of all before them
};

// tallyDigit fills the bins from one digit of the candidates that are left.
void tallyDigit(Search s, uint digit) {
    Summary row = summaries[ROW];
    float scale = SETTINGS.scale;
    clearBins();
    for (uint at = s.first + LANE; at < s.end; at += LOADS * WIDTH) {
        uvec2 loaded[LOADS];
        UNROLLED(i, LOADS) loaded[i] = candidates[min(at + i * WIDTH, s.end - 1)];
        UNROLLED(i, LOADS) if (at + i * WIDTH < s.end && (keyOf(loaded[i]) & s.known) == s.prefix) {
            uint bin = digitOf(keyOf(loaded[i]), digit);
            atomicAdd(counts[bin], 1);
            atomicAdd(masses[bin], massOf(loaded[i].x, row, scale));
        }
    }
    barrier();
}

// search finds the last candidate that has at most `goal` of a measure before it.
Search search(uint measure, uint goal) {
    loadBins();
    Bin bin = findBin(measure, goal);
    uint first = ROW * columns + bin.before[COUNT];
    Search s = Search(first, first + bin.size[COUNT], uvec2(0), uvec2(0), 0);
    uvec2 before = bin.before;
    // An inner ranked bin fixes the first digit. One by id needs only the last.
    uint digit = SETTINGS.ranked == 0 ? DIGITS - 1 : bin.index == 0 || bin.index == BINS - 1 ? 0 : 1;
    for (; digit < DIGITS && bin.size[COUNT] > 1; digit++) {
        tallyDigit(s, digit);
        bin = findBin(measure, goal - (measure == COUNT ? before[COUNT] : before[MASS]));
        before += bin.before;
        s.known |= withDigit(BINS - 1, digit);
        s.prefix |= withDigit(bin.index, digit);
    }
    s.massThrough = before[MASS] + bin.size[MASS];
    return s;
}

void main() {
    if (!draws()) return;
    const uint TOP_K = 0, TOP_P = 1, DRAW = 2;
    uint kept = CERTAIN;
    Search found;
    [[dont_unroll]] for (uint stage = TOP_K; stage <= DRAW; stage++) { // a loop, so that search is compiled once
        if (stage == TOP_K && SETTINGS.topK == 0 || stage == TOP_P && SETTINGS.topP == 1) continue;
        uint goal = stage == TOP_K ? SETTINGS.topK - 1 : stage == TOP_P ? nucleusGoal(kept) : drawGoal(kept);
        found = search(stage == TOP_K ? COUNT : MASS, goal);
        kept = found.massThrough;
    }
    for (uint at = found.first + LANE; at < found.end; at += WIDTH) {
        uvec2 candidate = candidates[at];
        if ((keyOf(candidate) & found.known) == found.prefix) tokens[firstRow + ROW] = int(candidate.y);
    }
}
