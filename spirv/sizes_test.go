package spirv

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSharedBytes(t *testing.T) {
	const prelude = `#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(constant_id = 0) const int N = 3;
`
	for _, c := range []struct {
		declarations string
		n            int32
		want         int
	}{
		{"shared bool a; shared float b[N];", 5, 4 + 20},
		{"shared float a; shared vec4 b;", 0, 32},
		{"shared vec3 a[N];", 2, 32},
		{"shared vec3 a; shared float b;", 0, 16},
		{"shared mat3 a;", 0, 48},
		{"shared float16_t a[N]; shared uint64_t b;", 5, 24},
		{"struct S { vec2 v; float f; }; shared S a[N][2];", 3, 96},
		{"shared uint a[N == 0 ? 1 : 12 / N];", 0, 4},
		{"shared uint a[N % 5];", -7, 12}, // GLSL's % is OpSMod
		{"shared uint a[5 + N % -5];", 7, 8},
		{"shared uint a[int((int64_t(N) << 33) >> 32) + 9];", -2, 20},
		{"shared uint a[uint((uint64_t(N) * 0x100000001ul) >> 32)];", 6, 24},
		{"shared uint a[(ivec3(N, 2, 5).zxy * 2).y];", 7, 56},
	} {
		t.Run(c.declarations, func(t *testing.T) {
			m := compile(t, prelude+c.declarations+emptyMain)
			assert.Equal(t, c.want, m.SharedBytes(given(map[uint32]uint32{0: uint32(c.n)})))
		})
	}
}

// randomExpression expands each {u}, {i} and {b} into a uint, int or bool expression whose value GLSL defines.
// The right side of && and || stays simple, or glslc emits a branch and no constant.
func randomExpression(random *rand.Rand, kind byte, depth int) string {
	leaves := map[byte][]string{'u': {"U", "V", "3u"}, 'i': {"I", "J", "5"}, 'b': {"B"}}
	forms := map[byte][]string{
		'u': {
			"{u} + {u}", "{u} - {u}", "{u} * {u}", "{u} / ({u} | 1u)", "{u} % ({u} | 1u)", "{u} & {u}", "{u} ^ {u}", "~{u}",
			"{u} << ({u} & 31u)", "{u} >> ({u} & 31u)", "{b} ? {u} : {u}", "uint({i})", "uint({b})",
		},
		'i': {
			"{i} + {i}", "{i} - {i}", "{i} * {i}", "{i} / (({i} & 255) + 1)", "({i} & 4095) % (({i} & 15) + 1)", "-{i}",
			"{i} >> ({i} & 31)", "{b} ? {i} : {i}", "int({u})",
		},
		'b': {
			"{u} < {u}", "{u} <= {u}", "{u} > {u}", "{u} >= {u}", "{u} == {u}", "{i} < {i}", "{i} <= {i}", "{i} > {i}",
			"{i} >= {i}", "{i} != {i}", "{b} && B", "{b} || B", "{b} == {b}", "{b} != {b}", "!{b}", "bool({u})",
		},
	}
	if depth == 0 {
		return leaves[kind][random.IntN(len(leaves[kind]))]
	}
	pieces := strings.Split(forms[kind][random.IntN(len(forms[kind]))], "{")
	for i, piece := range pieces[1:] {
		pieces[i+1] = randomExpression(random, piece[0], random.IntN(depth)) + piece[2:]
	}
	return "(" + strings.Join(pieces, "") + ")"
}

// The reference is glslc, which folds the same expressions itself when the inputs are plain constants.
func TestExpressionsMatchTheCompiler(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	expressions := make([]string, 600)
	var declared, folded, stores strings.Builder
	for i := range expressions {
		expressions[i] = "uint" + randomExpression(random, "uib"[i%3], 3)
		fmt.Fprintf(&declared, "const uint R%d = %s;\n", i, expressions[i])
		fmt.Fprintf(&stores, "x = R%d;\n", i)
		fmt.Fprintf(&folded, "layout(constant_id = %d) const uint R%[1]d = %s;\n", i, expressions[i])
	}
	m := compile(t, `layout(constant_id = 0) const uint U = 1; layout(constant_id = 1) const uint V = 1;
layout(constant_id = 2) const int I = 1; layout(constant_id = 3) const int J = 1; layout(constant_id = 4) const bool B = true;
layout(binding = 0) buffer Out { uint x; };
`+declared.String()+"void main() {\n"+stores.String()+"}")
	const opStore = 62
	stored := instructions(m.Code(), opStore)
	require.Len(t, stored, len(expressions))

	for _, in := range []struct {
		u, v uint32
		i, j int32
		b    bool
	}{{0, 0, 0, 0, false}, {3, 64, 5, -7, true}, {0xfffffff0, 17, -100000, 99, false}, {1 << 31, 0xffffffff, -1, -1, true}} {
		want := compile(t, fmt.Sprintf("const uint U = %du, V = %du; const int I = %d, J = %d; const bool B = %t;\n",
			in.u, in.v, in.i, in.j, in.b)+folded.String()+emptyMain).Constants()
		require.Len(t, want, len(expressions))
		e := m.sizes.evaluate(given(map[uint32]uint32{0: in.u, 1: in.v, 2: uint32(in.i), 3: uint32(in.j), 4: uint32(truth(in.b))}))
		for i, expression := range expressions {
			require.Equal(t, value{bits: uint64(want[i].Default), width: 32}, e.values[stored[i][2]], "%s with %+v", expression, in)
		}
	}
}
