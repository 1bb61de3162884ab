// work.glsl: what the attention kernels share with the planner.
// Reference: item in attention/schedule.go.
#ifndef WORK_GLSL
#define WORK_GLSL

#include "octet.glsl"

layout(constant_id = 4) const uint QUERY_HEADS = 1;

layout(binding = 0) restrict readonly buffer Plan { int plan[]; };
layout(binding = 0) restrict readonly buffer PlanQuads { ivec4 planQuads[]; };

// An Item is one atom over one split of its keys.
struct Item {
    uint row, tokens;  // the atom's queries, as rows of the query tensor
    int position;      // of the first of them
    int table;         // key k is in block plan[table + k / BLOCK_SIZE]
    int begin, end;    // the split's keys
    int partial;       // the first partial row, or -1 to write the result itself
    uint splits;       // partial rows for each token and head
    uint sequence;
    uint query;        // the first token's index among its sequence's queries
    int treeStart;     // keys from here on are nodes of a tree
};

const int NO_TREE = 0x7fffffff;

Item item;

void loadItem(uint index) {
    ivec4 a = planQuads[3 * index], b = planQuads[3 * index + 1], c = planQuads[3 * index + 2];
    item = Item(a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w, c.x, c.y, c.z);
}

// A Row is one query token and head. A tile's spare rows repeat a real one,
// so that they load valid memory, and store nothing.
struct Row {
    uint token, head;
    bool real;
};

uint partialRow(Row row) { return item.partial + (row.token * QUERY_HEADS + row.head) * item.splits; }

// RESULT_PARAMETERS opens the push constants of each attention kernel. The
// query, output and angle bindings start at row firstRow.
#define RESULT_PARAMETERS \
    uint firstItem;       \
    uint firstRow;        \
    uint outputSkip;      \
    uint lseSkip;         \
    uint sinkSkip;

#endif
