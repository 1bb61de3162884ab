// Package gguftest makes variants of GGUF files for tests.
package gguftest

import (
	"bytes"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/gguf"
)

// Changed copies a single file, with some keys set. A nil value removes the key, or the tensor, of that name.
func Changed(t testing.TB, path string, changes gguf.Metadata) string {
	t.Helper()
	file, err := gguf.Open(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	maps.Copy(file.Metadata, changes)
	maps.DeleteFunc(file.Metadata, func(_ string, value any) bool { return value == nil })

	var entries []gguf.Entry
	removed := slices.Collect(maps.Keys(changes))
	for _, name := range file.Names() {
		if slices.Contains(removed, name) {
			continue
		}
		tensor := file.Tensor(name)
		c, err := tensor.Codec()
		require.NoError(t, err)
		entries = append(entries, gguf.Entry{Name: name, Codec: c, Shape: tensor.Shape, Data: func(w io.Writer) error {
			_, err := io.Copy(w, io.NewSectionReader(tensor, 0, c.Bytes(tensor.Len())))
			return err
		}})
	}
	var out bytes.Buffer
	require.NoError(t, gguf.Write(&out, file.Metadata, entries...))
	changed := filepath.Join(t.TempDir(), filepath.Base(path))
	require.NoError(t, os.WriteFile(changed, out.Bytes(), 0o600))
	return changed
}
