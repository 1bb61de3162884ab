package tokenizer_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/model/tokenizer"
)

// families names the tiny tokenizers that tools/make_tokenizer_cases.py trains.
func families() []string {
	return []string{"gpt2", "smollm2", "llama3", "qwen", "llama2", "mistral", "t5", "flan", "unigram_bytes"}
}

// textCase is what Hugging Face made of a text or, without one, of random ids.
type textCase struct {
	Text          *string
	IDs, Bare     []int32
	Shown, Hidden string
}

func readFile(t testing.TB, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", filepath.Join(path...)))
	require.NoError(t, err)
	return string(data)
}

func readJSON[T any](t testing.TB, path ...string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(readFile(t, path...)), &value))
	require.NotEmpty(t, value)
	return value
}

func toJSON(t testing.TB, value any) string {
	t.Helper()
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}

func folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		file := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
	}
	return dir
}

func load(t testing.TB, dir string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.Load(dir)
	require.NoError(t, err)
	return tok
}

func loadFamily(t testing.TB, family string) *tokenizer.Tokenizer {
	t.Helper()
	return load(t, filepath.Join("testdata", family))
}

// changed returns a family's folder with one component replaced or, if the change has no type, amended.
func changed(t *testing.T, family, field string, change map[string]any) string {
	t.Helper()
	spec := readJSON[map[string]any](t, family, "tokenizer.json")
	if old, ok := spec[field].(map[string]any); ok && change["type"] == nil {
		maps.Copy(old, change)
	} else {
		spec[field] = change
	}
	return folder(t, map[string]string{"tokenizer.json": toJSON(t, spec)})
}

func stream(t assert.TestingT, s *tokenizer.Stream, ids []int32) string {
	var text strings.Builder
	for _, id := range ids {
		piece := s.Add(id)
		assert.True(t, utf8.ValidString(piece), "%q splits a character", piece)
		text.WriteString(piece)
	}
	return text.String() + s.Flush()
}

func checkCases(t *testing.T, tok *tokenizer.Tokenizer, cases []textCase) {
	t.Helper()
	assert.NotEmpty(t, cases)
	for _, c := range cases {
		if c.Text != nil {
			for special, want := range map[tokenizer.Special][]int32{tokenizer.WithSpecial: c.IDs, tokenizer.WithoutSpecial: c.Bare} {
				ids, err := tok.Encode(*c.Text, special)
				assert.NoError(t, err)
				assert.True(t, slices.Equal(want, ids), "%+q:\nwant %v\n got %v", *c.Text, want, ids)
			}
		}
		assert.Equal(t, c.Shown, tok.Decode(c.IDs, tokenizer.WithSpecial))
		assert.Equal(t, c.Hidden, tok.Decode(c.IDs, tokenizer.WithoutSpecial))
		assert.Equal(t, c.Hidden, stream(t, tok.NewStream(nil, tokenizer.WithoutSpecial), c.IDs))
	}
}

func TestFamiliesMatchHuggingFace(t *testing.T) {
	for _, family := range families() {
		t.Run(family, func(t *testing.T) {
			checkCases(t, loadFamily(t, family), readJSON[[]textCase](t, family, "cases.json"))
		})
	}
}

func TestVariantsMatchHuggingFace(t *testing.T) {
	type variant struct {
		Family, Field string
		Change        map[string]any
		Cases         []textCase
	}
	for _, v := range readJSON[[]variant](t, "variants.json") {
		t.Run(fmt.Sprint(v.Field, v.Change), func(t *testing.T) {
			checkCases(t, load(t, changed(t, v.Family, v.Field, v.Change)), v.Cases)
		})
	}
}

func TestGoroutinesShareATokenizer(t *testing.T) {
	tok, cases := loadFamily(t, "qwen"), readJSON[[]textCase](t, "qwen", "cases.json")
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { checkCases(t, tok, cases) })
	}
	group.Wait()
}

