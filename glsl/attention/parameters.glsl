// parameters.glsl: the push constants of the decode and prefill kernels.
// Skips and strides count elements. Reference: attention/internal/forward/dispatch.go.
#ifndef PARAMETERS_GLSL
#define PARAMETERS_GLSL

#include "attention/work.glsl"

layout(push_constant) uniform Parameters {
    RESULT_PARAMETERS
    uint querySkip, queryStride, angleSkip;
    uint keySkip, valueSkip, firstBlock, pieceBlocks;
    float scale, softcap;
    int behind, ahead; // a query at p sees the keys strictly between p - behind and p + ahead
    uint maskSkip, maskRow, maskSequence, maskQuery;
    uint biasSkip, biasRow, biasSequence, biasQuery, biasHead;
    uint relativeSkip;
    int relativeReach;
    uint bucketsAt, treeAt; // offsets into the plan, which starts with the slopes; treeAt counts quads
};

#endif
