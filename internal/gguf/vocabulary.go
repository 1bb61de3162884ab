package gguf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A TokenKind says how a token is found in text.
type TokenKind int32

// The kinds of token.
const (
	Normal      TokenKind = 1 // by merging
	Unknown     TokenKind = 2 // it stands for what has no token
	Control     TokenKind = 3 // whole, and it is not shown
	UserDefined TokenKind = 4 // whole
	Unused      TokenKind = 5 // never
	Byte        TokenKind = 6 // a byte of a character that has no token
)

// A Vocabulary is what a file says of its tokenizer.
type Vocabulary struct {
	// Model is "gpt2", which has Merges and the name of a pre-tokenizer; "llama", which has Scores; or
	// "gemma4", which has the tokens of "llama" and Merges.
	Model, PreTokenizer string
	Tokens              []string
	Kinds               []TokenKind // of each token
	Scores              []float32   // of each token, or nil
	Merges              []string
	// Roles gives the token of each role that has one: "bos", "eos", "eot", "eom", "unknown", "padding".
	Roles map[string]int32
	// Options holds those that the file gives, such as "add_bos_token".
	Options map[string]bool
	// Name is the model's, which alone tells how some vocabularies treat spaces.
	Name string
	// Templates are chat templates by name. The main one has the empty name.
	Templates map[string]string
}

// ErrNoVocabulary means that a file has only weights.
var ErrNoVocabulary = errors.New("it has no vocabulary")

const (
	tokenizerKeys = "tokenizer.ggml."
	templateKey   = "tokenizer.chat_template"
)

// Vocabulary reads the tokenizer's keys. The result shares their memory.
func (m Metadata) Vocabulary() (*Vocabulary, error) {
	v := &Vocabulary{Roles: map[string]int32{}, Options: map[string]bool{}, Templates: map[string]string{}}
	var kinds []int32
	err := cmp.Or(
		get(m, "model", &v.Model), get(m, "pre", &v.PreTokenizer), get(m, "tokens", &v.Tokens),
		get(m, "token_type", &kinds), get(m, "scores", &v.Scores), get(m, "merges", &v.Merges),
	)
	switch {
	case err != nil:
		return nil, err
	case len(v.Tokens) == 0:
		return nil, ErrNoVocabulary
	case kinds != nil && len(kinds) < len(v.Tokens):
		return nil, fmt.Errorf("%stoken_type has %d items for %d tokens", tokenizerKeys, len(kinds), len(v.Tokens))
	case v.Scores != nil && len(v.Scores) < len(v.Tokens):
		return nil, fmt.Errorf("%sscores has %d items for %d tokens", tokenizerKeys, len(v.Scores), len(v.Tokens))
	}
	v.Kinds = slices.Repeat([]TokenKind{Normal}, len(v.Tokens))
	for id := range min(len(kinds), len(v.Kinds)) {
		v.Kinds[id] = TokenKind(kinds[id])
	}
	v.readRoles(m)
	v.Name, _ = m["general.name"].(string)

	for key, value := range m {
		option, isOption := value.(bool)
		if isOption && strings.HasPrefix(key, tokenizerKeys) {
			v.Options[strings.TrimPrefix(key, tokenizerKeys)] = option
		}
		template, isText := value.(string)
		if isText && (key == templateKey || strings.HasPrefix(key, templateKey+".")) {
			v.Templates[strings.TrimPrefix(key[len(templateKey):], ".")] = template
		}
	}
	return v, nil
}

// get sets value if the tokenizer has the key.
func get[T any](m Metadata, key string, value *T) error {
	stored := m[tokenizerKeys+key]
	typed, ok := stored.(T)
	if stored != nil && !ok {
		return fmt.Errorf("%s%s is a %T, want a %T", tokenizerKeys, key, stored, typed)
	}
	*value = typed
	return nil
}

// readRoles passes over an id outside the vocabulary, which is how converters write "none".
func (v *Vocabulary) readRoles(m Metadata) {
	usual := map[string]int64{}
	if v.Model == "llama" {
		usual = map[string]int64{"unknown": 0, "bos": 1, "eos": 2}
	}
	for _, role := range []string{"bos", "eos", "eot", "eom", "unknown", "padding"} {
		id, found := m.Int(tokenizerKeys + role + "_token_id")
		if !found {
			id, found = usual[role]
		}
		if found && id >= 0 && id < int64(len(v.Tokens)) {
			v.Roles[role] = int32(id)
		}
	}
}

// endSpellings are added tokens that end a text or a turn. A file keeps only one of the end
// tokens that its model lists, so Llama 3's <|eot_id|> may be known by its spelling alone.
var endSpellings = []string{
	"</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>",
	"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<|return|>", "<|call|>",
}

// endsAnswer reports whether a token's spelling makes it an end token.
func (v *Vocabulary) endsAnswer(id int) bool {
	switch token, kind := v.Tokens[id], v.Kinds[id]; {
	case kind != Control && kind != UserDefined, !slices.Contains(endSpellings, token):
		return false
	case token == "</s>": // Gemma has it as a tag of HTML
		return kind == Control
	case token == "<|end|>": // for gpt-oss it ends one message of an answer, such as the reasoning
		return !slices.Contains(v.Tokens, "<|return|>") || !slices.Contains(v.Tokens, "<|call|>")
	}
	return true
}

// EndTokens returns the ids that end an answer, in order.
func (v *Vocabulary) EndTokens() []int32 {
	ends := []int32{}
	for _, role := range []string{"eos", "eot", "eom"} {
		if id, found := v.Roles[role]; found {
			ends = append(ends, id)
		}
	}
	for id := range v.Tokens {
		if v.endsAnswer(id) {
			ends = append(ends, int32(id))
		}
	}
	slices.Sort(ends)
	return slices.Compact(ends)
}
