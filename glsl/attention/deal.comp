// deal.comp: fills a lot's launches with items, by lengths that only the device
// knows. A workgroup serves one atom. None can wait for another, so each sums
// over the whole lot for itself:
//
//  1. The keys of all atoms give the size of a split, so that a long sequence
//     takes the splits that the short ones leave.
//  2. The splits of the atoms before its own give its place among the items, and
//     among the partial results.
//  3. It deals its items round as few launches as the watchdogs allow, and empties a
//     share of the spare ones. A sequence's first atom also copies its blocks to
//     where the attention kernels look.
//
// Reference: Lot and Deal in attention/internal/schedule.
#version 450

#include "attention/table.glsl"

layout(push_constant) uniform Parameters {
    TABLE_PARAMETERS
    int behind, ahead;
    uint firstAtom, atoms, firstLaunch, launches, launchKeys, passes, threads;
    uint partRows, mostSplits;
    uint shares, filling, leastSplit, safeSplit;
};

layout(binding = 1) restrict readonly buffer Atoms { ivec4 atomQuads[]; };
layout(binding = 2) restrict readonly buffer Spans { ivec4 spans[]; };
layout(binding = 3) restrict writeonly buffer Plan { int plan[]; };
layout(binding = 3) restrict writeonly buffer PlanQuads { ivec4 planQuads[]; };
layout(binding = 4) restrict readonly buffer Launches { Launch launchList[]; };

const uint LANE_ATOMS = LOT_ATOMS / WIDTH;
const Item EMPTY = Item(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);

shared uint allKeys, allSplits, splitsBefore, partsBefore;

// wholeItem returns an atom's item over all the keys that it sees.
Item wholeItem(uint atom) {
    Item item = READ_ITEM(atomQuads, firstAtom + atom);
    Span span = READ_SPAN(spans, item.sequence);
    item.position += span.end;
    item.end = clamp(item.position + int(item.tokens) - 1 + ahead, 0, span.end);
    item.begin = min(max(item.position - behind + 1, span.begin), item.end);
    return item;
}

uint inGrains(uint keys) { return CEIL_DIV(keys, SPLIT_GRAIN) * SPLIT_GRAIN; }

// splitSize fills the device, unless the lot has too few items for that.
uint splitSize(uint keys) {
    return inGrains(max(clamp(CEIL_DIV(keys, filling), leastSplit, safeSplit), CEIL_DIV(keys, shares)));
}

uint splitsOf(uint keys, uint fixedSplits, uint size) {
    return fixedSplits > 0 ? fixedSplits : clamp(CEIL_DIV(keys, size), 1, mostSplits);
}

Launch launchAt(uint launch, uint pass) { return launchList[firstLaunch + launch * passes + pass]; }

// putItem writes a launch's rank-th item, in every pass. Each thread of a CPU driver
// takes one contiguous run of a launch, so the ranks go round those runs.
void putItem(uint launch, uint rank, Item item) {
    uint items = launchAt(launch, 0).items, thread = rank % threads;
    uint place = thread * (items / threads) + min(thread, items % threads) + rank / threads;
    for (uint pass = 0; pass < passes; pass++) {
        uint at = launchAt(launch, pass).first + place;
        WRITE_ITEM(planQuads, at, item);
        item.partial++;
    }
}

void putSplits(Item whole, uint splits, uint used) {
    int base = whole.begin & -SPLIT_GRAIN, size = int(inGrains(CEIL_DIV(uint(whole.end - base), splits)));
    for (int split = int(gl_LocalInvocationID.x); split < splits; split += int(WIDTH)) {
        Item part = whole;
        part.begin = clamp(base + split * size, whole.begin, whole.end);
        part.end = min(base + (split + 1) * size, whole.end);
        part.partial += split * int(passes);
        uint rank = splitsBefore + split;
        putItem(rank % used, rank / used, part);
    }
}

void emptySpareItems(uint used) {
    for (uint launch = gl_WorkGroupID.x; launch < launches; launch += atoms) {
        uint taken = launch < used ? (allSplits + used - 1 - launch) / used : 0, items = launchAt(launch, 0).items;
        for (uint rank = taken + gl_LocalInvocationID.x; rank < items; rank += WIDTH) putItem(launch, rank, EMPTY);
    }
}

void copyBlocks(Item first) {
    Span span = READ_SPAN(spans, first.sequence);
    uint end = CEIL_DIV(uint(span.end), blockSize);
    for (uint i = uint(first.begin) / blockSize + gl_LocalInvocationID.x; i < end; i += LOADS * WIDTH) {
        uint blocks[LOADS];
        UNROLLED(n, LOADS) blocks[n] = BLOCK_AT(span.row, min(i + n * WIDTH, end - 1));
        UNROLLED(n, LOADS) if (i + n * WIDTH < end) plan[first.table + i + n * WIDTH] = int(blocks[n]);
    }
}

void main() {
    uint own = gl_WorkGroupID.x, lane = gl_LocalInvocationID.x;
    if (lane == 0) allKeys = allSplits = splitsBefore = partsBefore = 0;
    Item whole = wholeItem(own);
    uint keys[LANE_ATOMS], fixedSplits[LANE_ATOMS];
    UNROLLED(n, LANE_ATOMS) {
        Item other = wholeItem(min(n * WIDTH + lane, atoms - 1));
        keys[n] = other.end - other.begin, fixedSplits[n] = other.splits;
    }
    barrier();
    UNROLLED(n, LANE_ATOMS) if (n * WIDTH + lane < atoms) atomicAdd(allKeys, keys[n]);
    barrier();

    uint size = splitSize(allKeys);
    UNROLLED(n, LANE_ATOMS) {
        uint atom = n * WIDTH + lane, splits = splitsOf(keys[n], fixedSplits[n], size);
        if (atom < atoms) atomicAdd(allSplits, splits);
        if (atom < own) atomicAdd(splitsBefore, splits);
        if (atom < own && splits * passes > 1) atomicAdd(partsBefore, splits * passes);
    }
    barrier();

    uint splits = splitsOf(whole.end - whole.begin, whole.splits, size);
    whole.splits = splits * passes;
    whole.partial = whole.splits > 1 ? int(partsBefore * partRows) : -1;
    uint used = min(CEIL_DIV(allKeys + allSplits * SPLIT_GRAIN, launchKeys), launches);
    putSplits(whole, splits, used);
    emptySpareItems(used);
    if (whole.query == 0) copyBlocks(whole);

    // A reduction follows the launches if any atom can have several parts.
    if (lane == 0 && mostSplits * passes > 1) {
        whole.tokens = whole.splits > 1 ? whole.tokens : 0;
        uint at = launchAt(launches, 0).first + own;
        WRITE_ITEM(planQuads, at, whole);
    }
}
