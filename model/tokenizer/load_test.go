package tokenizer_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/tokenizer"
)

func savedOnWindows(text string) string {
	return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")
}

func TestByteOrderMarkAndCRLF(t *testing.T) {
	var indented bytes.Buffer
	require.NoError(t, json.Indent(&indented, []byte(readFile(t, "t5", "tokenizer.json")), "", "  "))
	dir := folder(t, map[string]string{
		"tokenizer.json":        savedOnWindows(indented.String()),
		"tokenizer_config.json": savedOnWindows("{\n}\n"),
	})
	checkCases(t, load(t, dir), readJSON[[]textCase](t, "t5", "cases.json"))
}

func TestJSONAsPythonWritesIt(t *testing.T) {
	tok := load(t, folder(t, map[string]string{
		"tokenizer.json":          `{"unused": NaN, "model": {"vocab": {"NaN": 0}, "merges": []}}`,
		"tokenizer_config.json":   `{"model_max_length": Infinity, "chat_template": "{{ eos_token }} Infinity"}`,
		"special_tokens_map.json": `{"eos_token": "NaN", "unused": [-Infinity]}`,
	}))
	prompt, err := tok.RenderChat([]tokenizer.Message{{Role: "user"}}, nil)
	require.NoError(t, err)
	assert.Equal(t, "NaN Infinity", prompt)
}

func TestConfigAddsTokens(t *testing.T) {
	tok := load(t, folder(t, map[string]string{
		"tokenizer.json":        `{"model": {"vocab": {"a": 0, "<e>": 1}, "merges": []}}`,
		"tokenizer_config.json": `{"eos_token": "<e>", "added_tokens_decoder": {"2": {"content": "<tool>"}}}`,
	}))
	ids, err := tok.Encode("a<tool><e>", tokenizer.WithSpecial)
	require.NoError(t, err)
	assert.Equal(t, []int32{0, 2, 1}, ids)
	assert.Equal(t, "a <tool>", tok.Decode(ids, tokenizer.WithoutSpecial))
	id, ok := tok.ID("<tool>")
	assert.True(t, ok)
	assert.EqualValues(t, 2, id)
	_, ok = tok.ID("b")
	assert.False(t, ok)
}

