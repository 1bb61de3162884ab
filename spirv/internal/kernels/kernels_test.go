package kernels

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/spirv"
)

func TestCommittedModulesAreFresh(t *testing.T) {
	const cure = "run: go generate ./spirv"
	tree := In("../../..")
	names, err := tree.Names()
	require.NoError(t, err)
	for _, name := range names {
		assert.NoError(t, tree.Check(name), cure)
	}
	orphans, err := tree.Orphans()
	require.NoError(t, err)
	assert.Empty(t, orphans, cure)
}

const source = `#version 450
// Variants: WIDE TALL
#include "outer.glsl"
layout(local_size_x = X, local_size_y = Y) in;
void main() {}
`

const inner = `#if WIDE
#define X 8
#else
#define X 1
#endif
#ifdef TALL
#define Y 4
#else
#define Y 1
#endif
`

func put(t *testing.T, dir, name, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func get(t *testing.T, dir, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(text)
}

func TestTree(t *testing.T) {
	original := Tree{t.TempDir(), t.TempDir()}
	put(t, original.Sources, "k.comp", source)
	put(t, original.Sources, "outer.glsl", "#include \"inner.glsl\"\n")
	put(t, original.Sources, "inner.glsl", inner)
	require.Error(t, original.Check("k"))
	built, err := original.Build(t.Context(), "k", false)
	require.NoError(t, err)
	require.True(t, built)

	run := func(name string, test func(t *testing.T, tree Tree)) {
		t.Run(name, func(t *testing.T) {
			tree := Tree{t.TempDir(), t.TempDir()}
			require.NoError(t, os.CopyFS(tree.Sources, os.DirFS(original.Sources)))
			require.NoError(t, os.CopyFS(tree.Modules, os.DirFS(original.Modules)))
			require.NoError(t, tree.Check("k"))
			test(t, tree)
		})
	}
	run("a module for every subset", func(t *testing.T, tree Tree) {
		for file, want := range map[string][3]int{
			"k.spv": {1, 1, 1}, "k.WIDE.spv": {8, 1, 1}, "k.TALL.spv": {1, 4, 1}, "k.TALL.WIDE.spv": {8, 4, 1},
		} {
			m, err := spirv.Parse([]byte(get(t, tree.Modules, file)))
			require.NoError(t, err)
			assert.Equal(t, want, m.WorkgroupSize(nil), file)
		}
	})
	run("fresh modules need no compiler", func(t *testing.T, tree Tree) {
		t.Setenv("PATH", t.TempDir())
		built, err := tree.Build(t.Context(), "k", false)
		require.NoError(t, err)
		assert.False(t, built)
		_, err = tree.Build(t.Context(), "k", true)
		assert.ErrorContains(t, err, "install the package glslc")
	})
	run("CRLF and unrelated files do not matter", func(t *testing.T, tree Tree) {
		crlf := strings.NewReplacer("\n", "\r\n").Replace
		put(t, tree.Sources, "k.comp", crlf(source))
		put(t, tree.Sources, "inner.glsl", crlf(inner))
		put(t, tree.Modules, "k.sum", crlf(get(t, tree.Modules, "k.sum")))
		put(t, tree.Sources, "other.glsl", "")
		assert.NoError(t, tree.Check("k"))
	})
	run("changed kernel", func(t *testing.T, tree Tree) {
		put(t, tree.Sources, "k.comp", source+"\n")
		assert.Error(t, tree.Check("k"))
	})
	run("changed include of an include", func(t *testing.T, tree Tree) {
		put(t, tree.Sources, "inner.glsl", strings.Replace(inner, "8", "9", 1))
		assert.Error(t, tree.Check("k"))
	})
	run("missing module", func(t *testing.T, tree Tree) {
		require.NoError(t, os.Remove(filepath.Join(tree.Modules, "k.TALL.spv")))
		assert.ErrorContains(t, tree.Check("k"), "k.TALL.spv")
	})
	run("replaced module", func(t *testing.T, tree Tree) {
		put(t, tree.Modules, "k.TALL.spv", get(t, tree.Modules, "k.spv"))
		assert.Error(t, tree.Check("k"))
	})
	run("orphans", func(t *testing.T, tree Tree) {
		put(t, tree.Sources, "k.comp", strings.Replace(source, " TALL", "", 1))
		put(t, tree.Modules, "gone.sum", "")
		put(t, tree.Modules, "old-name.spv", "")
		put(t, tree.Modules, "README.md", "")
		orphans, err := tree.Orphans()
		require.NoError(t, err)
		assert.Equal(t, []string{"gone.sum", "k.TALL.WIDE.spv", "k.TALL.spv", "old-name.spv"}, orphans)
	})
	run("alternatives are never built together", func(t *testing.T, tree Tree) {
		put(t, tree.Sources, "k.comp", strings.Replace(source, "WIDE TALL", "WIDE|TALL", 1))
		orphans, err := tree.Orphans()
		require.NoError(t, err)
		assert.Equal(t, []string{"k.TALL.WIDE.spv"}, orphans)
	})
	run("a broken variant changes no file", func(t *testing.T, tree Tree) {
		put(t, tree.Sources, "inner.glsl", "#define X 2\n#ifndef TALL\n#define Y 2\n#endif\n")
		_, err := tree.Build(t.Context(), "k", false)
		require.ErrorContains(t, err, "k.TALL.spv")
		put(t, tree.Sources, "inner.glsl", inner)
		assert.NoError(t, tree.Check("k"))
	})
	run("one name in two folders", func(t *testing.T, tree Tree) {
		require.NoError(t, os.Mkdir(filepath.Join(tree.Sources, "other"), 0o700))
		put(t, tree.Sources, "other/k.comp", source)
		assert.ErrorContains(t, tree.Check("k"), "same name")
	})
	run("bad variant lines", func(t *testing.T, tree Tree) {
		put(t, tree.Sources, "k.comp", "// Variants: A, B\n")
		assert.ErrorContains(t, tree.Check("k"), `"A,"`)
		put(t, tree.Sources, "k.comp", "// Variants: A B C D E F\n")
		assert.ErrorContains(t, tree.Check("k"), "limit of 5")
	})
}
