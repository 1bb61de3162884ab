// logits.glsl: the hooks between a dot product and its logit: softcap, biases
// and visibility. Each is a specialization constant, and is free when off.
// Reference: logit in internal/reference.
#ifndef LOGITS_GLSL
#define LOGITS_GLSL

#include "attention/keys.glsl"
#include "attention/state.glsl"

layout(constant_id = 50) const bool SOFTCAP = false;
layout(constant_id = 51) const bool ALIBI = false;
layout(constant_id = 52) const bool MASK = false;
layout(constant_id = 53) const bool TREE = false;
layout(constant_id = 54) const uint BIAS_TYPE = 0;     // 0 without a bias
layout(constant_id = 55) const uint RELATIVE_TYPE = 0; // 0 without a relative-position table
// Without a hook, a key in a row's range has its scaled dot product for a logit.
const bool HOOKED = SOFTCAP || ALIBI || MASK || TREE || BIAS_TYPE != 0 || RELATIVE_TYPE != 0;

layout(binding = 9) restrict readonly buffer Mask { uint maskWords[]; };
layout(binding = 10) restrict readonly buffer Bias { uint biasWords[]; };
layout(binding = 11) restrict readonly buffer Relative { uint relativeWords[]; };
layout(binding = 14) restrict readonly buffer Slopes { float slopes[]; };
DEFINE_ELEMENT_READER(biasElement, biasWords, BIAS_TYPE)
DEFINE_ELEMENT_READER(relativeElement, relativeWords, RELATIVE_TYPE)

Node nodeAt(uint row) { return READ_NODE(planQuads, treeAt + row); }

bool inTree() { return TREE && item.treeStart != NO_TREE; }

// A Viewer is what the hooks keep for each row.
struct Viewer {
    int position, enter;
    int first;  // the first key in range
    uint count; // keys in range
    uint head, maskAt, biasAt;
    float slope;
};

Viewer viewerOf(Row row) {
    uint tensorRow = item.row + row.token, query = item.query + row.token;
    Node node = inTree() ? nodeAt(tensorRow) : Node(item.position + int(row.token), 0, 0);
    int first = inTree() ? keysBegin : max(keysBegin, node.position - behind + 1);
    int end = inTree() ? keysEnd : min(keysEnd, node.position + ahead);
    return Viewer(node.position, node.enter, first, uint(max(end - first, 0)), row.head,
                  maskSkip + tensorRow * maskRow + item.sequence * maskSequence + query * maskQuery,
                  biasSkip + tensorRow * biasRow + item.sequence * biasSequence + query * biasQuery + row.head * biasHead,
                  ALIBI ? slopes[slopeSkip + item.sequence * slopeSequence + row.head] * LOG2E : 0);
}

// queryGain is the factor on a dot product that logitOf expects.
float queryGain() { return SOFTCAP ? scale / softcap : scale * LOG2E; }

// A driver's tanh may give NaN for large x, and loses its precision near zero,
// where a large cap magnifies the loss. This minimax fit is within 3e-7 of its value.
float safeTanh(float x) {
    x = abs(x) > 8.3 ? (x < 0 ? -8.3 : 8.3) : x; // clamp could drop a NaN
    float s = x * x;
    float above = fma(fma(fma(fma(1.47113903e-8, s, 2.15552791e-5), s, 3.55208339e-3), s, 0.134283528), s, 1);
    float below = fma(fma(fma(fma(8.32127455e-7, s, 3.3786628e-4), s, 0.026091123), s, 0.467616796), s, 1);
    return x * above / below;
}

// addBias reads minus infinity from the bits, and keeps other sums finite.
void addBias(float bias, inout float logit, inout bool visible) {
    visible = visible && floatBitsToUint(bias) != (INFINITY_BITS | ~MAGNITUDE_BITS);
    logit += max(bias, LOWEST / 4) * LOG2E;
}

// logitOf returns the logit for a scaled dot product, or HIDDEN.
float logitOf(Viewer viewer, int key, float product, bool visible) {
    visible = visible && uint(key - viewer.first) < viewer.count;
    int distance = key - viewer.position;
    if (inTree()) {
        if (visible && key >= item.treeStart) {
            Node node = nodeAt(item.row - item.query + key - item.treeStart);
            visible = node.enter <= viewer.enter && viewer.enter < node.leave;
            distance = node.position - viewer.position;
        }
        visible = visible && -distance < behind && distance < treeAhead;
    }

    float logit = SOFTCAP ? softcap * LOG2E * safeTanh(product) : product;
    if (BIAS_TYPE != 0) addBias(biasElement(viewer.biasAt + nearestKey(key)), logit, visible);
    if (RELATIVE_TYPE != 0) {
        uint bucket = plan[relativeReach + clamp(distance, -relativeReach, relativeReach)];
        addBias(relativeElement(relativeSkip + bucket * QUERY_HEADS + viewer.head), logit, visible);
    }
    if (ALIBI) logit -= viewer.slope * abs(distance);
    if (MASK) {
        uint at = viewer.maskAt + nearestKey(key), byte = maskWords[at / 4] >> at % 4 * 8 & 0xff;
        visible = visible && byte != 0;
    }
    return visible ? logit : HIDDEN;
}

#endif
