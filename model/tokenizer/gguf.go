package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/gguf"
)

// spaceMark is how SentencePiece spells a space.
const spaceMark = "\u2581"

// maxScoredBytes bounds a token that is cut in every way to find its merges.
const maxScoredBytes = 1024

func loadGGUF(path string) (*Tokenizer, error) {
	file, err := gguf.Open(path)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrFormat, err)
	}
	defer func() { _ = file.Close() }() // it was only read
	v, err := file.Metadata.Vocabulary()
	if err != nil {
		return nil, locate(err, path)
	}
	t, err := fromVocabulary(v)
	return t, locate(err, path)
}

// fromVocabulary builds what tokenizer.json would describe, had the converter kept it.
func fromVocabulary(v *gguf.Vocabulary) (*Tokenizer, error) {
	m := &bpe{vocab: make(map[string]int32, len(v.Tokens)), merges: map[[2]int32]merge{}}
	var file tokenizerFile
	var unused []int32
	for id, token := range v.Tokens {
		m.vocab[token] = int32(id)
		switch kind := v.Kinds[id]; kind {
		case gguf.Control, gguf.Unknown, gguf.UserDefined:
			file.AddedTokens = append(file.AddedTokens, addedToken{ID: int32(id), Content: token, Special: kind != gguf.UserDefined, RStrip: takesSpaces(v, token)})
		case gguf.Unused:
			unused = append(unused, int32(id))
		default:
		}
	}

	var startsText bool // unless the file says otherwise
	var err error
	switch v.Model {
	case "gpt2":
		startsText, err = describeByteLevel(v, m, &file)
	case "llama":
		startsText, err = true, describeSentencePiece(v, m, &file)
	case "gemma4":
		startsText, err = true, describeGemma4(v, m, &file)
	default:
		err = unsupported("vocabulary (tokenizer.ggml.model)", v.Model)
	}
	if err != nil {
		return nil, err
	}
	t, err := file.assemble(m, m.vocab, vocabularyConfig(v))
	if err != nil {
		return nil, err
	}
	t.frame = frame{before: framing(v, "bos", startsText), after: framing(v, "eos", false)}
	for _, id := range unused {
		t.special[id] = true // so that it is not shown
	}
	return t, nil
}

// takesSpaces reports whether an added token takes the spaces after it, as Phi-3's do.
func takesSpaces(v *gguf.Vocabulary, token string) bool {
	name := strings.ToLower(v.Name)
	isPhi3 := strings.Contains(name, "phi-3") || strings.Contains(name, "phi3")
	return isPhi3 && !slices.Contains([]string{"<unk>", "<s>", "<|endoftext|>"}, token)
}

func option(v *gguf.Vocabulary, name string, fallback bool) bool {
	if value, given := v.Options[name]; given {
		return value
	}
	return fallback
}

// framing returns the token of a role if it goes around every text.
func framing(v *gguf.Vocabulary, role string, usually bool) []int32 {
	id, exists := v.Roles[role]
	if !exists || !option(v, "add_"+role+"_token", usually) {
		return nil
	}
	return []int32{id}
}

func vocabularyConfig(v *gguf.Vocabulary) *config {
	c := &config{Templates: templateSources{}, named: map[string]string{}, extra: map[string]string{}}
	for name, source := range v.Templates {
		c.Templates[cmp.Or(name, defaultTemplate)] = source
	}
	// As extra roles they reach templates, and their kinds alone say how they are found in text.
	for role, name := range map[string]string{"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"} {
		if id, exists := v.Roles[role]; exists {
			c.extra[name] = v.Tokens[id]
		}
	}
	return c
}

