package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// piece is a stretch of the text. first says that it lies at the very start.
type piece struct {
	text  string
	first bool
}

func (p piece) slice(start, end int) piece {
	return piece{p.text[start:end], p.first && start == 0}
}

// preTokenizer cuts a piece into words, which no token crosses. Neither is ever empty.
type preTokenizer func(p piece, emit func(word piece) error) error

func whole(p piece, emit func(piece) error) error { return emit(p) }

func (first preTokenizer) then(second preTokenizer) preTokenizer {
	return func(p piece, emit func(piece) error) error {
		return first(p, func(word piece) error { return second(word, emit) })
	}
}

type preTokenizerSpec struct {
	metaspaceSpec
	Type             string              `json:"type"`
	PreTokenizers    []*preTokenizerSpec `json:"pretokenizers"`
	Pattern          patternSpec         `json:"pattern"`
	Behavior         behavior            `json:"behavior"`
	Invert           bool                `json:"invert"`
	IndividualDigits bool                `json:"individual_digits"`
	UseRegex         *bool               `json:"use_regex"`
	Split            *bool               `json:"split"`
}

func (s *preTokenizerSpec) build() (preTokenizer, error) {
	if s == nil {
		return whole, nil
	}
	switch s.Type {
	case "Sequence":
		all := preTokenizer(whole)
		for _, spec := range s.PreTokenizers {
			step, err := spec.build()
			if err != nil {
				return nil, err
			}
			all = all.then(step)
		}
		return all, nil
	case "Split":
		if !slices.Contains([]behavior{removed, isolated, mergedWithPrevious, mergedWithNext, contiguous}, s.Behavior) {
			return nil, unsupported("Split behavior", string(s.Behavior))
		}
		find, err := s.Pattern.build()
		return splitter(find, s.Behavior, s.Invert), err
	case "Digits":
		if s.IndividualDigits {
			return splitter(classPattern(unicode.IsNumber), isolated, false), nil
		}
		return splitter(classPattern(unicode.IsNumber), contiguous, false), nil
	case "WhitespaceSplit":
		return splitter(classPattern(unicode.IsSpace), removed, false), nil
	case "ByteLevel":
		return s.byteLevel()
	case "Metaspace":
		return s.metaspace()
	}
	return nil, unsupported("pre-tokenizer", s.Type)
}

// behavior says what becomes of the delimiters that a pattern matches.
type behavior string

const (
	removed            behavior = "Removed"
	isolated           behavior = "Isolated"
	mergedWithPrevious behavior = "MergedWithPrevious"
	mergedWithNext     behavior = "MergedWithNext"
	contiguous         behavior = "Contiguous"
)

// joins reports whether two neighbors, each a delimiter or not, make one word.
func (b behavior) joins(left, right bool) bool {
	return b == mergedWithPrevious && !left && right ||
		b == mergedWithNext && left && !right ||
		b == contiguous && left == right
}

// splitter cuts at the matches of find or, if inverted, at what lies between them.
func splitter(find pattern, b behavior, invert bool) preTokenizer {
	type span struct {
		start, end int
		delimiter  bool // of the span's last part
	}
	return func(p piece, emit func(piece) error) error {
		matches, err := find(p.text)
		if err != nil {
			return err
		}
		spans, done := make([]span, 0, len(matches)+1), 0
		extend := func(end int, delimiter bool) {
			if last := len(spans) - 1; last >= 0 && b.joins(spans[last].delimiter, delimiter) {
				spans[last].end, spans[last].delimiter = end, delimiter
			} else {
				spans = append(spans, span{done, end, delimiter})
			}
			done = end
		}
		for _, match := range matches {
			if done < match[0] {
				extend(match[0], invert)
			}
			extend(match[1], !invert)
		}
		if done < len(p.text) {
			extend(len(p.text), invert)
		}
		for _, s := range spans {
			if s.start == s.end || b == removed && s.delimiter {
				continue
			}
			if err := emit(p.slice(s.start, s.end)); err != nil {
				return err
			}
		}
		return nil
	}
}

// gpt2Words is the expression that ByteLevel stands for.
const gpt2Words = `'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

func (s *preTokenizerSpec) byteLevel() (preTokenizer, error) {
	split := preTokenizer(whole)
	if s.UseRegex == nil || *s.UseRegex {
		find, err := regexPattern(gpt2Words)
		if err != nil {
			return nil, err
		}
		split = splitter(find, isolated, false)
	}
	addSpace := s.AddPrefixSpace == nil || *s.AddPrefixSpace
	return func(p piece, emit func(piece) error) error {
		if addSpace && !strings.HasPrefix(p.text, " ") {
			p.text = " " + p.text
		}
		return split(p, func(word piece) error { return emit(piece{spellBytes(word.text), word.first}) })
	}, nil
}

// metaspaceSpec is what the Metaspace pre-tokenizer and decoder share.
type metaspaceSpec struct {
	Replacement    string `json:"replacement"`
	PrependScheme  string `json:"prepend_scheme"`
	AddPrefixSpace *bool  `json:"add_prefix_space"`
}

// scheme says which pieces get a leading mark: "always" all, "first" one, or "never" any.
func (s *metaspaceSpec) scheme() (string, error) {
	switch {
	case utf8.RuneCountInString(s.Replacement) != 1:
		return "", fmt.Errorf("the Metaspace replacement %q is not one character", s.Replacement)
	case s.AddPrefixSpace != nil && !*s.AddPrefixSpace:
		return "never", nil
	case s.PrependScheme == "":
		return "always", nil
	case !slices.Contains([]string{"always", "first", "never"}, s.PrependScheme):
		return "", unsupported("prepend_scheme", s.PrependScheme)
	}
	return s.PrependScheme, nil
}

func (s *preTokenizerSpec) metaspace() (preTokenizer, error) {
	scheme, err := s.scheme()
	if err != nil {
		return nil, err
	}
	mark, split := s.Replacement, preTokenizer(whole)
	if s.Split == nil || *s.Split {
		split = splitter(literalPattern(mark), mergedWithNext, false)
	}
	return func(p piece, emit func(piece) error) error {
		p.text = strings.ReplaceAll(p.text, " ", mark)
		if (scheme == "always" || scheme == "first" && p.first) && !strings.HasPrefix(p.text, mark) {
			p.text = mark + p.text
		}
		return split(p, emit)
	}, nil
}
