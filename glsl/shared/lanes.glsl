// lanes.glsl: every cross-lane operation, built on one: reading another lane's
// value. With SUBGROUP that is a shuffle, and the pipeline must have full
// subgroups. Without it the values pass through shared memory, which works at
// any width on any device.
//
// A workgroup of WIDTH lanes is cut into teams of TEAM lanes; both are powers
// of two. A lane exchanges a Column: one value for each of its ROWS rows. Call
// these in workgroup-uniform control flow, and read within the subgroup only.
#ifndef LANES_GLSL
#define LANES_GLSL

#ifdef SUBGROUP
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif

#include "shared/octet.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint TEAM = 8;
layout(constant_id = 2) const uint ROWS = 1;

#define LOG2(n) (uint((n) > 1) + uint((n) > 2) + uint((n) > 4) + uint((n) > 8) + uint((n) > 16) + uint((n) > 32) + uint((n) > 64))
const uint TEAMS = WIDTH / TEAM, TEAM_BITS = LOG2(TEAM), WIDTH_BITS = LOG2(WIDTH);

struct Column {
    float row[ROWS];
};

#ifdef SUBGROUP

layout(constant_id = 3) const uint LANES = 32; // the subgroup size

uint laneIndex() { return WIDTH == LANES ? gl_SubgroupInvocationID : gl_SubgroupID * LANES + gl_SubgroupInvocationID; }

void readLane(Column mine, uint lane, out Column theirs) {
    UNROLLED(r, ROWS) theirs.row[r] = subgroupShuffle(mine.row[r], lane % LANES);
}

void readLaneXor(Column mine, uint mask, out Column theirs) {
    UNROLLED(r, ROWS) theirs.row[r] = subgroupShuffleXor(mine.row[r], mask);
}

// readLaneOctet has no shared-memory form: a shared tile serves that purpose.
Octet readLaneOctet(Octet mine, uint lane) { return Octet(subgroupShuffle(mine[0], lane), subgroupShuffle(mine[1], lane)); }

#else

// The two halves alternate, so that one barrier an exchange is enough.
shared float mailbox[2 * ROWS * WIDTH];
uint mailboxHalf = 0;

uint laneIndex() { return gl_LocalInvocationID.x; }

void readLane(Column mine, uint lane, out Column theirs) {
    mailboxHalf = ROWS * WIDTH - mailboxHalf;
    UNROLLED(r, ROWS) mailbox[mailboxHalf + r * WIDTH + laneIndex()] = mine.row[r];
    barrier();
    UNROLLED(r, ROWS) theirs.row[r] = mailbox[mailboxHalf + r * WIDTH + lane];
}

void readLaneXor(Column mine, uint mask, out Column theirs) { readLane(mine, laneIndex() ^ mask, theirs); }

#endif

uint teamIndex() { return TEAMS == 1 ? 0 : laneIndex() / TEAM; }
uint teamLane() { return laneIndex() % TEAM; }

void addLaneXor(inout Column mine, uint mask) {
    Column other;
    readLaneXor(mine, mask, other);
    UNROLLED(r, ROWS) mine.row[r] += other.row[r];
}

void maxLaneXor(inout Column mine, uint mask) {
    Column other;
    readLaneXor(mine, mask, other);
    UNROLLED(r, ROWS) mine.row[r] = max(mine.row[r], other.row[r]);
}

#endif
