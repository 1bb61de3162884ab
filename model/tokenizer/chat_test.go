package tokenizer_test

import (
	"encoding/json"
	"errors"
	"math"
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
		"{{ 'a' * 100000000 }}":      "limit of 64 MiB",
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

func TestConversationsMatchTransformers(t *testing.T) {
	type call struct {
		Vars          map[string]json.RawMessage
		Prompt, Error string
	}
	type model struct {
		Name  string
		Files map[string]string
		Calls []call
	}
	for _, m := range readJSON[[]model](t, "conversations.json") {
		tok := loadWith(t, m.Files)
		for _, c := range m.Calls {
			t.Run(m.Name, func(t *testing.T) {
				vars := map[string]any{}
				for name, value := range c.Vars {
					vars[name] = value
				}
				prompt, err := tok.RenderChat(nil, vars)
				if c.Error != "" {
					require.True(t, errors.Is(err, tokenizer.ErrTemplate) || errors.Is(err, tokenizer.ErrNoTemplate), "%s: %v", toJSON(t, vars), err)
					return
				}
				require.NoError(t, err, toJSON(t, vars))
				assert.Equal(t, c.Prompt, prompt)
			})
		}
	}
}

func TestGoValuesAreTheirJSON(t *testing.T) {
	type function struct {
		Name       string          `json:"name"`
		About      string          `json:"description,omitempty"`
		Parameters json.RawMessage `json:"parameters"`
		Private    string          `json:"-"`
	}
	tok := loadWith(t, map[string]string{"chat_template.jinja": "{{ x|tojson }}"})
	hello := []tokenizer.Message{{Role: "user", Content: "Hello"}}
	for want, x := range map[string]any{
		`[{"name": "a<b & é", "parameters": {"z": 1.0, "a": 1}}]`: []*function{{Name: "a<b & é", Parameters: []byte(`{"z":1.0,"a":1}`), Private: "p"}},
		`[2, 0.5, 1000000, 12345678901, 1e-07]`:                   []float64{2, 0.5, 1e6, 12345678901, 1e-7},
		`[7, 18446744073709551615, 0.1, 2.0, null]`:               []any{int8(7), uint64(math.MaxUint64), float32(0.1), json.Number("2.0"), nil},
		`{"a": true, "b": false}`:                                 map[string]bool{"b": false, "a": true},
	} {
		prompt, err := tok.RenderChat(hello, map[string]any{"x": x})
		require.NoError(t, err)
		assert.Equal(t, want, prompt)
	}

	cycle := map[string]any{}
	cycle["self"] = cycle
	deep := json.RawMessage(strings.Repeat("[", 200) + strings.Repeat("]", 200))
	for _, x := range []any{make(chan int), func() {}, math.NaN(), json.RawMessage(`{"a":`), cycle, deep} {
		_, err := tok.RenderChat(hello, map[string]any{"x": x})
		require.ErrorIs(t, err, tokenizer.ErrTemplate)
		require.ErrorContains(t, err, "the variable x")
	}
}

func TestUnknownTemplateNameListsTheOthers(t *testing.T) {
	tok := loadWith(t, map[string]string{"chat_template.jinja": "a", "additional_chat_templates/rag.jinja": "b"})
	_, err := tok.RenderChat([]tokenizer.Message{{Role: "user"}}, map[string]any{"chat_template": "tool_use"})
	require.ErrorIs(t, err, tokenizer.ErrNoTemplate)
	require.ErrorContains(t, err, `["default" "rag"]`)
}

func TestMessagesMayStandAmongOtherTurns(t *testing.T) {
	tok := loadWith(t, map[string]string{"chat_template.jinja": "{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}"})
	plain := tokenizer.Message{Role: "user", Content: "Hi"}
	for _, messages := range []any{
		[]tokenizer.Message{plain, plain}, []*tokenizer.Message{&plain, &plain},
		[]any{plain, json.RawMessage(`{"role": "user", "content": "Hi"}`)},
	} {
		prompt, err := tok.RenderChat(nil, map[string]any{"messages": messages})
		require.NoError(t, err)
		assert.Equal(t, "user=Hi;user=Hi;", prompt, "%T", messages)
	}
}
