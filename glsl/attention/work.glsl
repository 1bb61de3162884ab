// work.glsl: what the attention kernels share with the planner.
// Reference: Item in internal/abi.
#ifndef WORK_GLSL
#define WORK_GLSL

#include "generated/plan.glsl"
#include "shared/octet.glsl"

layout(constant_id = 4) const uint QUERY_HEADS = 1;

layout(binding = 0) restrict readonly buffer Plan { int plan[]; };
layout(binding = 0) restrict readonly buffer PlanQuads { ivec4 planQuads[]; };

Item item;

void loadItem(uint index) { item = READ_ITEM(planQuads, index); }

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
