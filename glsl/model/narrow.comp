// narrow.comp: turns tokens into the f16 operand of matmul_matrix.comp, once for all its
// tiles. Each is divided by its root mean square, which is its normalization or else brings
// it into f16's range: activations can be far larger than that. A workgroup takes a token.
// Its row ends with zeros, and the last word is the factor that the results are owed.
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

shared float teamSquares[TEAMS];

void main() {
    uint token = gl_WorkGroupID.y;
    Column squares;
    squares.row[0] = 0;
    for (uint octet = laneIndex(); octet < octets; octet += WIDTH) {
        Octet x = inputs[token * octets + octet];
        squares.row[0] += dot(x[0], x[0]) + dot(x[1], x[1]);
    }
    UNROLLED(bit, TEAM_BITS) addLaneXor(squares, 1u << bit);
    if (teamLane() == 0) teamSquares[teamIndex()] = squares.row[0];
    barrier();
    float mean = 0;
    UNROLLED(team, TEAMS) mean += teamSquares[team] / float(octets * 8);
    float size = NORM ? sqrt(mean + epsilon) : max(sqrt(mean), 1e-30);

    for (uint octet = laneIndex(); octet < octets; octet += WIDTH) {
        Octet x = inputs[token * octets + octet] * (1 / size);
        halves[token * tokenQuads + octet] = halvesOf(NORM ? matrixCompMult(x, gains[octet]) : x);
    }
    for (uint quad = octets + laneIndex(); quad < tokenQuads; quad += WIDTH)
        halves[token * tokenQuads + quad] = uvec4(0, 0, 0, quad + 1 < tokenQuads ? 0 : floatBitsToUint(NORM ? 1 : size));
}
