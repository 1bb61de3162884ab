package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/pyjson"
)

// Load reads tokenizer.json from a model's folder, and tokenizer_config.json,
// special_tokens_map.json, chat_template.jinja and additional_chat_templates if they are there.
//
// Given a GGUF file, it reads the vocabulary and chat templates within, and its ids are llama.cpp's.
func Load(path string) (*Tokenizer, error) {
	if gguf.Is(path) {
		return loadGGUF(path)
	}
	t, err := load(os.DirFS(cmp.Or(path, ".")))
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w%s", err, gguf.FolderHint(path))
	}
	return t, locate(err, path)
}

// locate gives an error its kind and its place. It passes nil through.
func locate(err error, path string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrUnsupported):
		return fmt.Errorf("%w in %s", err, path)
	}
	return fmt.Errorf("%w in %s: %w", ErrFormat, path, err)
}

// tokenizerFile is tokenizer.json.
type tokenizerFile struct {
	AddedTokens   []addedToken       `json:"added_tokens"`
	Normalizer    *normalizerSpec    `json:"normalizer"`
	PreTokenizer  *preTokenizerSpec  `json:"pre_tokenizer"`
	Model         modelSpec          `json:"model"`
	PostProcessor *postProcessorSpec `json:"post_processor"`
	Decoder       *decoderSpec       `json:"decoder"`
}

type modelSpec struct {
	Type         string          `json:"type"`
	Vocab        json.RawMessage `json:"vocab"`
	ByteFallback bool            `json:"byte_fallback"`

	Merges       []mergeSpec `json:"merges"`
	UnkToken     *string     `json:"unk_token"`
	FuseUnk      bool        `json:"fuse_unk"`
	IgnoreMerges bool        `json:"ignore_merges"`
	Dropout      float64     `json:"dropout"`
	Prefix       string      `json:"continuing_subword_prefix"`
	Suffix       string      `json:"end_of_word_suffix"`

	UnkID *int32 `json:"unk_id"`
}

// build returns the model and its vocabulary.
func (s *modelSpec) build() (model, map[string]int32, error) {
	// Older files leave the type out.
	switch {
	case s.Type == "BPE", s.Type == "" && s.Merges != nil:
		return newBPE(s)
	case s.Type == "Unigram", s.Type == "" && bytes.HasPrefix(s.Vocab, []byte("[")):
		return newUnigram(s)
	case s.Vocab == nil:
		return nil, nil, errors.New("tokenizer.json has no model with a vocab")
	}
	return nil, nil, unsupported("model", cmp.Or(s.Type, "WordPiece or WordLevel"))
}

func load(folder fs.FS) (*Tokenizer, error) {
	var file tokenizerFile
	if err := readJSON(folder, "tokenizer.json", &file); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; transformers' save_pretrained writes it from tokenizer.model or vocab.json", err)
	} else if err != nil {
		return nil, err
	}
	config, err := readConfig(folder)
	if err != nil {
		return nil, err
	}
	m, vocab, err := file.Model.build()
	if err != nil {
		return nil, err
	}
	return file.assemble(m, vocab, config)
}

// assemble builds the pipeline around a model.
func (file *tokenizerFile) assemble(m model, vocab map[string]int32, config *config) (_ *Tokenizer, err error) {
	t := &Tokenizer{model: m, chat: newChatTemplates(config), special: map[int32]bool{}}
	if t.normalize, err = file.Normalizer.build(); err != nil {
		return nil, err
	}
	if t.preTokenize, err = file.PreTokenizer.build(); err != nil {
		return nil, err
	}
	if t.frame, err = file.PostProcessor.build(); err != nil {
		return nil, err
	}
	if t.decoder, err = file.Decoder.build(); err != nil {
		return nil, err
	}
	t.spelling = file.Decoder.spelling()
	if err := t.setVocabulary(vocab, slices.Concat(file.AddedTokens, config.addedTokens(vocab))); err != nil {
		return nil, err
	}
	return t, nil
}

// setVocabulary joins the model's tokens and the added ones. Of two added tokens that are
// spelled alike, the first counts.
func (t *Tokenizer) setVocabulary(vocab map[string]int32, added []addedToken) error {
	t.ids, t.tokens = maps.Clone(vocab), make(map[int32]string, len(vocab))
	for token, id := range vocab {
		t.tokens[id] = max(token, t.tokens[id]) // tokens that share an id decode alike on every run
	}
	seen := map[string]bool{"": true}
	for _, token := range added {
		if seen[token.Content] {
			continue
		}
		seen[token.Content] = true
		if id, ok := vocab[token.Content]; ok {
			token.ID = id
		}
		set, text := &t.rawTokens, token.Content
		if token.Normalized {
			normal, err := t.normalize(text)
			if err != nil {
				return err
			}
			set, text = &t.normalizedTokens, normal
		}
		set.add(text, token)
		t.ids[token.Content], t.tokens[token.ID], t.special[token.ID] = token.ID, text, token.Special
	}
	for id, token := range t.tokens {
		if id < 0 {
			return fmt.Errorf("token %q has the negative id %d", token, id)
		}
	}
	return nil
}

func readFile(folder fs.FS, name string) ([]byte, error) {
	data, err := fs.ReadFile(folder, name)
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return nil, fmt.Errorf("%s is a Git LFS pointer; run \"git lfs pull\" in its folder", name)
	}
	return data, err
}

// readText returns a file without its byte-order mark.
func readText(folder fs.FS, name string) (string, error) {
	data, err := readFile(folder, name)
	if bytes.HasPrefix(data, []byte("\xFF\xFE")) || bytes.HasPrefix(data, []byte("\xFE\xFF")) {
		return "", fmt.Errorf("%s is UTF-16; save it as UTF-8", name)
	}
	return strings.TrimPrefix(string(data), "\uFEFF"), err
}

func readJSON(folder fs.FS, name string, value any) error {
	data, err := readFile(folder, name)
	if err != nil {
		return err
	}
	err = pyjson.Unmarshal(data, value)
	if errors.As(err, new(*json.SyntaxError)) {
		return fmt.Errorf("%s, %w", name, err) // it starts with the line
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func unsupported(kind, name string) error {
	return fmt.Errorf("%w %s %q", ErrUnsupported, kind, name)
}
