package tokenizer

import (
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// normalizer rewrites text before it is cut into words.
type normalizer func(text string) (string, error)

type normalizerSpec struct {
	Type        string            `json:"type"`
	Normalizers []*normalizerSpec `json:"normalizers"`
	Prepend     string            `json:"prepend"`
	Pattern     patternSpec       `json:"pattern"`
	Content     string            `json:"content"`
	StripLeft   bool              `json:"strip_left"`
	StripRight  bool              `json:"strip_right"`
	Charsmap    []byte            `json:"precompiled_charsmap"`
}

func (s *normalizerSpec) build() (normalizer, error) {
	if s == nil {
		return normalizerSequence(nil)
	}
	switch s.Type {
	case "Sequence":
		return normalizerSequence(s.Normalizers)
	case "NFC":
		return infallible(norm.NFC.String), nil
	case "NFD":
		return infallible(norm.NFD.String), nil
	case "NFKC":
		return infallible(norm.NFKC.String), nil
	case "NFKD":
		return infallible(norm.NFKD.String), nil
	case "Prepend":
		return infallible(s.prepend), nil
	case "Strip":
		return infallible(s.strip), nil
	case "Replace":
		find, err := s.Pattern.build()
		return func(text string) (string, error) { return find.replaceAll(text, s.Content) }, err
	case "Precompiled":
		table, err := parseCharsmap(s.Charsmap)
		return infallible(table.normalize), err
	}
	return nil, unsupported("normalizer", s.Type)
}

func infallible(rewrite func(string) string) normalizer {
	return func(text string) (string, error) { return rewrite(text), nil }
}

func normalizerSequence(specs []*normalizerSpec) (normalizer, error) {
	steps := make([]normalizer, len(specs))
	for i, spec := range specs {
		var err error
		if steps[i], err = spec.build(); err != nil {
			return nil, err
		}
	}
	return func(text string) (_ string, err error) {
		for _, step := range steps {
			if text, err = step(text); err != nil {
				return "", err
			}
		}
		return text, nil
	}, nil
}

func (s *normalizerSpec) prepend(text string) string {
	if text == "" {
		return ""
	}
	return s.Prepend + text
}

func (s *normalizerSpec) strip(text string) string {
	if s.StripLeft {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if s.StripRight {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	}
	return text
}
