package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
)

// config is what the files beside tokenizer.json add to it.
type config struct {
	Added    map[int32]addedToken `json:"added_tokens_decoder"`
	Template templateSource       `json:"chat_template"`

	named map[string]string // from a role such as "bos_token" to its token
}

// templateSource is a chat template, given as a string or as the default of a list.
type templateSource string

func (s *templateSource) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(s)) == nil {
		return nil
	}
	var list []struct{ Name, Template string }
	if json.Unmarshal(data, &list) != nil {
		return errors.New("chat_template is neither a string nor a list of named templates")
	}
	for _, entry := range list {
		if entry.Name == "default" {
			*s = templateSource(entry.Template)
		}
	}
	return nil
}

func readConfig(folder fs.FS) (*config, error) {
	c := &config{named: map[string]string{}}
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
	source, err := readText(folder, "chat_template.jinja")
	if err == nil {
		c.Template = templateSource(source)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return c, nil
}

func (c *config) readNamed(folder fs.FS, name string) error {
	var fields map[string]any
	if err := readJSON(folder, name, &fields); err != nil {
		return err
	}
	for _, role := range []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"} {
		value := fields[role]
		if object, ok := value.(map[string]any); ok {
			value = object["content"]
		}
		if token, ok := value.(string); ok {
			c.named[role] = token
		} else if value != nil {
			return fmt.Errorf("%s: %s is %v, not a token", name, role, value)
		}
	}
	return nil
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
