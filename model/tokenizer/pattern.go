package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// pattern returns the start and end, in bytes, of each match in text.
type pattern func(text string) ([][]int, error)

type patternSpec struct{ String, Regex string }

func (s patternSpec) build() (pattern, error) {
	switch {
	case s.Regex != "":
		return regexPattern(s.Regex)
	case s.String != "":
		return literalPattern(s.String), nil
	}
	return nil, errors.New("a pattern has neither a String nor a Regex")
}

// regexPattern uses a backtracking engine, because the usual expressions look ahead.
func regexPattern(expression string) (pattern, error) {
	re, err := regexp2.Compile(expression, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", unsupported("regular expression", expression), err)
	}
	return func(text string) ([][]int, error) {
		matches, err := re.FindAllStringIndex(text, -1)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrText, err)
		}
		return matches, nil
	}, nil
}

func literalPattern(literal string) pattern {
	return func(text string) (matches [][]int, _ error) {
		for at := 0; ; {
			skip := strings.Index(text[at:], literal)
			if skip < 0 {
				return matches, nil
			}
			at += skip + len(literal)
			matches = append(matches, []int{at - len(literal), at})
		}
	}
}

// classPattern matches each character of a class on its own.
func classPattern(member func(rune) bool) pattern {
	return func(text string) (matches [][]int, _ error) {
		for at, r := range text {
			if member(r) {
				matches = append(matches, []int{at, at + utf8.RuneLen(r)})
			}
		}
		return matches, nil
	}
}

func (p pattern) replaceAll(text, replacement string) (string, error) {
	matches, err := p(text)
	if len(matches) == 0 {
		return text, err
	}
	var out strings.Builder
	done := 0
	for _, match := range matches {
		out.WriteString(text[done:match[0]])
		out.WriteString(replacement)
		done = match[1]
	}
	out.WriteString(text[done:])
	return out.String(), nil
}
