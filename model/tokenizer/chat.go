package tokenizer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vkattn/vkattn/model/tokenizer/internal/template"
)

// Message is one turn of a conversation. It is plain data, which goroutines may share to read.
type Message struct {
	Role    string // such as "system", "user" or "assistant"
	Content string
}

// RenderChat returns the prompt that asks the model for the next assistant message. It spells out
// all the special tokens it needs, so encode it WithoutSpecial. [Tokenizer.EncodeChat] does both, and
// keeps special tokens that the messages spell from becoming real ones.
//
// vars, which may be nil, sets or overrides the template's variables, such as enable_thinking. As
// in transformers' apply_chat_template, these have a meaning of their own:
//
//   - "tools" and "documents" are lists of objects.
//   - "messages" replaces the messages, for turns with tool calls or content parts.
//   - "chat_template" names one of the model's templates. Without it the template is "tool_use" if
//     there are tools and the model has one, and otherwise "default".
//   - "add_generation_prompt" false leaves out the start of the assistant's message.
//   - "continue_final_message" true ends the prompt inside the last message.
//
// A template sees each value as its JSON. Structs and json.RawMessage keep the order of their keys,
// maps are sorted, and a whole float64 is an integer. A value without JSON gives ErrTemplate.
//
// A template may have up to 128 KiB and cannot read files. One that loops or recurses too long, or
// makes a text above 64 MiB, gives ErrTemplate.
func (t *Tokenizer) RenderChat(messages []Message, vars map[string]any) (string, error) {
	turns := make([]template.Turn, len(messages))
	for i, message := range messages {
		turns[i] = template.Turn(message)
	}
	values := map[string]template.Value{"messages": template.Messages(turns)}
	for role, token := range t.chat.tokens {
		values[role] = template.Text(token)
	}
	for name, v := range vars {
		value, err := template.ValueOf(asTurns(v))
		if err != nil {
			return "", fmt.Errorf("%w: the variable %s: %w", ErrTemplate, name, err)
		}
		values[name] = value
	}

	compile, err := t.chat.choose(values)
	if err != nil {
		return "", err
	}
	compiled, err := compile()
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrTemplate, err)
	}
	prompt, err := compiled.RenderChat(values, time.Now())
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrTemplate, err)
	}
	return prompt, nil
}

// asTurns gives a Message, alone or in a list, the keys that templates read. Its own JSON has capitals.
func asTurns(v any) any {
	switch v := v.(type) {
	case Message:
		return struct {
			Role    string `json:"role"`
			Content string `json:"content"`
		}(v)
	case *Message:
		if v != nil {
			return asTurns(*v)
		}
	case []Message:
		return eachAsTurn(v)
	case []*Message:
		return eachAsTurn(v)
	case []any:
		if slices.ContainsFunc(v, isMessage) {
			return eachAsTurn(v)
		}
	}
	return v
}

func isMessage(v any) bool {
	_, plain := v.(Message)
	_, pointer := v.(*Message)
	return plain || pointer
}

func eachAsTurn[T any](list []T) []any {
	turns := make([]any, len(list))
	for i, v := range list {
		turns[i] = v
		if isMessage(v) {
			turns[i] = asTurns(v)
		}
	}
	return turns
}

// lazyTemplate compiles on first use, so that a broken template does not stop plain prompts.
type lazyTemplate func() (*template.Template, error)

// chatTemplates are a model's templates by name, and the tokens that they see as variables.
type chatTemplates struct {
	byName  map[string]lazyTemplate
	sources templateSources
	tokens  map[string]string
}

func newChatTemplates(c *config) chatTemplates {
	chat := chatTemplates{byName: map[string]lazyTemplate{}, sources: c.Templates, tokens: maps.Clone(c.extra)}
	maps.Copy(chat.tokens, c.named)
	for name, source := range c.Templates {
		if source != "" {
			chat.byName[name] = sync.OnceValues(func() (*template.Template, error) { return template.Compile(source) })
		}
	}
	return chat
}

// spells reports whether any template has a text in its source.
func (c chatTemplates) spells(text string) bool {
	for _, source := range c.sources {
		if strings.Contains(source, text) {
			return true
		}
	}
	return false
}

func (c chatTemplates) choose(values map[string]template.Value) (lazyTemplate, error) {
	if len(c.byName) == 0 {
		return nil, fmt.Errorf("%w: there is no chat_template.jinja, and no chat_template in tokenizer_config.json or the GGUF file", ErrNoTemplate)
	}
	given := func(name string) bool { return !values[name].IsUndefined() && !values[name].IsNone() }
	name := defaultTemplate
	switch {
	case values["chat_template"].IsString():
		name = values["chat_template"].AsString()
	case given("chat_template"):
		return nil, fmt.Errorf("%w: the variable chat_template must be a template's name", ErrTemplate)
	case given("tools") && c.byName["tool_use"] != nil:
		name = "tool_use"
	}
	if c.byName[name] == nil {
		return nil, fmt.Errorf("%w named %q; the variable chat_template can name one of %q",
			ErrNoTemplate, name, slices.Sorted(maps.Keys(c.byName)))
	}
	return c.byName[name], nil
}
