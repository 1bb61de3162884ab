// sample_adjust.comp: copies logits with their biases, penalties and masks. A workgroup
// takes one slice of a row, and first collects what the row's lists say about its tokens.
// Reference: Adjustment in internal/reference.
#version 450

#include "model/sampling.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128;

layout(binding = 2) restrict readonly buffer Lists { uint lists[]; };
layout(binding = 3) restrict writeonly buffer Scores { float scores[]; };

// A token's uses are two flags, plus GENERATION for each time that it was generated.
const uint BIASED = 1, GIVEN = 2, GENERATION = 4;
shared uint uses[SLICE];
shared float biases[SLICE]; // only where BIASED

void collect(Settings s, uint first, uint lane) {
    for (uint at = s.given + lane; at < s.biases; at += LOADS * WIDTH) {
        uint places[LOADS];
        UNROLLED(i, LOADS) places[i] = lists[min(at + i * WIDTH, s.biases - 1)] - first;
        UNROLLED(i, LOADS) if (places[i] < SLICE && at + i * WIDTH < s.biases) {
            if (at + i * WIDTH < s.generated) atomicOr(uses[places[i]], GIVEN);
            else atomicAdd(uses[places[i]], GENERATION);
        }
    }
    for (uint at = s.biases + 2 * lane; at < s.mask; at += 2 * WIDTH) {
        uint place = lists[at] - first;
        if (place >= SLICE) continue;
        biases[place] = uintBitsToFloat(lists[at + 1]);
        atomicOr(uses[place], BIASED);
    }
}

bool allowed(Settings s, uint token) {
    uint at = s.mask + token / 32;
    return s.masked == 0 || at < s.end && (lists[at] >> token % 32 & 1) != 0;
}

float adjusted(Settings s, float logit, uint place) {
    uint use = uses[place];
    if (use == 0) return logit;
    float bias = (use & BIASED) != 0 ? biases[place] : 0, score = logit + bias;
    if (use >= GIVEN) score = score < 0 ? score * s.repetition : score / s.repetition;
    if (use >= GENERATION) score -= s.presence + use / GENERATION * s.frequency;
    return logit == BANNED || bias == BANNED ? BANNED : score;
}

void main() {
    Settings s = SETTINGS;
    uint first = gl_WorkGroupID.x * SLICE, lane = gl_LocalInvocationID.x;
    UNROLLED(i, SLICE / WIDTH) uses[lane + i * WIDTH] = 0;
    barrier();
    collect(s, first, lane);
    barrier();

    UNROLLED(i, SLICE / WIDTH) {
        uint place = lane + i * WIDTH, token = min(first + place, columns - 1);
        float logit = logitOf(token), score = allowed(s, token) ? adjusted(s, logit, place) : BANNED;
        if (first + place < columns) scores[ROW * columns + token] = isFinite(logit) ? score : logit;
    }
}
