// hadamard.glsl: the Hadamard transform, which spreads a vector's outliers over all its
// elements. Element i becomes the sum over j of x[j], negated where i & j has an odd
// number of bits set. It is not normalised: applied twice, it multiplies by its order.
// Reference: hadamard in internal/reference.
#ifndef HADAMARD_GLSL
#define HADAMARD_GLSL

#include "shared/octet.glsl"

// hadamardOctet is the transform of order 8.
Octet hadamardOctet(Octet x) {
    UNROLLED(i, 2) {
        x[i] = x[i].xxzz + x[i].yyww * vec4(1, -1, 1, -1);
        x[i] = x[i].xyxy + x[i].zwzw * vec4(1, 1, -1, -1);
    }
    return Octet(x[0] + x[1], x[0] - x[1]);
}

// HADAMARD_IN_LANE transforms each run of RUN octets, a power of two, among the COUNT of the array X.
#define HADAMARD_IN_LANE(X, COUNT, RUN)                                           \
    {                                                                             \
        UNROLLED(o, COUNT) X[o] = hadamardOctet(X[o]);                            \
        UNROLLED(bit, LOG2(RUN)) UNROLLED(o, COUNT) if ((o >> bit & 1) != 0) {    \
            Octet first = X[o - (o & 1u << bit)];                                 \
            X[o - (o & 1u << bit)] = first + X[o], X[o] = first - X[o];           \
        }                                                                         \
    }

#endif
