// Package pyjson reads JSON files as Python programs and text editors save them.
package pyjson

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf16"
)

// nonFinite are the words that Python writes for numbers that JSON lacks.
var nonFinite = []string{"NaN", "Infinity", "-Infinity"}

// Unmarshal is [json.Unmarshal] for text that may start with a byte-order mark, in
// UTF-8 or UTF-16, and may hold NaN, Infinity and -Infinity. Each of those reads as
// the object that transformers 5 writes for it, such as {"__float__":"NaN"}: it is
// harmless in an unused key, and an error where a number is wanted.
//
// A syntax error starts with its line, as "line 3: ", and wraps a [*json.SyntaxError].
func Unmarshal(data []byte, value any) error {
	text := standardize(toUTF8(data))
	err := json.Unmarshal(text, value)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		before := text[:max(syntax.Offset-1, 0)] // the offset counts the bad byte
		return fmt.Errorf("line %d: %w", 1+bytes.Count(before, []byte("\n")), err)
	}
	return err
}

// standardize replaces the nonFinite words outside strings. Lines keep their numbers.
func standardize(text []byte) []byte {
	var out []byte
	copied, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case !inString && (c == 'N' || c == 'I' || c == '-'):
			for _, word := range nonFinite {
				if bytes.HasPrefix(text[i:], []byte(word)) {
					out = fmt.Appendf(append(out, text[copied:i]...), `{"__float__":%q}`, word)
					copied = i + len(word)
					i = copied - 1
					break
				}
			}
		}
	}
	if out == nil {
		return text
	}
	return append(out, text[copied:]...)
}

// toUTF8 drops a byte-order mark, and decodes the UTF-16 that Windows shells write.
// Package paged reads configs, and may import nothing beyond the standard library for it.
func toUTF8(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return bytes.TrimPrefix(data, []byte{0xef, 0xbb, 0xbf})
	}
	units := make([]uint16, len(data)/2-1)
	for i := range units {
		units[i] = order.Uint16(data[2+2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}
