// table.glsl: the block table of an application's own pools. Nothing in it is trusted.
// Reference: Pools in internal/reference.
#ifndef TABLE_GLSL
#define TABLE_GLSL

#include "shared/octet.glsl"
#include "generated/plan.glsl"
#include "generated/pools.glsl"

const uint WIDTH = 128;
layout(local_size_x = WIDTH) in;

layout(binding = 0) restrict readonly buffer Table { int table[]; };

// TABLE_PARAMETERS opens the push constants of each kernel that reads it.
#define TABLE_PARAMETERS \
    int tableSkip;       \
    uint tableWidth;     \
    uint blockSize;

// BLOCK_AT is an entry of a row. Without a table, the blocks are in order.
#define BLOCK_AT(row, index) (tableSkip == ABSENT ? (row) * tableWidth + (index) : uint(table[tableSkip + (row) * tableWidth + (index)]))

// A lane has this many entries in flight at a time.
const uint LOADS = 4;

#endif
