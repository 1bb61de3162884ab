package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is a token that is matched whole, before the model sees the text.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	LStrip     bool   `json:"lstrip"`
	RStrip     bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"`
	Special    bool   `json:"special"`
}

// addedTokens finds added tokens in text: the leftmost first, and there the longest.
type addedTokens struct {
	index  trie
	tokens []addedToken
}

func (a *addedTokens) add(text string, token addedToken) {
	a.index.set(text, int32(len(a.tokens)))
	a.tokens = append(a.tokens, token)
}

// appendIDs appends the ids of the added tokens in p, and lets between encode the text around them.
func (a *addedTokens) appendIDs(ids []int32, p piece, between func([]int32, piece) ([]int32, error)) ([]int32, error) {
	done := 0
	for at := 0; at < len(p.text); {
		start, length, which := at, 0, int32(0)
		for n, index := range a.index.prefixes(p.text[at:]) {
			length, which = n, index
		}
		if at += max(length, 1); length == 0 {
			continue
		}
		token := a.tokens[which]
		if token.SingleWord && touchesWord(p.text[:start], p.text[at:]) {
			continue
		}
		if token.LStrip && done < start {
			start = done + len(strings.TrimRightFunc(p.text[done:start], unicode.IsSpace))
		}
		if done < start {
			var err error
			if ids, err = between(ids, p.slice(done, start)); err != nil {
				return nil, err
			}
		}
		ids, done = append(ids, token.ID), max(done, at)
		if token.RStrip {
			done = len(p.text) - len(strings.TrimLeftFunc(p.text[done:], unicode.IsSpace))
		}
	}
	if done == len(p.text) {
		return ids, nil
	}
	return between(ids, p.slice(done, len(p.text)))
}

func touchesWord(before, after string) bool {
	left, _ := utf8.DecodeLastRuneInString(before)
	right, _ := utf8.DecodeRuneInString(after)
	return isWordCharacter(left) || isWordCharacter(right)
}

// isWordCharacter is \w as Unicode defines it.
func isWordCharacter(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