func TestBadComponentsAreNamed(t *testing.T) {
	unsupported, invalid := tokenizer.ErrUnsupported, tokenizer.ErrFormat
	for _, c := range []struct {
		family, field, change string
		want                  error
		message               string
	}{
		{"gpt2", "normalizer", `{"type":"Sequence","normalizers":[{"type":"BertNormalizer"}]}`, unsupported, `normalizer "BertNormalizer"`},
		{"gpt2", "pre_tokenizer", `{"type":"UnicodeScripts"}`, unsupported, `pre-tokenizer "UnicodeScripts"`},
		{"gpt2", "pre_tokenizer", `{"type":"Split","behavior":"Doubled"}`, unsupported, "Doubled"},
		{"gpt2", "pre_tokenizer", `{"type":"Split","behavior":"Removed","pattern":{"Regex":"(a"}}`, unsupported, `"(a"`},
		{"gpt2", "post_processor", `{"type":"BertProcessing"}`, unsupported, "BertProcessing"},
		{"gpt2", "decoder", `{"type":"CTC"}`, unsupported, `decoder "CTC"`},
		{"gpt2", "decoder", `{"type":"Sequence","decoders":[{"type":"Fuse"},{"type":"ByteFallback"}]}`, unsupported, "ByteFallback"},
		{"gpt2", "decoder", `{"type":"Strip","content":" ","stop":1}`, unsupported, "Strip with a stop"},
		{"gpt2", "model", `{"type":"WordPiece","vocab":{}}`, unsupported, `model "WordPiece"`},
		{"gpt2", "model", `{"dropout":0.1}`, unsupported, "dropout"},
		{"gpt2", "model", `{"end_of_word_suffix":"</w>"}`, unsupported, "end_of_word_suffix"},
		{"gpt2", "model", `{"continuing_subword_prefix":"##"}`, unsupported, "continuing_subword_prefix"},
		{"mistral", "pre_tokenizer", `{"prepend_scheme":"last"}`, unsupported, `"last"`},
		{"t5", "post_processor", `{"single":[]}`, unsupported, "0 times"},
		{"gpt2", "model", `{"merges":["q z"]}`, invalid, `needs "qz"`},
		{"gpt2", "model", `{"merges":["q"]}`, invalid, "not a pair"},
		{"gpt2", "model", `{"vocab":{"a":-1},"merges":[]}`, invalid, "negative id"},
		{"gpt2", "model", `{"unk_token":"<?>"}`, invalid, "<?>"},
		{"t5", "model", `{"unk_id":9999}`, invalid, "unk_id 9999"},
		{"t5", "model", `{"vocab":[["a"]]}`, invalid, "entry 0"},
		{"t5", "normalizer", `{"precompiled_charsmap":"/////w=="}`, invalid, "cut short"},
		{"t5", "post_processor", `{"special_tokens":{}}`, invalid, "</s>"},
	} {
		var change map[string]any
		require.NoError(t, json.Unmarshal([]byte(c.change), &change))
		_, err := tokenizer.Load(changed(t, c.family, c.field, change))
		require.ErrorIs(t, err, c.want, c.change)
		require.ErrorContains(t, err, c.message)
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	for content, message := range map[string]string{
		"":                   "tokenizer.json, line 1",
		"{\n\n  \"model\"":   "tokenizer.json, line 3",
		"{}":                 "no model",
		"\xFF\xFE{\x00}\x00": "no model",
		"version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer",
	} {
		_, err := tokenizer.Load(folder(t, map[string]string{"tokenizer.json": content}))
		require.ErrorIs(t, err, tokenizer.ErrFormat)
		require.ErrorContains(t, err, message)
	}
	_, err := tokenizer.Load(t.TempDir())
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "tokenizer.json")

	_, err = tokenizer.Load(folder(t, map[string]string{"tokenizer.json": "{}", "chat_template.jinja": "\xFF\xFE{\x00"}))
	require.ErrorIs(t, err, tokenizer.ErrFormat)
	require.ErrorContains(t, err, "chat_template.jinja is UTF-16")
}

func FuzzLoad(f *testing.F) {
	f.Add(readFile(f, "t5", "tokenizer.json"), "{}")
	f.Add(`{"model":{"vocab":{"a":0,"b":1,"ab":2,"<0x20>":3},"merges":["a b"],"byte_fallback":true},
		"added_tokens":[{"id":4,"content":"<s>","rstrip":true,"normalized":true}],
		"normalizer":{"type":"Replace","pattern":{"Regex":"b*"},"content":"a"},
		"pre_tokenizer":{"type":"Split","pattern":{"String":" "},"behavior":"Contiguous"},
		"decoder":{"type":"Sequence","decoders":[{"type":"ByteFallback"},{"type":"Strip","content":"a","start":2}]}}`,
		`{"bos_token":{"content":"a"},"added_tokens_decoder":{"5":{"content":"é"}},"chat_template":[{"name":"default"}]}`)
	f.Fuzz(func(t *testing.T, file, config string) {
		tok, err := tokenizer.Load(folder(t, map[string]string{"tokenizer.json": file, "tokenizer_config.json": config}))
		if err != nil {
			require.True(t, errors.Is(err, tokenizer.ErrFormat) || errors.Is(err, tokenizer.ErrUnsupported), err)
			return
		}
		ids, err := tok.Encode("ab  <s> the cafe\u0301 \uFB01 世界", tokenizer.WithSpecial)
		if err != nil {
			require.ErrorIs(t, err, tokenizer.ErrText)
		}
		require.True(t, utf8.ValidString(tok.Decode(ids, tokenizer.WithSpecial)))
	})
}
