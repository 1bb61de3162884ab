package main

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"unicode"

	"github.com/vkattn/vkattn/model/tokenizer"
)

const (
	firstReadBytes = 64 << 10
	// spareTokens keeps the wanted ids clear of a cut, and of the special tokens that follow it.
	spareTokens = 64
)

// encodeStart returns the first count ids of a text, reading only a few times as much as they
// stand for. The text is UTF-8, or UTF-16 with a byte-order mark. Line ends become "\n", so that
// it scores the same on every system.
//
// A token can depend on the whole of its word, and on the whole run of white space after that.
// So the text is cut only where a word ends, and the ids count once a later cut gives them too.
func encodeStart(words *tokenizer.Tokenizer, file io.Reader, count int, firstRead int64) ([]int32, error) {
	source := decoded(file)
	var text bytes.Buffer
	var earlier []int32
	// No text is expected to have fewer bytes than tokens, so a smaller read would be wasted.
	for more := max(firstRead, int64(count)); ; more *= 2 {
		_, err := io.CopyN(&text, source, more)
		whole := errors.Is(err, io.EOF)
		if err != nil && !whole {
			return nil, err
		}
		part := text.Bytes()
		if !whole {
			part = wholeWords(part)
		}
		ids, err := words.Encode(lineEnds.Replace(string(part)), tokenizer.WithSpecial)
		if err != nil {
			return nil, err
		}
		settled := len(earlier) >= count+spareTokens && len(ids) > len(earlier) && slices.Equal(ids[:count], earlier[:count])
		if whole || settled {
			return ids[:min(len(ids), count)], nil
		}
		earlier = ids
	}
}

// wholeWords cuts text at the end of the last word that white space follows.
func wholeWords(text []byte) []byte {
	lastSpace := max(bytes.LastIndexFunc(text, unicode.IsSpace), 0)
	return bytes.TrimRightFunc(text[:lastSpace], unicode.IsSpace)
}
