package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
)

const tinyLlama = "../../model/testdata/tiny/llama"

// A tinyCase is what transformers makes of a prompt.
type tinyCase struct {
	Prompt        []int32 `json:"prompt_ids"`
	Greedy, Beams []int32
	Scores        []float64
}

func tinyCases(t *testing.T) (cases []tinyCase) {
	data, err := os.ReadFile(filepath.Join(tinyLlama, "expected.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &cases))
	return cases
}

// spelled is the text of ids in the tokenizer of tinyWithTokenizer.
func spelled(ids []int32) (text string) {
	for _, id := range ids {
		text += string('0' + id)
	}
	return text
}

func commaList(ids []int32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}

// tinyWithTokenizer copies the tiny model, and gives it one character for each token.
func tinyWithTokenizer(t *testing.T) string {
	dir, vocabulary := t.TempDir(), map[string]int32{}
	require.NoError(t, os.CopyFS(dir, os.DirFS(tinyLlama)))
	for id := range int32(75) {
		vocabulary[spelled([]int32{id})] = id
	}
	data, err := json.Marshal(map[string]any{
		"model":   map[string]any{"type": "BPE", "vocab": vocabulary, "merges": []string{}},
		"decoder": map[string]any{"type": "Fuse"},
	})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), data, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("<{{ messages[0].content }}>"), 0o600))
	return dir
}

func TestGenerate(t *testing.T) {
	cases := tinyCases(t)
	a, b := cases[1], cases[2]
	withText := []string{"generate", "--model", tinyWithTokenizer(t), "--kv", "f32", "--max-tokens", "12"}

	got := callJSON[[]completion](t, append(withText, "--prompt", spelled(a.Prompt), "--prompt-ids", commaList(b.Prompt), "--beams", "4")...)
	assert.Equal(t, []completion{{a.Prompt, a.Beams, spelled(a.Beams), "length", nil}, {b.Prompt, b.Beams, spelled(b.Beams), "length", nil}}, got)

	e := call(t, append(withText, "--prompt", spelled(a.Prompt))...)
	assert.Equal(t, spelled(a.Greedy)+"\n", e.stdout)
	assert.Contains(t, e.stderr, "12 tokens in")
	assert.Contains(t, e.stderr, "f32 cache: at most 1 of 3 blocks")

	got = callJSON[[]completion](t, append(withText, "--chat", "--prompt", "hi")...)
	assert.Equal(t, "<hi>", spelled(got[0].PromptIDs))

	e = call(t, "generate", "--model", tinyLlama, "--kv", "f32", "--max-tokens", "12", "--prompt-ids", commaList(a.Prompt))
	assert.Equal(t, commaList(a.Greedy)+"\n", e.stdout)
}

func TestOnlyGenerateUsesMatrixHardwareByDefault(t *testing.T) {
	generate, perplexity := flag.NewFlagSet("", flag.ContinueOnError), flag.NewFlagSet("", flag.ContinueOnError)
	setupGenerate(generate)
	setupPerplexity(perplexity)
	assert.Equal(t, "true", generate.Lookup("half").Value.String())
	assert.Equal(t, "false", perplexity.Lookup("half").Value.String())

	var f modelFlags
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	f.declare(flags, true)
	assert.Equal(t, attention.Half, f.options().Precision)
	require.NoError(t, flags.Parse([]string{"--half=false"}))
	assert.Zero(t, f.options().Precision)
}

func TestGenerateWarnsOfUnusedLayers(t *testing.T) {
	dir := tinyWithTokenizer(t)
	path := filepath.Join(dir, "config.json")
	config, err := os.ReadFile(path)
	require.NoError(t, err)
	fewer := strings.Replace(string(config), `"num_hidden_layers": 2`, `"num_hidden_layers": 1`, 1)
	require.NoError(t, os.WriteFile(path, []byte(fewer), 0o600))
	e := call(t, "generate", "--model", dir, "--kv", "f32", "--max-tokens", "1", "--prompt-ids", "1")
	assert.Regexp(t, "warning: .*more layers than config.json gives", e.stderr)
	assert.NotEmpty(t, e.stdout)
}

func TestGenerateRefusesBadInput(t *testing.T) {
	dir := tinyWithTokenizer(t)
	generate := func(args ...string) exit { return call(t, append([]string{"generate", "--model", dir}, args...)...) }
	generate().fails(t, exitUsage, "give a --prompt")
	generate("--prompt", "").fails(t, exitUsage, "the prompt is empty")
	generate("--prompt-ids", "1,x").fails(t, exitUsage, `"x" is not a token id`)
	generate("--prompt", "a", "--beams", "2", "--temperature", "1").fails(t, exitUsage, "does not sample")
	generate("--prompt-ids", "1,75").fails(t, exitFailed, "outside the vocabulary")
	generate("--prompt", strings.Repeat("a", 129)).fails(t, exitFailed, "context holds 128")
	generate("--prompt", "a", "--model", tinyLlama).fails(t, exitFailed, "tokenizer.json")
}

func TestPerplexity(t *testing.T) {
	c, dir := tinyCases(t)[2], tinyWithTokenizer(t)
	sum := 0.0
	for _, score := range c.Scores {
		sum += score
	}
	// Two runs of the same text, as an editor on Windows saves it.
	path := filepath.Join(dir, "text.txt")
	require.NoError(t, os.WriteFile(path, []byte("\uFEFF"+strings.Repeat(spelled(c.Prompt), 2)), 0o600))
	got := callJSON[perplexityResult](t, "perplexity", "--model", dir, "--text", path, "--kv", "f32", "--context", fmt.Sprint(len(c.Prompt)))
	assert.InEpsilon(t, math.Exp(-sum/float64(len(c.Scores))), got.Perplexity, 1e-4)
	assert.Equal(t, 2*len(c.Scores), got.Tokens)
	assert.EqualValues(t, 2*2*2*8*4, got.BytesPerToken) // layers, keys and values, heads, head size, bytes
	assert.Nil(t, got.KL)

	against := func(kv string) float64 {
		return *callJSON[perplexityResult](t, "perplexity", "--model", dir, "--text", path, "--kv", kv, "--against", "f32").KL
	}
	assert.Zero(t, against("f32"))
	assert.Positive(t, against("int4"))

	call(t, "perplexity", "--against", "int8/i32").fails(t, exitUsage, "KEYS/VALUES")
	call(t, "perplexity").fails(t, exitUsage, "--text")
	call(t, "perplexity", "--model", dir, "--text", path, "--context", "200").fails(t, exitFailed, "context holds 128")
	require.NoError(t, os.WriteFile(path, []byte("a"), 0o600))
	call(t, "perplexity", "--model", dir, "--text", path).fails(t, exitFailed, "at least 2")
}
