package tokenizer_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/tokenizer"
)

// chatCase is what transformers made of a conversation.
type chatCase struct {
	Messages      []tokenizer.Message
	Vars          map[string]any
	Prompt, Error string
}

func checkChats(t *testing.T, tok *tokenizer.Tokenizer, cases []chatCase) {
	t.Helper()
	for _, c := range cases {
		prompt, err := tok.RenderChat(c.Messages, c.Vars)
		if c.Error != "" {
			require.ErrorIs(t, err, tokenizer.ErrTemplate)
			require.ErrorContains(t, err, c.Error)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, c.Prompt, prompt)
	}
}

func loadWith(t *testing.T, files map[string]string) *tokenizer.Tokenizer {
	t.Helper()
	files["tokenizer.json"] = readFile(t, "mistral", "tokenizer.json")
	return load(t, folder(t, files))
}

func TestChatMatchesTransformers(t *testing.T) {
	type template struct {
		Name, Template string
		Chats          []chatCase
	}
	for _, c := range readJSON[[]template](t, "chat.json") {
		config := func(template any) string {
			return toJSON(t, map[string]any{"bos_token": "<s>", "eos_token": map[string]any{"content": "</s>"}, "pad_token": nil, "chat_template": template})
		}
		list := []map[string]string{{"name": "default", "template": c.Template}, {"name": "tool_use", "template": "wrong"}}
		for form, files := range map[string]map[string]string{
			"string": {"tokenizer_config.json": config(c.Template)},
			"list":   {"tokenizer_config.json": config(list)},
			"file":   {"tokenizer_config.json": config("wrong"), "chat_template.jinja": savedOnWindows(c.Template)},
			"map":    {"special_tokens_map.json": config(nil), "chat_template.jinja": c.Template},
		} {
			t.Run(c.Name+"/"+form, func(t *testing.T) { checkChats(t, loadWith(t, files), c.Chats) })
		}
	}
}

func TestChatErrors(t *testing.T) {
	hello := []tokenizer.Message{{Role: "user", Content: "Hello"}}
	_, err := loadFamily(t, "gpt2").RenderChat(hello, nil)
	require.ErrorIs(t, err, tokenizer.ErrNoTemplate)

	_, err = loadWith(t, map[string]string{"chat_template.jinja": "text"}).RenderChat(nil, nil)
	require.ErrorIs(t, err, tokenizer.ErrTemplate)
	require.ErrorContains(t, err, "no messages")

	for template, message := range map[string]string{
		"one\n{{ two":                "line 2: {{ is not closed",
		strings.Repeat("x", 200_000): "limit",
		"{% if true %}":              "if",
		"{{ messages | shuffle }}":   "shuffle",
		"{% include 'other' %}":      "include",
		"{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}": "macros nest",
	} {
		_, err := loadWith(t, map[string]string{"chat_template.jinja": template}).RenderChat(hello, nil)
		require.ErrorIs(t, err, tokenizer.ErrTemplate, template)
		require.ErrorContains(t, err, message)
	}
}

func FuzzCompileTemplate(f *testing.F) {
	for _, c := range readJSON[[]struct{ Template string }](f, "chat.json") {
		f.Add(c.Template)
	}
	f.Fuzz(func(t *testing.T, template string) {
		dir := folder(t, map[string]string{
			"tokenizer.json":      `{"model": {"vocab": {"a": 0}, "merges": []}}`,
			"chat_template.jinja": " " + template,
		})
		// Without messages the template is compiled but not run, so it cannot loop.
		_, err := load(t, dir).RenderChat(nil, nil)
		require.ErrorIs(t, err, tokenizer.ErrTemplate)
		require.NotContains(t, err.Error(), "runtime error")
	})
}
