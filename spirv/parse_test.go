package spirv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/spirv/internal/glslc"
)

func TestInterface(t *testing.T) {
	plain := interfaceModule(t).Code()
	optimized, err := glslc.Optimize(t.Context(), toBytes(binary.LittleEndian, plain))
	require.NoError(t, err)
	for name, code := range map[string][]byte{
		"plain":      toBytes(binary.LittleEndian, plain),
		"big-endian": toBytes(binary.BigEndian, plain),
		"optimized":  optimized,
	} {
		t.Run(name, func(t *testing.T) {
			m, err := Parse(code)
			require.NoError(t, err)
			assert.Equal(t, []Binding{
				{0, []string{"Quads", "Words"}, true, false, false},
				{1, []string{"Mixed"}, true, true, false},
				{3, []string{"Out"}, false, true, false},
				{4, []string{"New", "Old"}, true, true, false},
			}, m.Bindings())
			assert.Equal(t, []Constant{
				{0, "WIDTH", Uint, 64},
				{1, "DEPTH", Uint, 10},
				{2, "WIDE", Bool, 1},
				{3, "SHIFT", Int, 0xfffffffe},
				{5, "SCALE", Float, math.Float32bits(1.5)},
				{9, "local_size_z", Uint, 1},
			}, m.Constants())
			assert.Equal(t, []Field{
				{"n", 0, Uint},
				{"address[0]", 8, Uint}, {"address[1]", 12, Uint},
				{"weights[0]", 16, Float}, {"weights[1]", 20, Float},
				{"pointer[0]", 24, Uint}, {"pointer[1]", 28, Uint},
				{"big[0]", 32, Uint}, {"big[1]", 36, Uint},
				{"span.from", 40, Int}, {"span.to", 44, Uint},
				{"flag", 64, Uint},
			}, m.Push())
			assert.Equal(t, 68, m.PushSize())
			// Shader, Int64, GroupNonUniform, GroupNonUniformShuffle, PhysicalStorageBufferAddresses.
			assert.Equal(t, []uint32{1, 11, 61, 65, 5347}, m.Capabilities())

			assert.Equal(t, [3]int{64, 2, 1}, m.WorkgroupSize(nil))
			assert.Equal(t, [3]int{8, 2, 3}, m.WorkgroupSize(given(map[uint32]uint32{0: 8, 9: 3})))
			assert.Equal(t, 16*3*64, m.SharedBytes(nil))
			assert.Equal(t, 16*5*8, m.SharedBytes(given(map[uint32]uint32{0: 8, 1: 17})))
			assert.Equal(t, 16, m.SharedBytes(given(map[uint32]uint32{2: 0})))
			assert.Equal(t, 16*3*64, m.SharedBytes(given(map[uint32]uint32{2: 4})), "any word but 0 is true")
			assert.Equal(t, math.MaxInt32, m.SharedBytes(given(map[uint32]uint32{0: 1 << 30})))
		})
	}
}

// A driver reads the default from the code, where glslc wrote 1 for local_size_x_id.
func TestWorkgroupDefaultIsInTheCode(t *testing.T) {
	m := compile(t, "layout(local_size_x_id = 0) in; layout(constant_id = 0) const uint WIDTH = 48;"+emptyMain)
	constants := instructions(m.Code(), opSpecConstant)
	require.GreaterOrEqual(t, len(constants), 2)
	for _, in := range constants {
		assert.EqualValues(t, 48, in[3])
	}
}

func TestShaderWithNoInterface(t *testing.T) {
	m := compile(t, "layout(local_size_x = 3, local_size_z = 5) in;"+emptyMain)
	assert.Empty(t, m.Bindings())
	assert.Empty(t, m.Constants())
	assert.Zero(t, m.PushSize())
	assert.Zero(t, m.SharedBytes(nil))
	assert.Equal(t, [3]int{3, 1, 5}, m.WorkgroupSize(nil))
}

