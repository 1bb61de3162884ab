//go:build unix

package atomicfile_test

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/atomicfile"
)

func mode(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Lstat(path)
	require.NoError(t, err)
	return info.Mode()
}

func TestPermissions(t *testing.T) {
	t.Chdir(t.TempDir())
	defer syscall.Umask(syscall.Umask(0o027))
	require.NoError(t, atomicfile.WriteBytes("out", nil))
	assert.Equal(t, fs.FileMode(0o640), mode(t, "out"), "a new file follows the umask")

	require.NoError(t, os.Chmod("out", 0o664))
	require.NoError(t, atomicfile.WriteBytes("out", nil))
	assert.Equal(t, fs.FileMode(0o664), mode(t, "out"), "a replaced file keeps its own")
}

func TestLinksStayLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("store/links", 0o700))
	require.NoError(t, os.Mkdir("store/data", 0o700))
	require.NoError(t, os.Symlink("store/links", "shortcut"))
	require.NoError(t, os.Symlink("../data/out", "store/links/out"))
	for _, text := range []string{"through a dangling link", "through a live link"} {
		require.NoError(t, atomicfile.WriteBytes("shortcut/out", []byte(text)))
		assert.Equal(t, map[string]string{"out": text}, contents(t, "store/data"))
		assert.Equal(t, fs.ModeSymlink, mode(t, "shortcut/out").Type())
	}

	require.NoError(t, os.Symlink("loop", "loop"))
	require.ErrorIs(t, atomicfile.WriteBytes("loop", nil), syscall.ELOOP)
}

func TestNamedPipeIsWrittenInPlace(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, syscall.Mkfifo("pipe", 0o600))
	received := make(chan []byte)
	go func() {
		data, _ := os.ReadFile("pipe")
		received <- data
	}()
	require.NoError(t, atomicfile.WriteBytes("pipe", []byte("streamed")))
	require.Equal(t, fs.ModeNamedPipe, mode(t, "pipe").Type())
	assert.Equal(t, "streamed", string(<-received))
}

// A shell's "> log" makes /dev/stdout a link to a descriptor of a regular file.
func TestRedirectedOutputKeepsItsOrder(t *testing.T) {
	t.Chdir(t.TempDir())
	log, err := os.Create("log")
	require.NoError(t, err)
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = log
	require.NoError(t, os.Symlink(fmt.Sprintf("/dev/fd/%d", log.Fd()), "stdout"))

	_, err = log.WriteString("before ")
	require.NoError(t, err)
	require.NoError(t, atomicfile.WriteBytes("stdout", []byte("during")))
	_, err = log.WriteString(" after")
	require.NoError(t, err)
	require.NoError(t, log.Close())

	data, err := os.ReadFile("log")
	require.NoError(t, err)
	assert.Equal(t, "before during after", string(data))
}