// describeByteLevel also reports whether such a vocabulary usually starts a text with a token.
func describeByteLevel(v *gguf.Vocabulary, m *bpe, file *tokenizerFile) (startsText bool, err error) {
	rules, known := wordRules[v.PreTokenizer]
	if v.PreTokenizer == "" {
		return false, fmt.Errorf("%w vocabulary that names no pre-tokenizer (tokenizer.ggml.pre), as in files from before May 2024,", ErrUnsupported)
	}
	if !known {
		return false, fmt.Errorf("%w, want one of %v,", unsupported("pre-tokenizer (tokenizer.ggml.pre)", v.PreTokenizer), slices.Sorted(maps.Keys(wordRules)))
	}
	if err := m.addMerges(v.Merges); err != nil {
		return false, err
	}
	m.ignoreMerges = rules.wholeWords

	no := false
	file.PreTokenizer = &preTokenizerSpec{Type: "Sequence"}
	for _, expression := range rules.expressions {
		split := &preTokenizerSpec{Type: "Split", Pattern: patternSpec{Regex: expression}, Behavior: isolated}
		file.PreTokenizer.PreTokenizers = append(file.PreTokenizer.PreTokenizers, split)
	}
	spell := &preTokenizerSpec{Type: "ByteLevel", UseRegex: &no, metaspaceSpec: metaspaceSpec{AddPrefixSpace: &no}}
	file.PreTokenizer.PreTokenizers = append(file.PreTokenizer.PreTokenizers, spell)
	file.Decoder = &decoderSpec{Type: "ByteLevel"}
	if v.Options["normalizer.nfc"] {
		file.Normalizer = &normalizerSpec{Type: "NFC"}
	}
	return rules.startsText, nil
}

// describeSentencePiece lets any two neighbours merge that spell a token, those with the highest score first.
func describeSentencePiece(v *gguf.Vocabulary, m *bpe, file *tokenizerFile) error {
	if v.Scores == nil {
		return errors.New("tokenizer.ggml.scores is missing")
	}
	ascending := slices.Sorted(slices.Values(v.Scores))
	for id, token := range v.Tokens {
		if v.Kinds[id] != gguf.Normal {
			continue
		}
		if len(token) > maxScoredBytes {
			return fmt.Errorf("token %d has %d bytes, want at most %d", id, len(token), maxScoredBytes)
		}
		lower, _ := slices.BinarySearch(ascending, v.Scores[id])
		for cut := range token {
			m.addMerge(token[:cut], token[cut:], int32(len(ascending)-lower))
		}
	}
	describePieces(v, m, file, option(v, "add_space_prefix", true))
	return nil
}

// describeGemma4 merges SentencePiece's kind of tokens by a list, within each line and each run of line breaks.
func describeGemma4(v *gguf.Vocabulary, m *bpe, file *tokenizerFile) error {
	describePieces(v, m, file, false)
	file.PreTokenizer = &preTokenizerSpec{Type: "Split", Pattern: patternSpec{Regex: `\n+`}, Behavior: isolated}
	m.wholeBreaks = true
	return m.addMerges(v.Merges)
}

// describePieces spells spaces and unknown characters as SentencePiece does.
func describePieces(v *gguf.Vocabulary, m *bpe, file *tokenizerFile, spacePrefix bool) {
	m.bytes, m.fuseUnknown = newByteTokens(m.vocab, true), true
	if id, exists := v.Roles["unknown"]; exists {
		m.unknown = []int32{id}
	}

	file.Normalizer = &normalizerSpec{Type: "Sequence", Normalizers: []*normalizerSpec{
		{Type: "Replace", Pattern: patternSpec{String: " "}, Content: spaceMark},
	}}
	file.Decoder = &decoderSpec{Type: "Sequence", Decoders: []*decoderSpec{
		{Type: "Replace", Pattern: patternSpec{String: spaceMark}, Content: " "}, {Type: "ByteFallback"}, {Type: "Fuse"},
	}}
	if spacePrefix {
		file.Normalizer.Normalizers = append(file.Normalizer.Normalizers, &normalizerSpec{Type: "Prepend", Prepend: spaceMark})
		file.Decoder.Decoders = append(file.Decoder.Decoders, &decoderSpec{Type: "Strip", Content: " ", Start: 1})
	}
}

func (m *bpe) addMerges(lines []string) error {
	if lines == nil {
		return errors.New("tokenizer.ggml.merges is missing")
	}
	for rank, line := range slices.Backward(lines) { // so that the first of two alike wins
		left, right, _ := strings.Cut(line, " ")
		m.addMerge(left, right, int32(rank))
	}
	return nil
}

// addMerge lets two tokens merge, if they and their union are in the vocabulary.
func (m *bpe) addMerge(left, right string, rank int32) {
	first, hasFirst := m.vocab[left]
	second, hasSecond := m.vocab[right]
	if !hasFirst || !hasSecond {
		return
	}
	if id, found := m.vocab[left+right]; found {
		m.merges[[2]int32{first, second}] = merge{rank, id}
	}
}
