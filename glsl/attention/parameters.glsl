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
    uint slopeSkip, slopeSequence;
    uint treeAt;   // in quads of the plan, which starts with the relative buckets
    int treeAhead; // the window's own: a tree's links take the place of causal masking
};

#endif