func TestModuleIsImmutable(t *testing.T) {
	code := toBytes(binary.LittleEndian, interfaceModule(t).Code())
	want, err := Parse(code)
	require.NoError(t, err)
	m, err := Parse(code)
	require.NoError(t, err)
	clear(code)
	clear(m.Code())
	clear(m.Bindings()[0].Names)
	clear(m.Bindings())
	clear(m.Constants())
	clear(m.Push())
	clear(m.Capabilities())
	assert.Equal(t, want, m)
}

// runGlslc compiles as users do by themselves.
func runGlslc(t *testing.T, body string, flags ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "glslc", slices.Concat([]string{"-fshader-stage=compute"}, flags, []string{"-", "-o", "-"})...)
	cmd.Stdin = strings.NewReader("#version 450\n" + body)
	code, err := cmd.Output()
	require.NoError(t, err)
	return code
}

const userShader = `layout(local_size_x_id = 2, local_size_y = 4) in;
layout(binding = 1) writeonly buffer Out { uint values[]; };
void main() { values[0] = 1; }`

func TestModulesFromOtherFlags(t *testing.T) {
	for _, flags := range []string{"--target-env=vulkan1.0", "--target-env=vulkan1.2", "--target-env=vulkan1.3", "-O -g"} {
		t.Run(flags, func(t *testing.T) {
			m, err := Parse(runGlslc(t, userShader, strings.Fields(flags)...))
			require.NoError(t, err)
			assert.Equal(t, []Binding{{1, []string{"Out"}, false, true, false}}, m.Bindings())
			assert.Equal(t, []Constant{{2, "local_size_x", Uint, 1}}, m.Constants())
			assert.Equal(t, [3]int{7, 4, 1}, m.WorkgroupSize(given(map[uint32]uint32{2: 7})))
		})
	}
}

const texels = "layout(binding = 3, rgba32ui) readonly uniform uimageBuffer Table;"

func TestTexelBinding(t *testing.T) {
	assert.Equal(t, []Binding{{Index: 3, Names: []string{"Table"}, Read: true, Texels: true}}, compile(t, texels+emptyMain).Bindings())
}

func TestUnsupportedModules(t *testing.T) {
	for _, c := range []struct{ name, body, flags, want string }{
		{"stripped", userShader, "-O", "needs -g"},
		{"fragment", emptyMain, "-fshader-stage=fragment", "not a compute shader"},
		{"second set", "layout(set = 1, binding = 0) buffer B { uint x; };" + emptyMain, "", "set 1"},
		{"huge binding", "layout(binding = 5000) buffer B { uint x; };" + emptyMain, "", "limit of 1023"},
		{"uniform", "layout(binding = 2) uniform B { uint x; };" + emptyMain, "", "binding 2 is not a storage buffer"},
		{"sampler", "layout(binding = 0) uniform sampler2D s;" + emptyMain, "", "not a storage buffer"},
		{"written texels", "layout(binding = 0, rgba32ui) uniform uimageBuffer t;" + emptyMain, "", "not a storage buffer"},
		{"narrow texels", "layout(binding = 0, r32ui) readonly uniform uimageBuffer t;" + emptyMain, "", "not a storage buffer"},
		{"texels over a block", texels + "layout(binding = 3) buffer B { uint x; };" + emptyMain, "", "both a buffer block and an image"},
		{"descriptor array", "layout(binding = 0) buffer B { uint x; } b[2];" + emptyMain, "", "array of descriptors"},
		{"double constant", "layout(constant_id = 0) const double D = 1.0;" + emptyMain, "", "constant D"},
		{"push matrix", "layout(push_constant) uniform P { mat2 m; };" + emptyMain, "", `"m"`},
		{"push too large", "layout(push_constant) uniform P { uint x[100000]; };" + emptyMain, "", "4096 bytes"},
		{"push sized by a constant", "layout(constant_id = 0) const int N = 2; layout(push_constant) uniform P { uint x[N]; };" + emptyMain, "", "fixed array"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := Parse(runGlslc(t, c.body, strings.Fields(c.flags)...))
			require.ErrorIs(t, err, ErrUnsupported)
			assert.ErrorContains(t, err, c.want)
		})
	}
}

