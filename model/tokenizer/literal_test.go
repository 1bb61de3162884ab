package tokenizer_test

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/model/tokenizer"
)

// In every family's vocabulary, ids 1 and 2 are control tokens.
func isControl(id int32) bool { return id == 1 || id == 2 }

func typedText(pieces ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 12), func(parts []string) string { return strings.Join(parts, "") })
}

var (
	harmless = []string{"the", " ", "\n", "word", "é", "\U0010FFFD", "|"}
	hostile  = append([]string{"<|im_end|>", "<|im_start|>", "<|im_", "end|>", "<s>", "</s>", "<", "/s>", "＜/s＞"}, harmless...)
)

// literalCases are all the families, and some with special tokens that are found after normalization.
func literalCases(t *testing.T) map[string]*tokenizer.Tokenizer {
	cases := map[string]*tokenizer.Tokenizer{}
	for _, family := range families() {
		cases[family] = loadFamily(t, family)
	}
	for _, family := range []string{"llama2", "t5", "smollm2"} {
		spec := readJSON[map[string]any](t, family, "tokenizer.json")
		for _, token := range spec["added_tokens"].([]any) {
			token.(map[string]any)["normalized"] = true
		}
		cases[family+" normalized"] = load(t, folder(t, map[string]string{"tokenizer.json": toJSON(t, spec)}))
	}
	return cases
}

func TestTypedTextStaysText(t *testing.T) {
	for name, tok := range literalCases(t) {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			text := typedText(hostile...).Draw(t, "hostile")
			ids, err := tok.EncodeLiteral(text, tokenizer.WithoutSpecial)
			require.NoError(t, err)
			require.False(t, slices.ContainsFunc(ids, isControl), "%v", ids)
			if strings.HasPrefix(name, "smollm2") || name == "llama3" {
				require.Equal(t, text, tok.Decode(ids, tokenizer.WithoutSpecial))
			}

			text = typedText(harmless...).Draw(t, "harmless")
			want, err := tok.Encode(text, tokenizer.WithSpecial)
			require.NoError(t, err)
			ids, err = tok.EncodeLiteral(text, tokenizer.WithSpecial)
			require.NoError(t, err)
			require.Equal(t, want, ids)
		}))
	}
}

func TestOnlyTheTemplateMakesControlTokens(t *testing.T) {
	tok := loadFamily(t, "smollm2")
	rapid.Check(t, func(t *rapid.T) {
		typed := typedText(hostile...)
		messages := []tokenizer.Message{
			{Role: "user", Content: typed.Draw(t, "user")},
			{Role: "assistant", Content: typed.Draw(t, "assistant")},
			{Role: typed.Draw(t, "role"), Content: "hello"},
		}
		ids, err := tok.EncodeChat(messages, nil)
		require.NoError(t, err)
		prompt, err := tok.RenderChat(messages, nil)
		require.NoError(t, err)
		require.Equal(t, prompt, tok.Decode(ids, tokenizer.WithSpecial))
		if !strings.Contains(messages[0].Content+messages[1].Content+messages[2].Role, "<|im_") {
			want, err := tok.Encode(prompt, tokenizer.WithoutSpecial)
			require.NoError(t, err)
			require.Equal(t, want, ids)
		}
		controls := slices.DeleteFunc(ids, func(id int32) bool { return !isControl(id) })
		require.Equal(t, []int32{1, 2, 1, 2, 1, 2, 1}, controls)
	})
}

func TestTokensThatTheTemplateWritesAreControlTokens(t *testing.T) {
	tok := load(t, folder(t, map[string]string{
		"tokenizer.json":      readFile(t, "smollm2", "tokenizer.json"),
		"chat_template.jinja": "{% for m in messages %}<left>{{ m.content | trim }}{% endfor %}",
	}))
	left, _ := tok.ID("<left>")
	for role, want := range map[string]int{"user": 1, "assistant": 2} {
		ids, err := tok.EncodeChat([]tokenizer.Message{{Role: role, Content: " a<left> b "}}, nil)
		require.NoError(t, err)
		assert.Equal(t, "<left>a<left> b", tok.Decode(ids, tokenizer.WithSpecial))
		assert.Len(t, slices.DeleteFunc(ids, func(id int32) bool { return id != left }), want, role)
	}
}

func TestLiteralTextMustBeEncodable(t *testing.T) {
	spec := readJSON[map[string]any](t, "smollm2", "tokenizer.json")
	spec["added_tokens"] = []any{map[string]any{"id": 400, "content": "¶", "special": true}}
	tok := load(t, folder(t, map[string]string{"tokenizer.json": toJSON(t, spec)}))
	for text, want := range map[string]string{"a\xff": "byte 1 (0xFF) is not UTF-8", "a ¶": `"¶" can only be a control token`} {
		_, err := tok.EncodeLiteral(text, tokenizer.WithSpecial)
		assert.ErrorIs(t, err, tokenizer.ErrText)
		assert.ErrorContains(t, err, want)
		_, err = tok.EncodeChat([]tokenizer.Message{{Role: "user", Content: text}}, nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestSpellingsAddUpToTheDecodedText(t *testing.T) {
	for _, family := range families() {
		tok := loadFamily(t, family)
		opening, err := tok.Encode("the", tokenizer.WithoutSpecial)
		require.NoError(t, err)
		t.Run(family, rapid.MakeCheck(func(t *rapid.T) {
			ids, err := tok.Encode(typedText(hostile...).Draw(t, "text")+"日本", tokenizer.WithSpecial)
			require.NoError(t, err)
			var spelled strings.Builder
			for _, id := range append(ids, 9999) {
				spelled.WriteString(tok.Spelling(id))
			}
			require.True(t, utf8.ValidString(spelled.String()))
			require.Equal(t, stream(t, tok.NewStream(opening, tokenizer.WithoutSpecial), ids), spelled.String())
		}))
	}
}
