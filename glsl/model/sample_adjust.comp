// sample_adjust.comp: copies logits with their biases, penalties and masks. A workgroup
// takes one slice of a row, and first collects what the row's lists say about its tokens.
// Reference: Adjustment in internal/reference.
#version 450

#include "model/sampling.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128;

layout(binding = 2) restrict readonly buffer Lists { uint lists[]; };
layout(binding = 3) restrict writeonly buffer Scores { float scores[]; };

shared uint uses[SLICE]; // bit 0 says that the token was given; the others count its generations
shared float biases[SLICE];

void collect(Settings s, uint first, uint lane) {
    for (uint at = s.given + lane; at < s.biases; at += LOADS * WIDTH) {
        uint places[LOADS];
        UNROLLED(i, LOADS) places[i] = lists[min(at + i * WIDTH, s.biases - 1)] - first;
        UNROLLED(i, LOADS) if (places[i] < SLICE && at + i * WIDTH < s.biases) {
            if (at + i * WIDTH < s.generated) atomicOr(uses[places[i]], 1);
            else atomicAdd(uses[places[i]], 2);
        }
    }
    for (uint at = s.biases + 2 * lane; at < s.mask; at += 2 * WIDTH) {
        uint place = lists[at] - first;
        if (place < SLICE) biases[place] = uintBitsToFloat(lists[at + 1]);
    }
}

bool allowed(Settings s, uint token) {
    uint at = s.mask + token / 32;
    return s.masked == 0 || at < s.end && (lists[at] >> token % 32 & 1) != 0;
}

void main() {
    Settings s = SETTINGS;
    uint first = gl_WorkGroupID.x * SLICE, lane = gl_LocalInvocationID.x;
    for (uint place = lane; place < SLICE; place += WIDTH) {
        uses[place] = 0;
        biases[place] = 0;
    }
    barrier();
    collect(s, first, lane);
    barrier();

    UNROLLED(i, SLICE / WIDTH) {
        uint place = lane + i * WIDTH, token = min(first + place, columns - 1), generations = uses[place] / 2;
        float logit = logitOf(token), score = logit + biases[place];
        if (uses[place] != 0) score = score < 0 ? score * s.repetition : score / s.repetition;
        if (generations != 0) score -= s.presence + generations * s.frequency;
        if (logit == BANNED || biases[place] == BANNED || !allowed(s, token)) score = BANNED;
        if (first + place < columns) scores[ROW * columns + token] = isFinite(logit) ? score : logit;
    }
}
