// sampling.glsl: what the kernels that choose tokens share. They run in this order,
// each over a wave of rows, with the row as the workgroup's y:
//
//   sample_adjust  biases, penalties and masks       if any row has them
//   argmax         a Summary of each slice
//   sample_peak    one of each row; the greedy token
//   sample_tally   a histogram of the row            \
//   sample_group   its candidates, bin by bin         } if any row draws
//   sample_draw    top-k, top-p, min-p and the draw  /
//   sample_report  log-probabilities                 if any row wants them
//
// Every sum is in a fixed order or in integers, so no result depends on timing or on other rows.
#ifndef SAMPLING_GLSL
#define SAMPLING_GLSL

#include "generated/sampling.glsl"
#include "shared/octet.glsl"

const float BANNED = -3.402823466e38; // stands for minus infinity
const float LOG2_E = 1.4426950409;
const uint LOADS = 8; // that a lane has in flight

// The wave's logits start `skip` words into their binding. `firstRow` counts from the
// step's first. With `natural`, weights are those of a temperature of 1.
layout(push_constant) uniform Parameters { uint columns, skip, firstRow, chunk, natural; };

layout(binding = 0) restrict readonly buffer AllSettings { Settings allSettings[]; };
layout(binding = 1) restrict readonly buffer Logits { float logits[]; };

#define ROW gl_WorkGroupID.y
#define SETTINGS allSettings[firstRow + ROW]

float logitOf(uint token) { return logits[skip + ROW * columns + token]; }
bool isFinite(float x) { return (floatBitsToUint(x) & MAGNITUDE_BITS) < INFINITY_BITS; } // a driver may fold isnan away

// weightOf returns the weight of a logit that far below the peak. The scale is from 1e-30 to 1e30.
float weightOf(float below, float scale) { return exp2(-min(below, 128 / scale) * scale); }

#endif
