package tokenizer_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/harness/gguftest"
	"github.com/vkattn/vkattn/model/tokenizer"
)

// tools/make_gguf_cases.py writes these.
const (
	byteLevelFile     = "../testdata/gguf/qwen2.gguf"
	sentencePieceFile = "../testdata/gguf/mistral.gguf"
)

func TestGGUFGivesLlamaCppsIDs(t *testing.T) {
	want := readJSON[struct {
		Texts         []string
		SentencePiece [][]int32
		ByteLevel     map[string][][]int32 `json:"byte_level"`
	}](t, "../../testdata/gguf/tokens.json")
	check := func(name, path string, cases [][]int32) {
		tok := load(t, path)
		for i, text := range want.Texts {
			ids, err := tok.Encode(text, tokenizer.WithSpecial)
			require.NoError(t, err)
			assert.Equal(t, cases[i], ids, "%s: %+q", name, text)
		}
	}
	check("SentencePiece", sentencePieceFile, want.SentencePiece)
	require.NotEmpty(t, want.ByteLevel)
	for name, cases := range want.ByteLevel {
		check(name, gguftest.Changed(t, byteLevelFile, gguf.Metadata{"tokenizer.ggml.pre": name}), cases)
	}
}

func TestGGUFDecodesWhatItEncodes(t *testing.T) {
	bare := gguftest.Changed(t, sentencePieceFile, gguf.Metadata{"tokenizer.ggml.add_space_prefix": false})
	for _, path := range []string{byteLevelFile, sentencePieceFile, bare} {
		tok := load(t, path)
		rapid.Check(t, func(t *rapid.T) {
			text := strings.ReplaceAll(rapid.String().Draw(t, "text"), "\u2581", " ")
			ids, err := tok.Encode(text, tokenizer.WithSpecial)
			require.NoError(t, err)
			assert.Equal(t, text, stream(t, tok.NewStream(nil, tokenizer.WithoutSpecial), ids))
		})
	}
}

func TestGGUFChatTemplatesAndEndToken(t *testing.T) {
	tok := load(t, gguftest.Changed(t, byteLevelFile, gguf.Metadata{"tokenizer.chat_template.other": "{{ bos_token }}!"}))
	messages := []tokenizer.Message{{Role: "user", Content: "hi"}}
	for name, want := range map[string]string{"default": "<|im_start|>user\nhi<|im_end|>", "other": "<|endoftext|>!"} {
		prompt, err := tok.RenderChat(messages, map[string]any{"chat_template": name})
		require.NoError(t, err)
		assert.Equal(t, want, prompt)
	}
	end, ok := tok.EndToken()
	assert.True(t, ok)
	assert.EqualValues(t, 2, end)
}

func TestBadGGUFVocabularies(t *testing.T) {
	for _, c := range []struct {
		path, key string
		value     any
		kind      error
		message   string
	}{
		{byteLevelFile, "pre", "novel", tokenizer.ErrUnsupported, `pre-tokenizer (tokenizer.ggml.pre) "novel", want one of [`},
		{byteLevelFile, "pre", nil, tokenizer.ErrUnsupported, "names no pre-tokenizer"},
		{byteLevelFile, "model", "rwkv", tokenizer.ErrUnsupported, `"rwkv"`},
		{byteLevelFile, "merges", nil, tokenizer.ErrFormat, "merges is missing"},
		{byteLevelFile, "tokens", nil, tokenizer.ErrFormat, "has no vocabulary"},
		{byteLevelFile, "tokens", []int32{1}, tokenizer.ErrFormat, "tokens is a []int32, want a []string"},
		{sentencePieceFile, "scores", []float32{1}, tokenizer.ErrFormat, "scores has 1 items"},
	} {
		path := gguftest.Changed(t, c.path, gguf.Metadata{"tokenizer.ggml." + c.key: c.value})
		_, err := tokenizer.Load(path)
		assert.ErrorIs(t, err, c.kind)
		assert.ErrorContains(t, err, c.message)
		assert.ErrorContains(t, err, path)
	}
}

func FuzzGGUFVocabulary(f *testing.F) {
	path := filepath.Join(f.TempDir(), "damaged.gguf")
	f.Add(true, uint16(900), []byte{0xFF})
	f.Add(false, uint16(5000), []byte{0})
	f.Fuzz(func(t *testing.T, byteLevel bool, at uint16, damage []byte) {
		data, err := os.ReadFile(map[bool]string{true: byteLevelFile, false: sentencePieceFile}[byteLevel])
		require.NoError(t, err)
		copy(data[at%(12<<10):], damage)
		require.NoError(t, os.WriteFile(path, data, 0o600))
		tok, err := tokenizer.Load(path)
		if err != nil {
			assert.Regexp(t, "^tokenizer: (invalid file|unsupported)", err.Error())
			return
		}
		ids, err := tok.Encode("The cache <s> keeps 12 cafés 🙂", tokenizer.WithSpecial)
		require.NoError(t, err)
		stream(t, tok.NewStream(nil, tokenizer.WithSpecial), ids)
	})
}

// tools/make_gemma_phi_tokenizers.py writes the files.
func TestVocabulariesOfGemmaAndPhi(t *testing.T) {
	want := readJSON[struct {
		Texts []string
		IDs   map[string][][]int32
	}](t, "families/ids.json")
	require.Len(t, want.IDs, 3)
	for name, cases := range want.IDs {
		tok := load(t, "testdata/families/"+name)
		for i, text := range want.Texts {
			ids, err := tok.Encode(text, tokenizer.WithSpecial)
			require.NoError(t, err)
			assert.Equal(t, cases[i], ids, "%s: %+q", name, text)
			if name != "phi3.gguf" { // which loses spaces
				assert.Equal(t, "<s>"+text, stream(t, tok.NewStream(nil, tokenizer.WithSpecial), ids))
			}
		}
	}
}