func TestEntryPointMustBeMain(t *testing.T) {
	_, err := Parse(bytes.ReplaceAll(runGlslc(t, emptyMain), []byte("main"), []byte("work")))
	require.ErrorIs(t, err, ErrUnsupported)
	assert.ErrorContains(t, err, `"work"`)
}

func TestForeignFiles(t *testing.T) {
	header := []uint32{magic, 0x10300, 0, 9, 0}
	for want, code := range map[string][]byte{
		"0 bytes":            nil,
		"Compile takes GLSL": []byte("#version 450\nvoid main() {}\n"),
		"magic number":       make([]byte, 64),
		"has only 0 words":   toBytes(binary.LittleEndian, slices.Concat(header, []uint32{0})),
		"has only 2 words":   toBytes(binary.LittleEndian, slices.Concat(header, []uint32{2<<16 | opVariable, 1})),
		"defined twice":      toBytes(binary.LittleEndian, slices.Concat(header, []uint32{2<<16 | opTypeBool, 1, 2<<16 | opTypeBool, 1})),
	} {
		_, err := Parse(code)
		require.ErrorIs(t, err, ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryCutIsRefused(t *testing.T) {
	m := compile(t, "layout(binding = 0) buffer B { uint x; }; void helper() { x = 1; } void main() { helper(); }")
	code := toBytes(binary.LittleEndian, m.Code())
	for n := range code {
		_, err := Parse(code[:n])
		require.ErrorIs(t, err, ErrInvalid, "%d of %d bytes", n, len(code))
	}
}

// checkAnyCode holds for all input: Parse refuses it with a known error, or
// gives a consistent module, whose own code parses to the same module.
func checkAnyCode(t *testing.T, code []byte, specialized uint32) {
	m, err := Parse(code)
	if err != nil {
		require.True(t, errors.Is(err, ErrInvalid) || errors.Is(err, ErrUnsupported), "%v", err)
		return
	}
	value := func(uint32) (uint32, bool) { return specialized, true }
	size := m.WorkgroupSize(value)
	require.GreaterOrEqual(t, min(size[0], size[1], size[2], m.SharedBytes(value)), 0)
	end := 0
	for _, field := range m.Push() {
		require.GreaterOrEqual(t, field.Offset, end)
		end = field.Offset + 4
	}
	require.Equal(t, end, m.PushSize())
	again, err := Parse(toBytes(binary.LittleEndian, m.Code()))
	require.NoError(t, err)
	require.Equal(t, m, again)
}

// Small operands are mostly valid IDs, so this makes cycles and wrong types that byte fuzzing rarely finds.
func TestRewiredModules(t *testing.T) {
	original := interfaceModule(t).Code()
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		words := slices.Clone(original)
		for range 1 + random.IntN(4) {
			words[random.IntN(len(words))] = random.Uint32N(original[3])
		}
		checkAnyCode(t, toBytes(binary.LittleEndian, words), random.Uint32()>>random.IntN(33))
	}
}

func FuzzParse(f *testing.F) {
	f.Add(toBytes(binary.LittleEndian, interfaceModule(f).Code()), uint32(7))
	f.Add(toBytes(binary.BigEndian, compile(f, userShader).Code()), uint32(0))
	f.Fuzz(checkAnyCode)
}

func TestKindString(t *testing.T) {
	for kind, want := range map[Kind]string{Bool: "bool", Uint: "uint", Int: "int", Float: "float", 0: "Kind(0)"} {
		assert.Equal(t, want, kind.String())
	}
}
