//go:build unix

package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Signals need a process of their own.
func TestCtrlCEndsAReplyAndNotTheChat(t *testing.T) {
	const child = "VKATTN_TEST_CHAT"
	if args := os.Getenv(child); args != "" {
		os.Args = append(os.Args[:1], strings.Split(args, "\n")...)
		main()
	}
	// The schema keeps the reply going for minutes.
	args := tinyChat(t, "--conversation", filepath.Join(t.TempDir(), "talk"))
	config := filepath.Join(args[2], "config.json")
	data, err := os.ReadFile(config)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(config, []byte(strings.Replace(string(data), ": 128,", ": 100000,", 1)), 0o600))
	endless := append(slices.Clip(args), "--context", "100000", "--max-tokens", "100000", "--json-schema", savedAs(t, "file", `{"minLength": 1000000}`))

	chat := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	chat.Env = append(os.Environ(), child+"="+strings.Join(endless, "\n"))
	stdin, err := chat.StdinPipe()
	require.NoError(t, err)
	stdout, err := chat.StdoutPipe()
	require.NoError(t, err)
	var stderr strings.Builder
	chat.Stderr = &stderr
	require.NoError(t, chat.Start())
	replies := bufio.NewReader(stdout)
	for range 2 {
		_, err = io.WriteString(stdin, "hi\n")
		require.NoError(t, err)
		_, err = replies.ReadString('"')
		require.NoError(t, err)
		require.NoError(t, chat.Process.Signal(os.Interrupt))
		_, err = replies.ReadString('\n') // a JSON string holds none
		require.NoError(t, err)
	}
	require.NoError(t, stdin.Close())
	require.NoError(t, chat.Wait(), stderr.String())

	pipeIn(t, "")
	assert.Contains(t, call(t, args...).stderr, "with 4 messages")
}
