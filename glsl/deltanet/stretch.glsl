// stretch.glsl: what the kernels with a state share. Workgroup Z picks a stretch. A slot of
// the states has a matrix for each value head, and then the convolution's last inputs.
#ifndef STRETCH_GLSL
#define STRETCH_GLSL

#include "generated/deltanet.glsl"

layout(binding = 0) restrict readonly buffer Stretches { Stretch stretches[]; };

// The exponent is bounded, since a driver may assume that nothing is infinite.
float logistic(float x) { return 1.0 / (1.0 + exp(min(-x, 80.0))); }

#endif
