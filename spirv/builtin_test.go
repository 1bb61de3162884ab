package spirv

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// eachBuiltin runs a subtest for every embedded module.
func eachBuiltin(t *testing.T, test func(t *testing.T, m *Module)) {
	for file := range builtins() {
		t.Run(file, func(t *testing.T) {
			parts := strings.Split(file, ".")
			m, err := Builtin(parts[0], parts[1:]...)
			require.NoError(t, err)
			test(t, m)
		})
	}
}

func TestBuiltinIsParsedOnce(t *testing.T) {
	eachBuiltin(t, func(t *testing.T, m *Module) {
		parts := strings.Split(m.Name(), ".")
		slices.Reverse(parts[1:])
		again, err := Builtin(parts[0], parts[1:]...)
		require.NoError(t, err)
		assert.Same(t, m, again)
	})
}

func TestUnknownBuiltin(t *testing.T) {
	_, err := Builtin("nothing", "FAST")
	require.ErrorIs(t, err, ErrInvalid)
	assert.ErrorContains(t, err, `"nothing.FAST"`)
}

// Vulkan wants a cooperative matrix on 16 bytes, and aligns shared memory only to its elements.
func TestCooperativeMatricesGoThroughQuads(t *testing.T) {
	const opTypeVector, opTypePointer, opAccessChain, opLoadMatrix, opStoreMatrix = 23, 32, 65, 4457, 4458
	accesses := 0
	eachBuiltin(t, func(t *testing.T, m *Module) {
		code := m.Code()
		define := func(op uint32, at int, id uint32) []uint32 {
			all := instructions(code, op)
			i := slices.IndexFunc(all, func(in []uint32) bool { return in[at] == id })
			require.GreaterOrEqual(t, i, 0, "%%%d is no result of opcode %d", id, op)
			return all[i]
		}
		for op, pointerAt := range map[uint32]int{opLoadMatrix: 3, opStoreMatrix: 1} {
			for _, access := range instructions(code, op) {
				pointer := define(opTypePointer, 1, define(opAccessChain, 2, access[pointerAt])[1])
				assert.EqualValues(t, 4, define(opTypeVector, 1, pointer[3])[3], "words of an element")
				accesses++
			}
		}
	})
	assert.Positive(t, accesses)
}

func usesLooseFunctions(m *Module) bool {
	const opExtInst, round, roundEven, sin, cos, tan = 12, 1, 2, 13, 14, 15 // of GLSL.std.450
	return slices.ContainsFunc(instructions(m.Code(), opExtInst), func(in []uint32) bool {
		return slices.Contains([]uint32{round, roundEven, sin, cos, tan}, in[4])
	})
}

// Vulkan bounds the error of sin and cos only within [-pi, pi], and loosely even there.
// Lavapipe gets roundEven's ties wrong when its vectors are wider than the CPU's.
func TestBuiltinsAvoidLooseFunctions(t *testing.T) {
	for function, want := range map[string]bool{"sin": true, "cos": true, "round": true, "roundEven": true, "exp2": false} {
		m := compile(t, "layout(binding = 0) buffer B { float x; }; void main() { x = "+function+"(x); }")
		require.Equal(t, want, usesLooseFunctions(m), function)
	}
	eachBuiltin(t, func(t *testing.T, m *Module) {
		assert.False(t, usesLooseFunctions(m), "take angles from the host, and round with formats.glsl")
	})
}
