package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// forChat returns a copy of a model, with a tokenizer of lower-case letters.
func forChat(t *testing.T, model string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(model)))
	require.NoError(t, os.CopyFS(dir, os.DirFS("../../model/testdata/chat")))
	return dir
}

// tinyChat returns the arguments of a chat with the tiny model.
func tinyChat(t *testing.T, args ...string) []string {
	dir := forChat(t, tinyLlama)
	return append([]string{"chat", "--model", dir, "--kv", "f32", "--block-size", "4", "--max-tokens", "5"}, args...)
}

func TestChatGoesOnFromItsFile(t *testing.T) {
	sampled := tinyChat(t, "--system", "be kind", "--temperature", "1")
	pipeIn(t, "\uFEFFale\r\n\r\n/map\r\n/exit\r\nunsaid\r\n")
	whole := callJSON[[]turn](t, append(sampled, "--prompt", "hi")...)
	require.Len(t, whole, 3)
	assert.Equal(t, []string{"hi", "ale", "/map"}, []string{whole[0].Message, whole[1].Message, whole[2].Message})

	first := callJSON[[]completion](t, append([]string{"generate", "--prompt", "hi"}, sampled[1:]...)...)
	assert.Equal(t, first[0].OutputIDs, whole[0].OutputIDs)

	kept := append(slices.Clip(sampled), "--conversation", savedAs(t, "empty", ""))
	pipeIn(t, "hi\nale\noops\n/undo\n")
	e := call(t, kept...)
	require.Equal(t, exitOK, e.code, e.stderr)
	assert.True(t, strings.HasPrefix(e.stdout, whole[0].Text+"\n"+whole[1].Text+"\n"), e.stdout)
	pipeIn(t, "/map")
	assert.Equal(t, whole[2:], callJSON[[]turn](t, kept...))
}

func TestChatOutlivesItsContextAndBadMessages(t *testing.T) {
	pipeIn(t, strings.Repeat("hi\n", 6)+strings.Repeat("x", 50)+"\n\xff\nhi\n")
	e := call(t, tinyChat(t, "--context", "40", "--max-tokens", "8", "--json-schema", savedAs(t, "file", `{"const": "ok"}`))...)
	assert.Equal(t, strings.Fields(strings.Repeat(`"ok" `, 7)), strings.Fields(e.stdout))
	assert.Equal(t, exitFailed, e.code)
	for _, want := range []string{"the conversation holds 40", "not UTF-8", "2 of the messages got no reply"} {
		assert.Contains(t, e.stderr, want)
	}
}

func TestChatTakesItsStatesFromTheFlag(t *testing.T) {
	dir := forChat(t, "../../model/testdata/tiny/qwen35")
	pipeIn(t, "hi\n")
	call(t, "chat", "--model", dir, "--max-tokens", "1", "--beams", "2", "--states", "3").fails(t, exitFailed, "the generator has 3 States")
}

func TestChatLeavesABadFileAlone(t *testing.T) {
	pipeIn(t, "hi\n")
	notes := savedAs(t, "file", "my notes, which are no conversation")
	call(t, tinyChat(t, "--conversation", notes)...).fails(t, exitFailed, "does not start as a saved conversation does")
	data, err := os.ReadFile(notes)
	require.NoError(t, err)
	assert.Equal(t, "my notes, which are no conversation", string(data))

	const saved = "../../model/testdata/chat/version1.conversation"
	data, err = os.ReadFile(saved)
	require.NoError(t, err)
	call(t, tinyChat(t, "--conversation", savedAs(t, "file", string(data)), "--kv", "f16")...).fails(t, exitFailed, "--kv that it was saved with")
	call(t, tinyChat(t, "--conversation", savedAs(t, "file", string(data)), "--context", "8")...).fails(t, exitFailed, "--context that it was saved with")
	call(t, tinyChat(t, "--conversation", filepath.Join(t.TempDir(), "no", "folder"))...).fails(t, exitFailed, "folder")
}
