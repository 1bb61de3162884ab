// Package tokenizer turns text into token ids and back, as Hugging Face's tokenizers library does
// from the same tokenizer.json, and renders chat templates as transformers does.
//
// It covers byte-level BPE (GPT-2, SmolLM2, Llama 3, Qwen), SentencePiece-style BPE (Llama 2,
// Mistral, Gemma) and Unigram (T5). A component outside that set is refused by name. Encoding
// takes O(n log n) time in the length of the text, with or without spaces.
//
// Text is never truncated or padded, and decoded text is not tidied: the settings truncation,
// padding and clean_up_tokenization_spaces are ignored. Unicode normalization is stream-safe,
// so ids can differ from Hugging Face's where over 30 combining marks follow one letter.
package tokenizer

// The pipeline is implemented here because no pure-Go library gives the same ids:
// sugarme/tokenizer v0.3.0 panics on T5's files and mistakes SmolLM2's ids around special
// tokens, and the release of gomlx/go-huggingface that builds with Go 1.26 has no reader for
// tokenizer.json. Regular expressions, Unicode and Jinja come from libraries.

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

var (
	// ErrFormat means a tokenizer's file is missing or malformed.
	ErrFormat = errors.New("tokenizer: invalid file")
	// ErrUnsupported means a file asks for a component or option that the package lacks.
	ErrUnsupported = errors.New("tokenizer: unsupported")
	// ErrText means the text is not UTF-8, or has a character that the vocabulary cannot stand for.
	ErrText = errors.New("tokenizer: cannot encode text")
	// ErrNoTemplate means the model has no chat template, as is usual for a base model.
	ErrNoTemplate = errors.New("tokenizer: no chat template")
	// ErrTemplate means the chat template is invalid or refuses the conversation.
	ErrTemplate = errors.New("tokenizer: chat template failed")
)

// Special says whether Encode adds the model's special tokens, and whether decoding shows them.
type Special bool

// The two choices of Special.
const (
	WithSpecial    Special = true
	WithoutSpecial Special = false
)

// Tokenizer is one model's tokenizer. It never changes, so goroutines may share it.
type Tokenizer struct {
	rawTokens        addedTokens // found before normalization
	normalize        normalizer
	normalizedTokens addedTokens // found after it
	preTokenize      preTokenizer
	model            model
	frame            frame

	ids      map[string]int32
	tokens   map[int32]string
	special  map[int32]bool
	decoder  decoder
	spelling spelling
	chat     chatTemplates
}

// model cuts one word into tokens.
type model interface {
	appendIDs(ids []int32, word string) ([]int32, error)
}

// Encode returns the ids of text. WithSpecial adds the tokens that the model expects around a
// plain prompt, such as Llama's <s> or T5's </s>. Special tokens that are spelled out in the
// text become their ids either way; [Tokenizer.EncodeLiteral] keeps them text.
func (t *Tokenizer) Encode(text string, special Special) ([]int32, error) {
	return t.encode(text, special, t.appendWords)
}

// encode finds the added tokens, and lets between encode the normalized text around them.
func (t *Tokenizer) encode(text string, special Special, between func([]int32, piece) ([]int32, error)) ([]int32, error) {
	if err := checkUTF8(text); err != nil {
		return nil, err
	}
	ids, err := t.rawTokens.appendIDs(nil, piece{text, true}, func(ids []int32, p piece) ([]int32, error) {
		normal, err := t.normalize(p.text)
		if err != nil {
			return nil, err
		}
		return t.normalizedTokens.appendIDs(ids, piece{normal, p.first}, between)
	})
	if err != nil || !special {
		return ids, err
	}
	return slices.Concat(t.frame.before, ids, t.frame.after), nil
}

func checkUTF8(text string) error {
	for i, r := range text {
		if r != utf8.RuneError {
			continue
		}
		if _, size := utf8.DecodeRuneInString(text[i:]); size == 1 {
			return fmt.Errorf("%w: byte %d (0x%02X) is not UTF-8", ErrText, i, text[i])
		}
	}
	return nil
}

func (t *Tokenizer) appendWords(ids []int32, p piece) ([]int32, error) {
	err := t.preTokenize(p, func(word piece) (err error) {
		ids, err = t.model.appendIDs(ids, word.text)
		return err
	})
	return ids, err
}

// ID returns the id of a token, spelled as in tokenizer.json, such as "<|im_end|>".
func (t *Tokenizer) ID(token string) (id int32, ok bool) {
	id, ok = t.ids[token]
	return id, ok
}
