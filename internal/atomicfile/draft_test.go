package atomicfile_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/atomicfile"
)

const writerVariable = "ATOMICFILE_TEST_WRITE"

// TestMain lets the test binary stand in for another writer, which copies its input to a file.
func TestMain(m *testing.M) {
	path := os.Getenv(writerVariable)
	if path == "" {
		os.Exit(m.Run())
	}
	err := atomicfile.Write(path, func(w io.Writer) error {
		fmt.Println("writing")
		_, err := io.Copy(w, os.Stdin)
		return err
	})
	if err != nil {
		os.Exit(1)
	}
}

// startWriter returns a process that is in the middle of writing path, and its input.
func startWriter(t *testing.T, path string) (*exec.Cmd, io.WriteCloser) {
	self, err := os.Executable()
	require.NoError(t, err)
	writer := exec.CommandContext(t.Context(), self)
	writer.Env = append(os.Environ(), writerVariable+"="+path)
	input, err := writer.StdinPipe()
	require.NoError(t, err)
	output, err := writer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, writer.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	return writer, input
}

func TestOnlyAKilledWritersDraftIsRemoved(t *testing.T) {
	t.Chdir(t.TempDir())
	// A draft with no lock file may belong to a writer that cannot lock.
	want := map[string]string{".partial-" + strings.Repeat("A", 26): "unlocked", ".partial-notes": "mine", ".partial-notes.lock": "mine"}
	for name, text := range want {
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
	live, input := startWriter(t, "live")
	killed, _ := startWriter(t, "killed")
	require.NoError(t, killed.Process.Kill())
	require.Error(t, killed.Wait())
	left, err := filepath.Glob(".partial-*")
	require.NoError(t, err)
	require.Len(t, left, len(want)+4, "a draft and a lock for each writer")

	require.NoError(t, atomicfile.WriteBytes("next", []byte("first")))
	_, err = io.WriteString(input, "second")
	require.NoError(t, err)
	require.NoError(t, input.Close())
	require.NoError(t, live.Wait())
	want["next"], want["live"] = "first", "second"
	assert.Equal(t, want, contents(t, "."))
}

func TestWritersInOneFolderKeepTheirDrafts(t *testing.T) {
	folder, want := t.TempDir(), map[string]string{}
	var writers sync.WaitGroup
	for _, name := range strings.Split("abcdefgh", "") {
		want[name] = name
		writers.Go(func() {
			for range 25 {
				assert.NoError(t, atomicfile.WriteBytes(filepath.Join(folder, name), []byte(name)))
			}
		})
	}
	writers.Wait()
	assert.Equal(t, want, contents(t, folder))
}

func TestWriteViaKeepsTheDraftAway(t *testing.T) {
	scratch, folder := t.TempDir(), t.TempDir()
	require.NoError(t, atomicfile.WriteVia(scratch, filepath.Join(folder, "out"), func(w io.Writer) error {
		assert.Empty(t, contents(t, folder))
		_, err := io.WriteString(w, "text")
		return err
	}))
	assert.Equal(t, map[string]string{"out": "text"}, contents(t, folder))
	assert.Empty(t, contents(t, scratch))
}
