// sample_tally.comp: counts and weighs the candidates in each bin of a row. A workgroup
// tallies one chunk in shared memory, and adds that to the row's tally.
// Reference: Sampling in internal/reference.
#version 450

#include "model/bins.glsl"

shared uint likelyMass;

void main() {
    if (!draws()) return;
    Settings s = SETTINGS;
    Summary row = summaries[ROW];
    if (LANE == 0) likelyMass = 0;
    clearBins();

    uint first = gl_WorkGroupID.x * chunk, end = min(first + chunk, columns), likely = 0;
    for (uint at = first + LANE; at < end; at += LOADS * WIDTH) {
        if (!isCandidate(depthOfSlice(at / SLICE, row), row)) continue;
        uint depths[LOADS];
        UNROLLED(i, LOADS) depths[i] = depthOf(logitOf(min(at + i * WIDTH, end - 1)), row);
        UNROLLED(i, LOADS) if (at + i * WIDTH < end && isCandidate(depths[i], row)) {
            uint bin = binOf(depths[i], at + i * WIDTH, s.ranked != 0), mass = massOf(depths[i], row, s.scale);
            atomicAdd(counts[bin], 1);
            atomicAdd(masses[bin], mass);
            likely += uintBitsToFloat(depths[i]) <= s.likely ? mass : 0;
        }
    }
    if (likely != 0) atomicAdd(likelyMass, likely);
    barrier();

    for (uint bin = LANE; bin < BINS; bin += WIDTH) {
        if (counts[bin] == 0) continue;
        atomicAdd(tallies[ROW].counts[bin], counts[bin]);
        atomicAdd(tallies[ROW].masses[bin], masses[bin]);
    }
    if (LANE == 0) atomicAdd(tallies[ROW].likely, likelyMass);
}
