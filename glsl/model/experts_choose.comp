// experts_choose.comp: a token's best experts by the router's scores, and the share of each in its
// result. An expert's rank is the number of those that beat it, so no lane waits for a search, and
// any scores give distinct experts. Equal scores go by index. A workgroup takes a token.
// Each choice also becomes a party of its own, which is all that a single token needs.
// Reference: Route in internal/reference.
#version 450

#include "shared/octet.glsl"
#include "generated/model.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 128;

layout(push_constant) uniform Parameters {
    uint experts, chosen;
    uint stride;     // the scores of a token; those of its experts come first
    uint normalizes; // if not 0, the softmax is over the chosen experts alone
    uint scaled;     // if not 0, scales multiply the shares
};

layout(binding = 0) restrict readonly buffer Scores { uint scores[]; };
layout(binding = 1) restrict readonly buffer Scales { float scales[]; };
layout(binding = 2) restrict writeonly buffer Choices { Party choices[]; };
layout(binding = 3) restrict writeonly buffer Shares { float shares[]; };

// Keys are integers in the order of their scores. One that is not finite beats all, and spoils the shares.
const int DAMAGED = 0x7FC00000, ABSENT = -0x7FFFFFFF;
shared ivec4 keys[MOST_EXPERTS / 4];
shared uint best[MOST_CHOSEN];

int keyOf(uint bits) {
    int magnitude = int(bits & MAGNITUDE_BITS);
    return magnitude >= int(INFINITY_BITS) ? DAMAGED : bits > MAGNITUDE_BITS ? -magnitude : magnitude;
}

int keyAt(uint expert) { return keys[expert / 4][expert % 4]; }
float scoreOf(uint expert) { return uintBitsToFloat(scores[gl_WorkGroupID.y * stride + expert]); }

uint rankOf(uint expert) {
    int key = keyAt(expert);
    uvec4 better = uvec4(0);
    for (uint quad = 0; 4 * quad < experts; quad++) {
        ivec4 earlier = ivec4(lessThan(4 * quad + uvec4(0, 1, 2, 3), uvec4(expert)));
        better += uvec4(greaterThan(keys[quad] + earlier, ivec4(key)));
    }
    return better.x + better.y + better.z + better.w;
}

float shareOf(uint expert) {
    if (keyAt(best[0]) == DAMAGED) return intBitsToFloat(DAMAGED);
    float peak = scoreOf(best[0]), total = 0;
    for (uint i = 0; i < (normalizes != 0 ? chosen : experts); i++) total += exp(max(scoreOf(normalizes != 0 ? best[i] : i) - peak, -80.0));
    return exp(max(scoreOf(expert) - peak, -80.0)) / total * (scaled != 0 ? scales[expert] : 1.0);
}

void main() {
    uint lane = gl_LocalInvocationID.x, token = gl_WorkGroupID.y;
    for (uint quad = lane; 4 * quad < experts; quad += WIDTH) {
        ivec4 four;
        UNROLLED(i, 4) four[i] = 4 * quad + i < experts ? keyOf(scores[token * stride + min(4 * quad + i, experts - 1)]) : ABSENT;
        keys[quad] = four;
    }
    barrier();
    for (uint expert = lane; expert < experts; expert += WIDTH) {
        uint rank = rankOf(expert);
        if (rank < chosen) best[rank] = expert;
    }
    barrier();
    for (uint rank = lane; rank < chosen; rank += WIDTH) {
        uint choice = token * chosen + rank;
        choices[choice] = Party(best[rank], choice, 1);
        shares[choice] = shareOf(best[rank]);
    }
}
