// fit.glsl: chooses the codes and the scale of a vector for an integer codec. A team
// holds the vector in registers, transforms it, and fits whole numbers to it.
//
// Every device gives the same bits. The vector is first put in fixed point, so all sums
// are of whole numbers below 2^24, and exact in any order. Each other operation rounds
// once, as `precise` demands. Call these in workgroup-uniform control flow.
// Reference: storeWhole in internal/reference, and Fit in internal/codec.
#ifndef FIT_GLSL
#define FIT_GLSL

#include "cache/store.glsl"
#include "shared/divide.glsl"
#include "shared/hadamard.glsl"
#include "shared/lanes.glsl"

// The team's lanes take turns at a vector's octets. Those past its end are zero.
const uint HELD = CEIL_DIV(KEY_OCTETS > VALUE_OCTETS ? KEY_OCTETS : VALUE_OCTETS, TEAM);
Octet held[HELD];

uint heldOctet(uint o) { return o * TEAM + teamLane(); }

// fromLaneXor returns another lane's octet. ROWS is 8, so that this is one exchange.
Octet fromLaneXor(Octet x, uint mask) {
    Column mine, theirs;
    UNROLLED(i, ROWS) mine.row[i] = x[i / 4][i % 4];
    readLaneXor(mine, mask, theirs);
    UNROLLED(i, ROWS) x[i / 4][i % 4] = theirs.row[i];
    return x;
}

Octet teamSum(Octet x) {
    [[dont_unroll]] for (uint mask = 1; mask < TEAM; mask *= 2) x += fromLaneXor(x, mask);
    return x;
}

vec2 teamMax(vec2 x) {
    [[dont_unroll]] for (uint mask = 1; mask < TEAM; mask *= 2) x = max(x, fromLaneXor(Octet(x.xyxy, x.xyxy), mask)[0].xy);
    return x;
}

// Magnitudes are compared as bits, so that a NaN or a denormal is not lost.
uint largestMagnitude(Octet x) {
    uvec4 m = max(floatBitsToUint(x[0]) & MAGNITUDE_BITS, floatBitsToUint(x[1]) & MAGNITUDE_BITS);
    return max(max(m.x, m.y), max(m.z, m.w));
}

// teamMagnitude returns the bits of the largest of the lanes' magnitudes: 0, those of a
// normal number, or NOT_FINITE. Lanes exchange only such numbers, which no driver alters.
const uint SMALLEST_NORMAL = 1 << 23, NOT_FINITE = INFINITY_BITS - 1;
uint teamMagnitude(uint amax) {
    amax = amax == 0 ? 0 : hasScale(amax) ? clamp(amax, SMALLEST_NORMAL, NOT_FINITE - 1) : NOT_FINITE;
    return floatBitsToUint(teamMax(vec2(uintBitsToFloat(amax))).x);
}

// nearest returns x times a factor, rounded to whole numbers with ties upwards.
Octet nearest(Octet x, float factor) {
    precise vec4 low = x[0] * factor + 0.5, high = x[1] * factor + 0.5;
    return Octet(floor(low), floor(high));
}

float quotient(float x, float by) { return divide(vec4(x), by).x; }

// transformHeld applies the Hadamard transform to each run of `run` octets.
void transformHeld(uint run) {
    HADAMARD_IN_LANE(held, HELD, run / min(run, TEAM))
    [[dont_unroll]] for (uint mask = 1; mask < min(run, TEAM); mask *= 2)
        UNROLLED(o, HELD) held[o] = fromLaneXor(held[o], mask) + held[o] * ((teamLane() & mask) == 0 ? 1 : -1);
}

// heldRange returns the least and the greatest element.
vec2 heldRange(uint octets) {
    vec4 least = vec4(1e30), greatest = -least;
    UNROLLED(o, HELD) if (heldOctet(o) < octets) UNROLLED(i, 2) least = min(least, held[o][i]), greatest = max(greatest, held[o][i]);
    vec4 ends = max(vec4(-least.xy, greatest.xy), vec4(-least.zw, greatest.zw));
    return teamMax(max(ends.xz, ends.yw)) * vec2(-1, 1);
}

