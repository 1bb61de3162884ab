package abi

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGeneratedIncludesAreFresh(t *testing.T) {
	paths, err := filepath.Glob("../../glsl/generated/*")
	require.NoError(t, err)
	committed := map[string]string{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		committed[filepath.Base(path)] = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	assert.Equal(t, Files(), committed, "run `make generate`")
}
