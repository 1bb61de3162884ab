package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
)

// config is what the files beside tokenizer.json add to it.
type config struct {
	Added     map[int32]addedToken `json:"added_tokens_decoder"`
	Templates templateSources      `json:"chat_template"`

	named map[string]string // from a role such as "bos_token" to its token
	extra map[string]string // the same for a model's own roles, such as "image_token"
}

const (
	defaultTemplate = "default"
	templateFolder  = "additional_chat_templates/"
)

// templateSources holds chat templates by name. In JSON it is one string, a list or an object.
type templateSources map[string]string

func (s *templateSources) UnmarshalJSON(data []byte) error {
	var source string
	var list []struct{ Name, Template string }
	*s = templateSources{}
	switch {
	case json.Unmarshal(data, &source) == nil:
		(*s)[defaultTemplate] = source
	case json.Unmarshal(data, &list) == nil:
		for _, entry := range list {
			(*s)[entry.Name] = entry.Template
		}
	case json.Unmarshal(data, (*map[string]string)(s)) != nil:
		return errors.New("chat_template is neither a string nor a list of named templates")
	}
	return nil
}

func readConfig(folder fs.FS) (*config, error) {
	c := &config{named: map[string]string{}, extra: map[string]string{}}
	if err := readJSON(folder, "tokenizer_config.json", c); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// As in transformers, the older special_tokens_map.json prevails only over a config of its own age.
	names := []string{"tokenizer_config.json", "special_tokens_map.json"}
	if c.Added != nil {
		slices.Reverse(names)
	}
	for _, name := range names {
		if err := c.readNamed(folder, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return c, c.readTemplateFiles(folder)
}

// readTemplateFiles replaces all the templates of tokenizer_config.json if any has a file of its own.
func (c *config) readTemplateFiles(folder fs.FS) error {
	files, err := fs.Glob(folder, templateFolder+"*.jinja")
	if err != nil {
		return err
	}
	sources := templateSources{}
	for _, file := range slices.Concat([]string{"chat_template.jinja"}, files) {
		source, err := readText(folder, file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		name := strings.TrimSuffix(strings.TrimPrefix(file, templateFolder), ".jinja")
		if file == "chat_template.jinja" {
			name = defaultTemplate
		}
		sources[name] = source
		c.Templates = sources
	}
	return nil
}

var standardRoles = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

func (c *config) readNamed(folder fs.FS, name string) error {
	var fields map[string]any
	if err := readJSON(folder, name, &fields); err != nil {
		return err
	}
	for role, value := range fields {
		token, isToken := tokenIn(value)
		isStandard := slices.Contains(standardRoles, role)
		switch {
		case isStandard && isToken:
			c.named[role] = token
		case isStandard && value != nil:
			return fmt.Errorf("%s: %s is %v, not a token", name, role, value)
		case isToken && strings.HasSuffix(role, "_token"):
			c.extra[role] = token
		}
	}
	for _, key := range []string{"model_specific_special_tokens", "extra_special_tokens"} {
		roles, _ := fields[key].(map[string]any) // a list of tokens names no roles
		for role, value := range roles {
			token, isToken := tokenIn(value)
			if isToken {
				c.extra[role] = token
			}
		}
	}
	return nil
}

// tokenIn reads a token that is a string, or an object with its content.
func tokenIn(value any) (string, bool) {
	object, isObject := value.(map[string]any)
	if isObject {
		value = object["content"]
	}
	token, isToken := value.(string)
	return token, isToken
}

// addedTokens lists the tokens that transformers adds when tokenizer.json has not.
func (c *config) addedTokens(vocab map[string]int32) []addedToken {
	var tokens []addedToken
	for _, id := range slices.Sorted(maps.Keys(c.Added)) {
		token := c.Added[id]
		token.ID = id
		tokens = append(tokens, token)
	}
	for _, content := range c.named {
		if id, ok := vocab[content]; ok {
			tokens = append(tokens, addedToken{ID: id, Content: content, Special: true})
		}
	}
	return tokens
}