// fitInt8 and fitInt4 replace the held elements by codes, and return the step and the
// offset that turn those back.
vec2 fitInt8(vec2 range) {
    float largest = max(max(-range.x, range.y), 1), factor = quotient(127, largest);
    UNROLLED(o, HELD) held[o] = nearest(held[o], factor);
    return vec2(quotient(largest, 127), 0);
}

// int4 tries eight grids: two spacings at four shifts. It works on places from -SPAN to SPAN.
const float SPAN = 512;
const vec2 GRID_SLOPES = vec2(7.5, 7.875) / SPAN;
const vec4 GRID_SHIFTS = vec4(-0.375, -0.125, 0.125, 0.375);

vec4 onGrid(vec4 places, float slope, vec4 shifts) { return clamp(floor(places * slope + shifts), -8, 7); }

vec2 fitInt4(vec2 range, uint octets) {
    precise float width = max(range.y - range.x, 1), unit = width * (0.5 / SPAN);
    float factor = quotient(2 * SPAN, width), count = float(8 * octets);
    UNROLLED(o, HELD) held[o] = nearest(held[o] - range.x, factor) - SPAN;

    // The moments are the sums of the places and of sixteenths of their squares. The others have a sum for each grid.
    Octet moments = ZERO_OCTET, codes = ZERO_OCTET, squares = ZERO_OCTET, products = ZERO_OCTET;
    for (uint o = 0; o < HELD; o++) if (heldOctet(o) < octets) UNROLLED(i, 8) {
        float place = held[o][i / 4][i % 4];
        moments[0].xy += vec2(place, floor(place * place * 0.0625));
        UNROLLED(g, 2) {
            vec4 code = onGrid(vec4(place), GRID_SLOPES[g], GRID_SHIFTS);
            codes[g] += code, squares[g] += code * code, products[g] += code * place;
        }
    }
    moments = teamSum(moments), codes = teamSum(codes), squares = teamSum(squares), products = teamSum(products);
    float places = moments[0].x;

    // The best grid is the one whose codes correlate most with the places.
    float covariance = 0, variance = 1, codeSum = 0, slope = 0, shift = 0;
    UNROLLED(g, 2) UNROLLED(s, 4) {
        precise float c = count * products[g][s] - places * codes[g][s], v = count * squares[g][s] - codes[g][s] * codes[g][s];
        precise float challenger = c * c * variance, champion = covariance * covariance * v;
        if (challenger > champion) covariance = c, variance = v, codeSum = codes[g][s], slope = GRID_SLOPES[g], shift = GRID_SHIFTS[s];
    }
    UNROLLED(o, HELD) UNROLLED(i, 2) held[o][i] = onGrid(held[o][i], slope, vec4(shift));
    precise float spread = 16 * count * moments[0].y - places * places;
    precise float spacing = covariance > 0 ? quotient(spread, covariance) : 0, rest = places - spacing * codeSum;
    precise vec2 line = vec2(spacing * unit, (quotient(rest, count) + SPAN) * unit + range.x);
    return line;
}

// fitHeld replaces the held vector by its codes, and returns its scale word. `run`
// octets are transformed together.
uint fitHeld(uint codec, uint octets, uint run) {
    uint amax = 0;
    UNROLLED(o, HELD) amax = max(amax, largestMagnitude(held[o]));
    amax = teamMagnitude(amax);
    int exponent = int(amax >> 23) - 127;
    bool ordinary = exponent >= LEAST_FITTED_EXPONENT && amax != NOT_FINITE;
    exponent = ordinary ? exponent + 1 - FIXED_POINT_BITS : 0;
    UNROLLED(o, HELD) held[o] = ordinary ? nearest(held[o], powerOfTwo(-exponent)) : ZERO_OCTET;

    transformHeld(run);
    vec2 range = heldRange(octets), line = codec == INT8 ? fitInt8(range) : fitInt4(range, octets);
    line *= ordinary ? powerOfTwo(exponent - findMSB(8 * run)) : 0;
    if (amax == NOT_FINITE) return NAN_BITS;
    if (codec == INT8) return floatBitsToUint(line.x);
    return joinHalves(encode(BF16, line.yxyx)).x;
}

#endif
