// fragments.glsl: which elements of a cooperative matrix this lane holds, on a device
// where probe_fragments.comp has found the pattern. K equals N.
//
// A team shares rows of a left operand or a sum, and columns of a right operand. Its
// lanes take turns along them, RUN elements at a time, and the teams take turns across.
// Reference: FragmentsOf in internal/profile.
#ifndef FRAGMENTS_GLSL
#define FRAGMENTS_GLSL

#include "shared/matrices.glsl"

layout(constant_id = 63) const uint RUN = 2;

const uint SUBGROUP_TEAMS = LANES / TEAM;
// A lane holds DEPTH elements of each of its HELD_ROWS rows, or of its HELD_COLUMNS columns.
const uint DEPTH = K / TEAM, HELD_ROWS = M / SUBGROUP_TEAMS, HELD_COLUMNS = N / SUBGROUP_TEAMS;

uint subgroupTeam() { return SUBGROUP_TEAMS == 1 ? 0 : gl_SubgroupInvocationID / TEAM; }

// across returns the team's i-th row or column, and along the place of the lane's i-th
// element in one. Both count on into the matrices that follow.
uint across(uint i) { return i * SUBGROUP_TEAMS + subgroupTeam(); }
uint along(uint i) { return (i / RUN * TEAM + teamLane()) * RUN + i % RUN; }

// inRow and inColumn return the index of the lane's element d of its row r, or of its column c.
uint inRow(uint r, uint d) { return (d / RUN * HELD_ROWS + r) * RUN + d % RUN; }
uint inColumn(uint c, uint d) { return c * DEPTH + d; }

#endif
