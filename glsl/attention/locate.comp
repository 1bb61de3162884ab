// locate.comp: finds a sequence in an application's own pools, from tensors that
// the host never sees. A workgroup serves one sequence.
//
//  1. It checks the length, the row and the padding, then every block that the
//     queries reach or the new tokens go to. If one is wrong, it refuses the sequence.
//  2. It writes the span for deal.comp, and the new tokens' slots for scatter.comp.
//
// A refused sequence has no keys and no slots, so no other kernel checks anything.
// Reference: Pools in internal/reference.
#version 450

#include "attention/table.glsl"

layout(push_constant) uniform Parameters {
    TABLE_PARAMETERS
    int lengthSkip, indexSkip, paddingSkip, refusedSkip;
    uint rows, blocks; // of the table, and of the pools
    int room;          // the most keys of a sequence
    int positions;     // that have angles
    int behind;
};

layout(binding = 1) restrict readonly buffer Entries { ivec4 entries[]; };
layout(binding = 2) restrict readonly buffer Lengths { int lengths[]; };
layout(binding = 3) restrict readonly buffer Index { uint indices[]; };
layout(binding = 4) restrict readonly buffer Padding { int paddings[]; };
layout(binding = 5) restrict writeonly buffer Spans { ivec4 spans[]; };
layout(binding = 6) restrict writeonly buffer Slots { int slots[]; };
layout(binding = 7) restrict writeonly buffer Refused { uint refused[]; };

shared uint highestBlock;

// noteBlocks raises highestBlock to the blocks of the keys [begin, end).
void noteBlocks(uint row, uint begin, uint end) {
    uint last = (end - 1) / blockSize, highest = 0;
    for (uint i = begin / blockSize + gl_LocalInvocationID.x; i <= last; i += LOADS * WIDTH)
        UNROLLED(n, LOADS) highest = max(highest, BLOCK_AT(row, min(i + n * WIDTH, last)));
    if (highest > 0) atomicMax(highestBlock, highest);
}

void main() {
    uint sequence = gl_WorkGroupID.x, lane = gl_LocalInvocationID.x;
    Entry entry = READ_ENTRY(entries, sequence);
    int held = lengthSkip == ABSENT ? 0 : lengths[lengthSkip + sequence];
    int padding = paddingSkip == ABSENT ? 0 : paddings[paddingSkip + sequence];
    uint row = indexSkip == ABSENT ? sequence : indices[indexSkip + sequence];
    bool sound = held >= 0 && held <= room - entry.keys && held < positions - entry.highest && padding >= 0 && row < rows;

    int keys = sound ? held + entry.keys : 0, seen = keys - entry.fresh;
    int firstUsed = entry.queries == 0 ? seen : min(seen, max(padding, keys - entry.queries - behind + 1));
    if (lane == 0) highestBlock = 0;
    barrier();
    if (sound && firstUsed < keys) noteBlocks(row, firstUsed, keys);
    barrier();
    sound = sound && highestBlock < blocks;

    if (lane == 0) {
        Span span = sound ? Span(row, padding, keys) : Span(0, 0, 0);
        WRITE_SPAN(spans, sequence, span);
        if (refusedSkip != ABSENT) refused[refusedSkip + sequence] = uint(!sound);
    }
    for (uint token = lane; token < entry.freshRows; token += WIDTH) {
        uint key = seen + token;
        int slot = -1;
        if (sound && token < entry.fresh) slot = int(BLOCK_AT(row, key / blockSize) * blockSize + key % blockSize);
        slots[entry.freshRow + token] = slot;
    }
}
