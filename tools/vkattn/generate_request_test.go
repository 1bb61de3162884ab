package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func savedAs(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// pipeIn makes text the standard input.
func pipeIn(t *testing.T, text string) {
	file, err := os.Open(savedAs(t, "stdin", text))
	require.NoError(t, err)
	before := os.Stdin
	os.Stdin = file
	t.Cleanup(func() {
		os.Stdin = before
		assert.NoError(t, file.Close())
	})
}

func TestGenerateSamplesStopsAndDrafts(t *testing.T) {
	c, dir := tinyCases(t)[2], tinyWithTokenizer(t)
	base := []string{"generate", "--model", dir, "--kv", "f32", "--max-tokens", "12", "--prompt", spelled(c.Prompt)}
	generate := func(args ...string) completion { return callJSON[[]completion](t, slices.Concat(base, args)...)[0] }
	text := spelled(c.Greedy)

	assert.NotEqual(t, text, generate("--temperature", "5").Text)
	assert.Equal(t, text, generate("--temperature", "5", "--top-k", "1").Text)
	assert.Equal(t, text, generate("--temperature", "5", "--min-p", "1").Text)
	assert.NotEqual(t, text, generate("--repeat-penalty", "0.001").Text)

	stopped := generate("--stop", "no such text", "--stop", text[5:8])
	before, _, _ := strings.Cut(text, text[5:8])
	assert.Equal(t, before, stopped.Text)
	assert.EqualValues(t, "stop", stopped.FinishReason)
	assert.EqualValues(t, "context", generate("--max-tokens", "500").FinishReason)

	assert.Equal(t, text, generate("--draft", "ngram").Text)
	e := call(t, append(base, "--draft", dir)...)
	assert.Equal(t, text+"\n", e.stdout)
	assert.Regexp(t, `drafts: [1-9]\d* of`, e.stderr)

	chosen := generate("--json-schema", savedAs(t, "schema.json", "\uFEFF{\"enum\":\r\n[true, null]}"))
	assert.Contains(t, []string{"true", "null"}, strings.TrimSpace(chosen.Text))
	assert.EqualValues(t, "end", chosen.FinishReason)
}

func TestGenerateGivesLogProbs(t *testing.T) {
	c := tinyCases(t)[2]
	args := []string{"generate", "--model", tinyLlama, "--kv", "f32", "--max-tokens", "2", "--prompt-ids", commaList(c.Prompt[:9]), "--logprobs"}
	type entry struct {
		ID      int32
		LogProb float64
		Top     []json.RawMessage
	}
	got := callJSON[[]struct{ LogProbs []entry }](t, append(args, "0")...)[0].LogProbs
	require.Len(t, got, 2)
	assert.Equal(t, []json.RawMessage{}, got[0].Top)

	first := callJSON[[]completion](t, append(args, "32")...)[0].LogProbs[0]
	require.Len(t, first.Top, 32)
	assert.Equal(t, odds{got[0].ID, got[0].LogProb}, first.Top[0])
	assert.GreaterOrEqual(t, first.LogProb, c.Scores[8]-1e-4, "the likeliest token against the one that the text has")
}

func TestGenerateReadsPromptsAsTheyAreSaved(t *testing.T) {
	dir := tinyWithTokenizer(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("{% for m in messages %}<{{ m.role }}:{{ m.content }}>{% endfor %}"), 0o600))
	pipeIn(t, "piped")
	got := callJSON[[]completion](t, "generate", "--model", dir, "--kv", "f32", "--max-tokens", "1", "--system", "rule",
		"--prompt-file", savedAs(t, "8.txt", "\uFEFFeight"), "--prompt-file", "-", "--prompt-file", savedAs(t, "16.txt", "\xff\xfeh\x00i\x00"))
	for i, want := range []string{"eight", "piped", "hi"} {
		assert.Equal(t, "<system:rule><user:"+want+">", spelled(got[i].PromptIDs))
	}

	pipeIn(t, "sometext")
	assert.Equal(t, 7, callJSON[perplexityResult](t, "perplexity", "--model", dir, "--kv", "f32", "--text", "-").Tokens)
}

func TestGenerateRefusesBadRequests(t *testing.T) {
	dir := tinyWithTokenizer(t)
	generate := func(args ...string) exit {
		return call(t, append([]string{"generate", "--model", dir, "--prompt", "a"}, args...)...)
	}
	generate("--min-p", "2").fails(t, exitUsage, "--min-p is 2")
	generate("--repeat-penalty", "0").fails(t, exitUsage, "above 0")
	generate("--logprobs", "33").fails(t, exitUsage, "from 0 to 32")
	generate("--stop", "").fails(t, exitUsage, "not empty")
	generate("--beams", "2", "--draft", "ngram").fails(t, exitUsage, "beam search takes no")
	generate("--draft", filepath.Join(dir, "absent")).fails(t, exitFailed, "--draft is ngram or a model")
	generate("--json-schema", savedAs(t, "s.json", "false")).fails(t, exitFailed, "--json-schema")
	generate("--prompt-file", savedAs(t, "empty.txt", "")).fails(t, exitFailed, "the prompt is empty")
	generate("--prompt-file", savedAs(t, "latin.txt", "caf\xe9")).fails(t, exitFailed, "latin.txt is not text in UTF-8")
	generate("--prompt-file", filepath.Join(dir, "absent.txt")).fails(t, exitFailed, "absent.txt")
	pipeIn(t, "a")
	generate("--prompt-file", "-", "--prompt-file", "-").fails(t, exitUsage, "only one file")
	assert.Regexp(t, `--seed N .*\(default: 0\)`, call(t, "generate", "--help").stdout)
}
