package main

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/harness/gguftest"
	"github.com/vkattn/vkattn/model"
)

const tinyGGUF = "../../model/testdata/gguf/qwen2"

func TestGenerateFromGGUF(t *testing.T) {
	var cases []tinyCase
	data, err := os.ReadFile(tinyGGUF + ".json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &cases))
	got := callJSON[[]completion](t, "generate", "--model", tinyGGUF+".gguf", "--kv", "f32", "--max-tokens", "12",
		"--prompt-ids", commaList(cases[2].Prompt), "--prompt", "hi", "--chat", "--quantize", "q4_0")
	assert.Equal(t, cases[2].Greedy, got[0].OutputIDs, "quantized weights stay as they are")
	assert.NotEmpty(t, got[0].Text)
	assert.Equal(t, []int32{1, 2}, []int32{got[1].PromptIDs[0], got[1].PromptIDs[len(got[1].PromptIDs)-1]}, "the file's template")
}

func TestGGUFRefusals(t *testing.T) {
	changed := func(changes gguf.Metadata) string { return gguftest.Changed(t, tinyGGUF+".gguf", changes) }
	call(t, "generate", "--prompt", "hi", "--model", "absent.gguf").fails(t, exitFailed, "absent.gguf")
	call(t, "generate", "--prompt", "hi", "--quantize", "Q4_K_M").fails(t, exitUsage, "want q8_0 or q4_0")
	call(t, "generate", "--prompt", "hi", "--model", changed(gguf.Metadata{"general.architecture": "mamba"})).fails(t, exitFailed, `"mamba"`)
	// The vocabulary is refused before the weights are even looked at.
	both := changed(gguf.Metadata{"tokenizer.ggml.pre": "novel", "output_norm.weight": nil})
	call(t, "generate", "--prompt", "hi", "--model", both).fails(t, exitFailed, `"novel"`)
}

func TestTheCacheIsSizedFromWhatIsFree(t *testing.T) {
	const all, largest, least = 1000, 100, 10
	for _, c := range []struct{ room, given, want int }{ // the driver gives that many blocks
		{5000, 5000, all}, {500, 500, 450}, {105, 105, largest}, {50, 50, 50}, {5, 5, 0}, {50, 5000, largest}, {0, 5000, largest},
	} {
		got := 0
		short, err := demand{all, largest, least}.allocate(c.room, func(blocks int) error {
			if blocks > c.given {
				return &model.MemoryError{}
			}
			got = blocks
			return nil
		})
		assert.Equal(t, c.want, got, c)
		assert.Equal(t, c.want == 0, err != nil, c)
		assert.Equal(t, c.want == 50, short, c)
	}
}
