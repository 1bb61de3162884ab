package atomicfile_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/atomicfile"
)

func contents(t *testing.T, folder string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestCreatesAndReplaces(t *testing.T) {
	t.Chdir(t.TempDir())
	name := strings.Repeat("n", 250) // leaves no room for a suffix
	require.NoError(t, atomicfile.WriteBytes(name, []byte("the first text")))
	require.NoError(t, atomicfile.WriteBytes(name, []byte("second")))
	assert.Equal(t, map[string]string{name: "second"}, contents(t, "."))
}

func TestFailureKeepsTheEarlierFile(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("out", []byte("earlier"), 0o600))
	failure := errors.New("no more data")
	failMidway := func(w io.Writer) error {
		_, err := w.Write(make([]byte, 1<<20))
		require.NoError(t, err)
		earlier, err := os.ReadFile("out")
		require.NoError(t, err)
		assert.Equal(t, "earlier", string(earlier))
		return failure
	}
	require.ErrorIs(t, atomicfile.Write("out", failMidway), failure)
	require.ErrorIs(t, atomicfile.Write("new", failMidway), failure)
	assert.Panics(t, func() { _ = atomicfile.Write("out", func(io.Writer) error { panic(failure) }) })
	assert.Equal(t, map[string]string{"out": "earlier"}, contents(t, "."))
}

func TestErrorsNameTheCause(t *testing.T) {
	t.Chdir(t.TempDir())
	require.EqualError(t, atomicfile.WriteBytes(".", nil), "writing .: it is a folder")
	require.ErrorContains(t, atomicfile.WriteBytes("", nil), "name is empty")

	err := atomicfile.WriteBytes("missing/out", nil)
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.Contains(t, err.Error(), "creating a file in missing")
	assert.NotContains(t, err.Error(), "partial")
	assert.Empty(t, contents(t, "."))
}
