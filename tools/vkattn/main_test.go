package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An exit is what a command line leaves behind.
type exit struct {
	code           int
	stdout, stderr string
}

// call runs a command line in this process, under validation if the test run asks for it.
func call(t *testing.T, args ...string) exit {
	if len(args) > 1 && args[0] != "help" && os.Getenv("VKATTN_TEST_VALIDATE") == "1" {
		args = append([]string{args[0], "--validate"}, args[1:]...)
	}
	var stdout, stderr strings.Builder
	code := execute(t.Context(), args, &stdout, &stderr)
	return exit{code, stdout.String(), stderr.String()}
}

// callJSON decodes the one value that a successful command prints.
func callJSON[T any](t *testing.T, args ...string) (value T) {
	e := call(t, append(args, "--json")...)
	require.Equal(t, exitOK, e.code, e.stderr)
	require.NoError(t, json.Unmarshal([]byte(e.stdout), &value))
	return value
}

// fails wants an exit code, no result, and a short message with some text in it.
func (e exit) fails(t *testing.T, code int, text string) {
	t.Helper()
	assert.Equal(t, code, e.code, e.stderr)
	assert.Contains(t, e.stderr, text)
	assert.LessOrEqual(t, strings.Count(e.stderr, "\n"), 2, e.stderr)
	assert.Empty(t, e.stdout)
}

func TestHelpListsEveryCommand(t *testing.T) {
	require.Equal(t, exitUsage, call(t).code)
	overview := call(t, "--help").stdout
	for _, c := range commands() {
		require.Contains(t, overview, c.summary)
		help := call(t, c.name, "-h")
		require.Equal(t, exit{exitOK, help.stdout, ""}, call(t, "help", c.name))
		require.Contains(t, help.stdout, "--device INDEX|NAME")
	}
}

func TestWrongUsage(t *testing.T) {
	for line, want := range map[string]string{
		"attend":                             `"attend" is not a command`,
		"devices extra":                      `unexpected argument "extra"`,
		"run":                                "want one FILE",
		"run a b":                            "want one FILE",
		"run -- a --json":                    "want one FILE",
		"run a --colour":                     "not defined: --colour",
		"run a --kv":                         "needs an argument: --kv",
		"run a --kv i32":                     "want f32, f16, bf16, e4m3, e5m2, int8 or int4",
		"run a --causal false":               "write --causal=false",
		"run a --chunk 0":                    "from 1 to",
		"run a --chunk 2 --causal=false":     "needs a causal run",
		"run a --window -1":                  "from 0 to",
		"run a --block-size 1025":            "from 1 to 1024",
		"run a --scale nan":                  "finite",
		"run a --softcap -1":                 "0 or more",
		"run a --layout dnh":                 "want hnd, nhd or hdn",
		"run a --order sbhd":                 "want bhsd or bshd",
		"run a --impl cuda":                  "paged, reference",
		"run a --rope full":                  "want half or interleaved",
		"run a --rope-theta 5":               "need --rope",
		"run a --rope half --rope-dim 7":     "even",
		"run a --k-scale 1 --v-scale 1":      "need --kv e4m3",
		"run a --kv e4m3 --k-scale 1":        "give both",
		"run a --kv e4m3 --v-scale 0":        "above 0",
		"bench --option lanes":               "KEY=VALUE",
		"bench --q-heads 9 --kv-heads 2":     "not a multiple",
		"bench --q-len 9 --kv-len 8":         "at most --kv-len",
		"bench --shared-prefix 9 --kv-len 8": "at most --kv-len",
		"bench --shapes decode --kv e4m3":    "standard table",
		"bench --shapes encode":              "there are decode,",
		"bench --time -1s":                   "0 or more",
		"check --path nothing":               "portable",
	} {
		t.Run(line, func(t *testing.T) { call(t, strings.Fields(line)...).fails(t, exitUsage, want) })
	}
}

func TestVersion(t *testing.T) {
	require.Contains(t, call(t, "--version").stdout, runtime.Version())
	require.Equal(t, runtime.GOOS+"/"+runtime.GOARCH, callJSON[build](t, "version").System)
}

func TestDevices(t *testing.T) {
	listed := callJSON[[]map[string]any](t, "devices", "--device", "0")
	require.Len(t, listed, 1)
	require.Equal(t, true, listed[0]["chosen"])
	require.Contains(t, listed[0]["paths"], "portable")
	require.Contains(t, call(t, "devices").stdout, "0: "+listed[0]["name"].(string))
	call(t, "devices", "--device", "no such card").fails(t, exitFailed, "the devices are 0: ")
}

// The loader reads its environment once, so this test needs a process of its own.
func TestNoDriverSaysWhatToInstall(t *testing.T) {
	const child = "VKATTN_TEST_NO_DRIVER"
	if os.Getenv(child) != "" {
		call(t, "devices").fails(t, exitFailed, "install")
		return
	}
	missing := filepath.Join(t.TempDir(), "none.json")
	test := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	test.Env = append(os.Environ(), child+"=1", "VK_ICD_FILENAMES="+missing, "VK_DRIVER_FILES="+missing)
	output, err := test.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
