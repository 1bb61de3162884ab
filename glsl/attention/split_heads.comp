// split_heads.comp: copies [batch, rows, PARTS, HEADS, UNITS] into PARTS targets
// of [batch, HEADS, rows, UNITS], bit for bit. An invocation moves one unit of
// each part. Offsets and strides count units. The grid's Y axis is the batch, so
// every division is by a constant.
// Reference: SplitQKV and ConcatHeads in internal/reference.
#version 450

#include "shared/octet.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint PARTS = 3;       // 1 or 3
layout(constant_id = 2) const uint HEADS = 1;
layout(constant_id = 3) const uint UNITS = 1;       // in a head's vector
layout(constant_id = 4) const uint UNIT_BYTES = 16; // 16, 4 or 2

layout(push_constant) uniform Parameters {
    uint rows;
    uint sourceSkip, sourceBatchStride, sourceRowStride, sourcePartStride;
    uint firstSkip, firstBatchStride, firstHeadStride;
    uint secondSkip, secondBatchStride, secondHeadStride;
    uint thirdSkip, thirdBatchStride, thirdHeadStride;
};

DEFINE_VIEWS(0, restrict readonly, Source, source)
DEFINE_VIEWS(1, , First, first)
DEFINE_VIEWS(2, , Second, second)
DEFINE_VIEWS(3, , Third, third)

// MOVE copies this invocation's unit of one part to the target NAME.
#define MOVE(NAME, part) {                                                        \
    uint from = origin + (part) * sourcePartStride;                               \
    uint to = NAME##Skip + batch * NAME##BatchStride + head * NAME##HeadStride + row * UNITS + unit; \
    if (UNIT_BYTES == 16) {                                                       \
        NAME##Quads[to] = sourceQuads[from];                                      \
    } else if (UNIT_BYTES == 4) {                                                 \
        NAME##Words[to] = sourceWords[from];                                      \
    } else {                                                                      \
        STORE_CODE(NAME##Words, F16, to, elementCode(F16, sourceWords[wordOf(F16, from)], from)) \
    }                                                                             \
}

void main() {
    uint index = gl_GlobalInvocationID.x, batch = gl_WorkGroupID.y;
    uint row = index / (HEADS * UNITS), column = index % (HEADS * UNITS);
    if (row >= rows) return;

    uint head = column / UNITS, unit = column % UNITS;
    uint origin = sourceSkip + batch * sourceBatchStride + row * sourceRowStride + column;
    MOVE(first, 0)
    if (PARTS == 3) {
        MOVE(second, 1)
        MOVE(third, 2)
    }
}
