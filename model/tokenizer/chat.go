package tokenizer

import (
	"fmt"
	"sync"

	"github.com/ardanlabs/jinja"
)

// Message is one turn of a conversation. It is plain data, which goroutines may share to read.
type Message struct {
	Role    string // such as "system", "user" or "assistant"
	Content string
}

// RenderChat returns the prompt that asks the model for the next assistant message. It spells out
// all the special tokens it needs, so encode it WithoutSpecial.
//
// vars, which may be nil, sets or overrides the template's variables, such as enable_thinking or
// add_generation_prompt. Its values are those that encoding/json decodes into an any, or ints.
// A template may have up to 128 KiB. It is a program, and runs without a limit on time or memory.
func (t *Tokenizer) RenderChat(messages []Message, vars map[string]any) (prompt string, err error) {
	defer func() {
		if failure := recover(); failure != nil {
			prompt, err = "", fmt.Errorf("%w: %v", ErrTemplate, failure)
		}
	}()
	template, err := t.chat.compile()
	if err != nil {
		return "", err
	}
	if len(messages) == 0 {
		return "", fmt.Errorf("%w: the conversation has no messages", ErrTemplate)
	}
	turns := make([]jinja.Value, len(messages))
	for i, message := range messages {
		turns[i] = jinja.NewDict() // unlike a map, it keeps the order of its keys
		turns[i].AsDict().Set("role", jinja.NewString(message.Role))
		turns[i].AsDict().Set("content", jinja.NewString(message.Content))
	}
	values := map[string]jinja.Value{
		"messages": jinja.NewList(turns), "add_generation_prompt": jinja.NewBool(true),
		"tools": jinja.None(), "documents": jinja.None(), macroGuardName: macroGuard(),
	}
	for role, token := range t.chat.named {
		values[role] = jinja.NewString(token)
	}
	for name, value := range vars {
		values[name] = jinja.FromGoValue(value)
	}
	if prompt, err = template.RenderValues(values); err != nil {
		return "", fmt.Errorf("%w: %w", ErrTemplate, err)
	}
	return prompt, nil
}

// chatTemplate compiles on first use, so that a broken template does not stop plain prompts.
type chatTemplate struct {
	compile func() (*jinja.Template, error)
	named   map[string]string
}

func newChatTemplate(c *config) chatTemplate {
	source := string(c.Template)
	return chatTemplate{named: c.named, compile: sync.OnceValues(func() (*jinja.Template, error) {
		if source == "" {
			return nil, fmt.Errorf("%w: there is no chat_template.jinja, and no default chat_template in tokenizer_config.json", ErrNoTemplate)
		}
		template, err := compileTemplate(source)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrTemplate, err)
		}
		return template, nil
	})}
}
