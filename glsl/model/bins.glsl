// bins.glsl: histograms of a row's candidates, which find a token by its rank or by the
// probability that precedes it without sorting the row.
//
// A candidate is a token within the row's reach. Its mass is its probability in units
// of 1 / CERTAIN, so that sums are exact in any order. Bins follow the order in which
// tokens share out the draw: by how far they are below the peak, or else by id.
#ifndef BINS_GLSL
#define BINS_GLSL

#include "model/sampling.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128;
#define LANE gl_LocalInvocationID.x

const uint CERTAIN = 1u << 31;
const uint COUNT = 0, MASS = 1; // the two measures, as the components of a uvec2

struct Tally {
    uint counts[BINS], masses[BINS];
    uint placed[BINS]; // candidates that have been grouped so far
    uint likely;       // the mass that min-p keeps
};

layout(binding = 2) restrict readonly buffer Summaries { Summary summaries[]; };
layout(binding = 3) restrict buffer Tallies { Tally tallies[]; };
layout(binding = 6) restrict readonly buffer Slices { Summary slices[]; };

shared uint counts[BINS + 1], masses[BINS + 1];

// draws is the same for the whole workgroup.
bool draws() { return SETTINGS.scale != 0 && summaries[ROW].token >= 0; }

// Depth is the bits of how far a logit is below the peak, which order as the numbers do.
uint depthOf(float logit, Summary row) { return floatBitsToUint(row.peak - logit) & MAGNITUDE_BITS; }
// depthOfSlice is that of its peak. A workgroup's LOADS * WIDTH logits are one slice.
uint depthOfSlice(uint slice, Summary row) { return depthOf(slices[ROW * CEIL_DIV(columns, SLICE) + slice].peak, row); }
bool isCandidate(uint depth, Summary row) { return depth <= (floatBitsToUint(row.reach) & MAGNITUDE_BITS); }
uint massOf(uint depth, Summary row, float scale) { return uint(weightOf(uintBitsToFloat(depth), scale) * (CERTAIN / row.total) + 0.5); }

// Ranked bins cut each octave from 1/4 to 64 in 128; the first and the last take the rest.
uint binOf(uint depth, uint token, bool ranked) {
    const int QUARTER = 0x3e80;
    return ranked ? uint(clamp(int(depth >> 16) - QUARTER, 0, int(BINS) - 1)) : token / 512;
}

// The goals are the measure that precedes the last token of the nucleus, and the drawn one.
uint nucleusGoal(uint kept) { return clamp(uint(ceil(kept * SETTINGS.topP)), 1, kept) - 1; }

uint drawGoal(uint kept) {
    uint high, low;
    umulExtended(SETTINGS.point, min(kept, tallies[ROW].likely), high, low);
    return high;
}

void clearBins() {
    UNROLLED(i, BINS / WIDTH) counts[LANE + i * WIDTH] = masses[LANE + i * WIDTH] = 0;
    barrier();
}

void loadBins() {
    UNROLLED(i, BINS / WIDTH) {
        counts[LANE + i * WIDTH] = tallies[ROW].counts[LANE + i * WIDTH];
        masses[LANE + i * WIDTH] = tallies[ROW].masses[LANE + i * WIDTH];
    }
    barrier();
}

struct Bin {
    uint index;
    uvec2 before, size;
};

const uint RUN = BINS / WIDTH, SPAN = 16; // the bins of a lane, and the lanes of a span
shared uvec2 runSizes[WIDTH], spanSizes[WIDTH / SPAN];
shared uint foundBin;

uvec2 binValue(uint bin) { return uvec2(counts[bin], masses[bin]); }

// findBin returns the last bin with candidates that has at most `goal` of a measure before
// it. It leaves in counts and masses what precedes each bin. Call it in uniform control flow.
Bin findBin(uint measure, uint goal) {
    uvec2 run = uvec2(0), before = uvec2(0);
    UNROLLED(i, RUN) run += binValue(LANE * RUN + i);
    runSizes[LANE] = run;
    if (LANE == 0) foundBin = 0;
    barrier();
    for (uint lane = LANE / SPAN * SPAN; lane < LANE; lane++) before += runSizes[lane];
    if (LANE % SPAN == SPAN - 1) spanSizes[LANE / SPAN] = before + run;
    barrier();
    for (uint span = 0; span < LANE / SPAN; span++) before += spanSizes[span];

    uint last = 0;
    UNROLLED(i, RUN) {
        uint bin = LANE * RUN + i;
        uvec2 size = binValue(bin);
        if (size[COUNT] != 0 && (measure == COUNT ? before[COUNT] : before[MASS]) <= goal) last = bin;
        counts[bin] = before[COUNT];
        masses[bin] = before[MASS];
        before += size;
    }
    if (LANE == WIDTH - 1) {
        counts[BINS] = before[COUNT];
        masses[BINS] = before[MASS];
    }
    if (last != 0) atomicMax(foundBin, last);
    barrier();
    Bin found = Bin(foundBin, binValue(foundBin), binValue(foundBin + 1) - binValue(foundBin));
    barrier();
    return found;
}

#endif
