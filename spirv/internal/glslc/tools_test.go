package glslc_test

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/spirv"
	"github.com/vkattn/vkattn/spirv/internal/glslc"
)

func TestOptimizeKeepsTheInterfaceAndUnrollHints(t *testing.T) {
	unit, err := glslc.Gather("loop", []byte(`#version 450
#extension GL_EXT_control_flow_attributes : require
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(constant_id = 1) const uint N = 4;
layout(constant_id = 2) const float IDLE = 2;
layout(binding = 0) buffer Used { float x[]; };
layout(binding = 0) buffer Alias { vec4 y[]; };
layout(binding = 1) readonly buffer Unused { float z[]; };
layout(push_constant) uniform Push { uint idle; uint at; };
float square(float v) { return v * v; }
void main() {
    float held[N > 2 ? N / 2 : 1];
    [[unroll]] for (uint i = 0; i < N / 2; i++) held[i] = square(x[i]);
    x[0] = held[at];
}`))
	require.NoError(t, err)
	plain, err := unit.Compile(t.Context(), nil)
	require.NoError(t, err)
	optimized, err := glslc.Optimize(t.Context(), plain)
	require.NoError(t, err)

	before, err := spirv.Parse(plain)
	require.NoError(t, err)
	after, err := spirv.Parse(optimized)
	require.NoError(t, err)
	assert.Equal(t, before.Bindings(), after.Bindings())
	assert.Equal(t, before.Constants(), after.Constants())
	assert.Equal(t, before.Push(), after.Push())
	assert.Equal(t, [3]int{64, 1, 1}, after.WorkgroupSize(nil))

	disassemble := exec.CommandContext(t.Context(), "spirv-dis", "-")
	disassemble.Stdin = bytes.NewReader(optimized)
	text, err := disassemble.Output()
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(string(text), " Unroll"))
	assert.NotContains(t, string(text), "OpFunctionCall")
}

func TestOptimizeRefusesDamagedCode(t *testing.T) {
	_, err := glslc.Optimize(t.Context(), make([]byte, 64))
	assert.ErrorContains(t, err, "spirv-opt")
}
