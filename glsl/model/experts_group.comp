// experts_group.comp: sorts a batch's choices by expert, and cuts each expert's into parties. It counts,
// sums the counts, and hands out places. Their order within an expert is left to chance, which
// changes no result. One workgroup does it all.
// Reference: groupChoices.check in internal/ops.
#version 450

#include "shared/octet.glsl"
#include "generated/model.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128;

layout(push_constant) uniform Parameters {
    uint experts, chosen, tokens;
    uint partySize, partyCount; // the most rows of a party, and the length of the list
};

layout(binding = 0) restrict buffer Choices { Party choices[]; }; // each one's first becomes its place
layout(binding = 1) restrict writeonly buffer Tokens { uint tokenAt[]; }; // by place
layout(binding = 2) restrict writeonly buffer Parties { Party parties[]; };

// A pair counts rows and parties.
shared uint counts[MOST_EXPERTS];
shared uvec2 starts[MOST_EXPERTS], laneTotals[WIDTH];

uvec2 sizeOf(uint expert) { return uvec2(counts[expert], CEIL_DIV(counts[expert], partySize)); }

// findStarts gives each lane a run of experts. It returns the parties of all.
uint findStarts(uint lane) {
    uint each = CEIL_DIV(experts, WIDTH), first = lane * each, end = min(first + each, experts);
    uvec2 mine = uvec2(0), before = uvec2(0), total = uvec2(0);
    for (uint expert = first; expert < end; expert++) mine += sizeOf(expert);
    laneTotals[lane] = mine;
    barrier();
    for (uint other = 0; other < WIDTH; other++) {
        if (other == lane) before = total;
        total += laneTotals[other];
    }
    for (uint expert = first; expert < end; expert++) {
        starts[expert] = before;
        before += sizeOf(expert);
    }
    return total.y;
}

void main() {
    uint lane = gl_LocalInvocationID.x;
    for (uint expert = lane; expert < experts; expert += WIDTH) counts[expert] = 0;
    barrier();
    for (uint i = lane; i < tokens * chosen; i += WIDTH) choices[i].first = atomicAdd(counts[choices[i].expert], 1);
    barrier();
    uint used = findStarts(lane);
    barrier();
    for (uint i = lane; i < tokens * chosen; i += WIDTH) {
        uint expert = choices[i].expert, turn = choices[i].first, place = starts[expert].x + turn;
        choices[i].first = place;
        tokenAt[place] = i / chosen;
        if (turn % partySize == 0) parties[starts[expert].y + turn / partySize] = Party(expert, place, min(partySize, counts[expert] - turn));
    }
    for (uint spare = used + lane; spare < partyCount; spare += WIDTH) parties[spare] = Party(0, 0, 0);
}