func TestStreamJoinsToDecode(t *testing.T) {
	for _, family := range families() {
		tok := loadFamily(t, family)
		t.Run(family, rapid.MakeCheck(func(t *rapid.T) {
			ids := rapid.SliceOf(rapid.Int32Range(-1, 450)).Draw(t, "ids")
			special := tokenizer.Special(rapid.Bool().Draw(t, "special"))
			require.Equal(t, tok.Decode(ids, special), stream(t, tok.NewStream(nil, special), ids))
		}))
	}
}

func TestStreamContinuesAPrompt(t *testing.T) {
	for _, family := range []string{"smollm2", "llama2", "mistral", "t5"} {
		tok := loadFamily(t, family)
		prompt, err := tok.Encode("the 한", tokenizer.WithoutSpecial) // ends in byte tokens, where there are any
		require.NoError(t, err)
		all, err := tok.Encode("the 한 cache", tokenizer.WithoutSpecial)
		require.NoError(t, err)
		assert.Equal(t, " cache", stream(t, tok.NewStream(prompt, tokenizer.WithoutSpecial), all[len(prompt):]), family)
	}
}

// At this length, a step that is quadratic would outlast the test's time limit.
func TestLongRuns(t *testing.T) {
	for _, family := range []string{"smollm2", "llama3", "llama2", "unigram_bytes"} {
		tok := loadFamily(t, family)
		for _, unit := range []string{"a", " ", "한"} {
			text := "x" + strings.Repeat(unit, 200_000/len(unit)) + "x"
			ids, err := tok.Encode(text, tokenizer.WithoutSpecial)
			require.NoError(t, err)
			if family == "unigram_bytes" { // it has no decoder
				assert.GreaterOrEqual(t, len(ids), len(text)/16)
			} else if tok.Decode(ids, tokenizer.WithSpecial) != text {
				t.Errorf("%s does not restore a run of %q", family, unit)
			}
		}
	}
}

func TestTextThatCannotBeEncoded(t *testing.T) {
	_, err := loadFamily(t, "gpt2").Encode("caf\xE9", tokenizer.WithSpecial)
	require.ErrorIs(t, err, tokenizer.ErrText)
	require.ErrorContains(t, err, "byte 3 (0xE9) is not UTF-8")

	_, err = load(t, changed(t, "t5", "model", map[string]any{"unk_id": nil})).Encode("the 한", tokenizer.WithSpecial)
	require.ErrorIs(t, err, tokenizer.ErrText)
	require.ErrorContains(t, err, "한")
}

func FuzzEncode(f *testing.F) {
	tokenizers := map[string]*tokenizer.Tokenizer{}
	for _, family := range families() {
		tokenizers[family] = loadFamily(f, family)
	}
	for _, c := range readJSON[[]textCase](f, "gpt2", "cases.json") {
		f.Add(c.Shown)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for family, tok := range tokenizers {
			ids, err := tok.Encode(text, tokenizer.WithoutSpecial)
			if !utf8.ValidString(text) {
				require.ErrorIs(t, err, tokenizer.ErrText)
				continue
			}
			require.NoError(t, err)
			decoded := tok.Decode(ids, tokenizer.WithSpecial)
			require.True(t, utf8.ValidString(decoded))
			// These two lose nothing but the spaces that an added token swallows.
			if (family == "smollm2" || family == "llama3") && !strings.Contains(text, "t>") {
				require.Equal(t, text, decoded)
			}
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	for _, family := range []string{"smollm2", "llama3", "llama2", "t5"} {
		tok := loadFamily(b, family)
		for _, unit := range []string{"the cache keeps ", "thecachekeepsall"} {
			for _, size := range []int{1 << 14, 1 << 20} {
				text := strings.Repeat(unit, size/len(unit))
				b.Run(fmt.Sprintf("%s/spaces=%t/bytes=%d", family, strings.Contains(unit, " "), size), func(b *testing.B) {
					b.SetBytes(int64(size))
					for b.Loop() {
						_, err := tok.Encode(text, tokenizer.WithSpecial)
						require.NoError(b, err)
					}
				})
			}
		}
	}
}
