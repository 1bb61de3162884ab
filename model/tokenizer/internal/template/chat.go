package template

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// Turn is a message of plain text.
type Turn struct{ Role, Content string }

// Messages returns turns as the value of the variable "messages".
func Messages(turns []Turn) Value {
	messages := make([]Value, len(turns))
	for i, turn := range turns {
		messages[i] = jinja.NewDict()
		messages[i].AsDict().Set("role", Text(turn.Role))
		messages[i].AsDict().Set("content", Text(turn.Content))
	}
	return jinja.NewList(messages)
}

// reasoningFields are the names that a message's reasoning goes by. The first is the standard one.
var reasoningFields = []string{"reasoning_content", "thinking", "reasoning"}

// continueMark shows where the final message ends in the rendered text. Its last byte is a space,
// which tells whether the template trims the message.
const continueMark = "CONTINUE_FINAL_MESSAGE_TAG "

// RenderChat is transformers' apply_chat_template, with its arguments in vars. It differs in one
// default: add_generation_prompt is true unless continue_final_message is.
func (t *Template) RenderChat(vars map[string]Value, now time.Time) (prompt string, err error) {
	defer catch(&err, new(int))
	continued := vars["continue_final_message"]
	all := map[string]Value{
		"tools": jinja.None(), "documents": jinja.None(), "add_generation_prompt": jinja.NewBool(!continued.IsTruthy()),
	}
	maps.Copy(all, vars)
	for _, name := range []string{"tools", "documents"} {
		if !all[name].IsNone() {
			objects(name, all[name])
		}
	}
	var messages []Value
	for _, message := range objects("messages", all["messages"]) {
		messages = append(messages, normalize(message.AsDict()))
	}
	if len(messages) == 0 {
		fail("the conversation has no messages")
	}
	all["messages"] = jinja.NewList(messages)
	if !continued.IsTruthy() {
		return t.Render(all, now)
	}

	if all["add_generation_prompt"].IsTruthy() {
		fail("continue_final_message and add_generation_prompt exclude each other")
	}
	field := "content"
	if continued.IsString() {
		field = continued.AsString()
	}
	text := markEnd(messages[len(messages)-1].AsDict(), field)
	prompt, err = t.Render(all, now)
	if err != nil {
		return "", err
	}
	end := strings.LastIndex(prompt, strings.TrimSpace(continueMark))
	if end < 0 || !strings.Contains(prompt, strings.TrimFunc(text, isSpace)) {
		fail("the template does not show the final message's %s, so it cannot be continued", field)
	}
	if strings.HasPrefix(prompt[end:], continueMark) {
		return prompt[:end], nil
	}
	return strings.TrimRightFunc(prompt[:end], isSpace), nil
}

func objects(name string, list Value) []Value {
	if !list.IsList() || slices.ContainsFunc(list.AsList().Items, func(item Value) bool { return !isDict(item) }) {
		fail("%s must be a list of objects", name)
	}
	return list.AsList().Items
}

// normalize copies a message without its nulls, and with its reasoning under the names that templates read.
func normalize(message *jinja.Dict) Value {
	has := func(key string) bool { return message.Has(key) && !message.Data[key].IsNone() }
	reasoning := slices.IndexFunc(reasoningFields, has)
	normal := jinja.NewDict()
	if reasoning >= 0 {
		normal.AsDict().Set("thinking", message.Data[reasoningFields[reasoning]])
	}
	for _, key := range message.Keys {
		if has(key) {
			normal.AsDict().Set(key, message.Data[key])
		}
	}
	if reasoning >= 0 {
		normal.AsDict().Set("reasoning_content", message.Data[reasoningFields[reasoning]])
	}
	return normal
}

// markEnd adds continueMark to a field's text, or to the last text among its parts, and returns that text.
func markEnd(message *jinja.Dict, field string) string {
	value := message.Data[field]
	if value.IsString() {
		for key, other := range message.Data {
			isAlias := slices.Contains(reasoningFields, field) && slices.Contains(reasoningFields, key)
			if key == field || isAlias && other.Equals(value) {
				message.Data[key] = Text(value.AsString() + continueMark)
			}
		}
		return value.AsString()
	}
	if value.IsList() {
		parts := slices.Clone(value.AsList().Items)
		for i, part := range slices.Backward(parts) {
			if isDict(part) && part.AsDict().Has("text") {
				parts[i] = jinja.NewDict()
				*parts[i].AsDict() = jinja.Dict{Keys: part.AsDict().Keys, Data: maps.Clone(part.AsDict().Data)}
				message.Data[field] = jinja.NewList(parts)
				return markEnd(parts[i].AsDict(), "text")
			}
		}
	}
	fail("the final message has no text in %s to continue", field)
	return ""
}
