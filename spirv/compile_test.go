package spirv

import (
	"context"
	"io/fs"
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func file(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }

func TestCompileWithDefinesAndIncludes(t *testing.T) {
	first := fstest.MapFS{
		"lib/size.glsl": file("#include \"y.glsl\"\n#include \"z.glsl\"\nlayout(local_size_x = X, local_size_y = Y, local_size_z = Z) in;\n"),
		"lib/y.glsl":    file("#ifndef Y\n#define Y 2\n#include \"y.glsl\"\n#endif\n"),
	}
	second := fstest.MapFS{"lib/size.glsl": file("#error hidden by the first\n"), "z.glsl": file("#define Z 5\n")}
	source := "\ufeff#version 450\r\n#ifndef EMPTY\r\n#include \"absent.glsl\"\r\n#endif\r\n#include <lib/size.glsl>\r\n" + emptyMain
	m, err := Compile(t.Context(), "-my shader", []byte(source), CompileOptions{
		Defines:  map[string]string{"X": "(1 + 2)", "EMPTY": ""},
		Includes: []fs.FS{first, second},
	})
	require.NoError(t, err)
	assert.Equal(t, "-my shader", m.Name())
	assert.Equal(t, [3]int{3, 2, 5}, m.WorkgroupSize(nil))
}

func TestCompileErrors(t *testing.T) {
	includes := CompileOptions{Includes: []fs.FS{fstest.MapFS{"bad.glsl": file("\n\nfloat f() { return nothing; }\n"), "folder/x": file("")}}}
	for _, c := range []struct {
		name, body string
		opts       CompileOptions
		is         error
		want       string
	}{
		{"undeclared", "void main() { oops = 1; }", CompileOptions{}, ErrCompile, "mine.comp:2: error: 'oops'"},
		{"in an include", "#include \"bad.glsl\"" + emptyMain, includes, ErrCompile, "bad.glsl:3: error: 'nothing'"},
		{"missing include", "#include \"absent.glsl\"" + emptyMain, includes, ErrCompile, "absent.glsl"},
		{"unreadable include", "#include \"folder\"" + emptyMain, includes, ErrCompile, "folder"},
		{"uniform", "layout(binding = 0) uniform U { uint x; };" + emptyMain, CompileOptions{}, ErrUnsupported, "mine.comp: "},
		{"macro name", emptyMain, CompileOptions{Defines: map[string]string{"A B": ""}}, ErrInvalid, `"A B"`},
		{"macro value", emptyMain, CompileOptions{Defines: map[string]string{"A": "1\n2"}}, ErrInvalid, `Defines["A"]`},
		{"nil includes", emptyMain, CompileOptions{Includes: []fs.FS{nil}}, ErrInvalid, "Includes[0]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := Compile(t.Context(), "mine.comp", []byte("#version 450\n"+c.body), c.opts)
			require.ErrorIs(t, err, c.is)
			assert.ErrorContains(t, err, c.want)
		})
	}
}

func TestCompileWithoutGlslc(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := Compile(t.Context(), "mine", nil, CompileOptions{})
	require.ErrorIs(t, err, ErrNoCompiler)
	assert.ErrorContains(t, err, "install the package glslc")
}

func TestCompileCanceled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Compile(ctx, "mine", []byte("#version 450"+emptyMain), CompileOptions{})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestCompileLeavesNoFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	compile(t, emptyMain)
	_, err := Compile(t.Context(), "mine", []byte("not GLSL"), CompileOptions{})
	require.ErrorIs(t, err, ErrCompile)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}
