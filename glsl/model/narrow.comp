// narrow.comp: turns tokens into the f16 operand of matmul_matrix.comp, once for all its
// tiles. Each gets its gains, and is divided by the root mean square that it then has: activations
// and gains can be far beyond f16's range. A workgroup takes a token. Its row ends with zeros,
// and the last word is the factor that the results are owed, which includes its normalization.
// Reference: Linear in internal/reference.
#version 450

#include "shared/matrices.glsl"

layout(constant_id = 11) const bool NORM = false;

layout(push_constant) uniform Parameters {
    uint octets;     // of a token
    uint tokenQuads; // of its row
    float epsilon;
};

layout(binding = 0) restrict readonly buffer Inputs { Octet inputs[]; };
layout(binding = 1) restrict readonly buffer Gains { Octet gains[]; };
layout(binding = 2) restrict writeonly buffer Halves { uvec4 halves[]; };

shared vec2 teamSquares[TEAMS];

float squaresOf(Octet x) { return dot(x[0], x[0]) + dot(x[1], x[1]); }
Octet withGains(Octet x, uint octet) { return NORM ? matrixCompMult(x, gains[octet]) : x; }

void main() {
    uint token = gl_WorkGroupID.y;
    Column plain, gained; // sums of squares
    plain.row[0] = gained.row[0] = 0;
    for (uint octet = laneIndex(); octet < octets; octet += WIDTH) {
        Octet x = inputs[token * octets + octet];
        plain.row[0] += squaresOf(x), gained.row[0] += squaresOf(withGains(x, octet));
    }
    UNROLLED(bit, TEAM_BITS) addLaneXor(plain, 1u << bit), addLaneXor(gained, 1u << bit);
    if (teamLane() == 0) teamSquares[teamIndex()] = vec2(plain.row[0], gained.row[0]);
    barrier();
    vec2 means = vec2(0);
    UNROLLED(team, TEAMS) means += teamSquares[team] / float(octets * 8);
    float size = max(sqrt(means.y), 1e-30), owed = NORM ? size * inversesqrt(means.x + epsilon) : size;

    for (uint octet = laneIndex(); octet < octets; octet += WIDTH)
        halves[token * tokenQuads + octet] = halvesOf(withGains(inputs[token * octets + octet], octet) * (1 / size));
    for (uint quad = octets + laneIndex(); quad < tokenQuads; quad += WIDTH)
        halves[token * tokenQuads + quad] = uvec4(0, 0, 0, quad + 1 < tokenQuads ? 0 : floatBitsToUint(owed));
}
