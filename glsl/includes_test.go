package glsl_test

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/glsl"
	"github.com/vkattn/vkattn/spirv"
)

// documented uses every name that docs/own-kernels.md promises.
const documented = `#version 450
#include "shared/formats.glsl"
#include "shared/octet.glsl"
#include "shared/lanes.glsl"

layout(constant_id = 4) const uint TYPE = BF16;
DEFINE_INPUT(0, Source, source, TYPE, true, 1)
DEFINE_OUTPUT(1, Target, target, E4M3, false, 1)

void main() {
    Octet x = sourceOctet(8 * laneIndex(), 8);
    x[0] = decode(F16, encode(F16, x[0])) + decode(F32, encode(E5M2, x[1]));
    Column mine, theirs;
    mine.row[ROWS - 1] = sourceElement(teamIndex() * TEAM + teamLane());
    readLane(mine, WIDTH - 1, theirs);
    addLaneXor(theirs, 1);
    maxLaneXor(theirs, 2);
    targetStore(8 * laneIndex(), 8, x * theirs.row[0]);
}`

func TestDocumentedNamesCompile(t *testing.T) {
	for _, defines := range []map[string]string{nil, {"SUBGROUP": ""}} {
		options := spirv.CompileOptions{Defines: defines, Includes: []fs.FS{glsl.Includes()}}
		_, err := spirv.Compile(t.Context(), "documented", []byte(documented), options)
		require.NoError(t, err)
	}
}
