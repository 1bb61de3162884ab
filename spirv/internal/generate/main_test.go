package main

import (
	"io/fs"
	"log"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/spirv/internal/kernels"
)

func TestGenerate(t *testing.T) {
	root := t.TempDir()
	good := &fstest.MapFile{Data: []byte("#version 450\nvoid main() {}\n")}
	require.NoError(t, os.CopyFS(root, fstest.MapFS{
		"glsl/broken.comp":        {Data: []byte("#version 450\nvoid main() { oops; }\n")},
		"glsl/first.comp":         good,
		"glsl/folder/second.comp": good,
		"spirv/modules/gone.spv":  {},
	}))
	tree := kernels.In(root)
	var output strings.Builder
	progress := log.New(&output, "", 0)

	require.NoError(t, generate(t.Context(), tree, []string{"first"}, false, progress))
	assert.Equal(t, "built first\n", output.String())

	output.Reset()
	assert.ErrorContains(t, generate(t.Context(), tree, nil, false, progress), "broken.comp:2")
	assert.Equal(t, "built second\nremoving gone.spv\n", output.String())
	files, err := fs.Glob(os.DirFS(tree.Modules), "*")
	require.NoError(t, err)
	assert.Equal(t, []string{"first.spv", "first.sum", "second.spv", "second.sum"}, files)

	assert.ErrorContains(t, generate(t.Context(), tree, []string{"absent"}, false, progress), "absent.comp")
}
