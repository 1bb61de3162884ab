package tokenizer

import (
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// charsmap is SentencePiece's normalization table: a double-array trie whose leaves are offsets
// into a block of replacements, each ended by a zero byte.
type charsmap struct {
	units        []trieUnit
	replacements string
}

type trieUnit uint32

const leafBit = 1 << 31

func (u trieUnit) hasLeaf() bool  { return u&(1<<8) != 0 }
func (u trieUnit) value() int     { return int(u &^ leafBit) }
func (u trieUnit) label() uint32  { return uint32(u & (leafBit | 0xFF)) }
func (u trieUnit) offset() uint32 { return uint32(u>>10) << (u & (1 << 9) >> 6) }

// parseCharsmap reads the trie's size in bytes, the trie and the replacements.
func parseCharsmap(data []byte) (*charsmap, error) {
	if len(data) == 0 {
		return &charsmap{}, nil
	}
	if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, errors.New("precompiled_charsmap is cut short")
	}
	size, data := binary.LittleEndian.Uint32(data), data[4:]
	c := &charsmap{units: make([]trieUnit, size/4), replacements: string(data[size:])}
	for i := range c.units {
		c.units[i] = trieUnit(binary.LittleEndian.Uint32(data[4*i:]))
	}
	if !utf8.ValidString(c.replacements) {
		return nil, errors.New("precompiled_charsmap has replacements that are not UTF-8")
	}
	return c, nil
}

// unit returns, outside the array, a unit that no byte matches.
func (c *charsmap) unit(at uint32) trieUnit {
	if uint64(at) >= uint64(len(c.units)) {
		return leafBit
	}
	return c.units[at]
}

// lookup returns the replacement for the shortest key that text starts with.
func (c *charsmap) lookup(text string) (string, bool) {
	at := c.unit(0).offset()
	for i := range len(text) {
		at ^= uint32(text[i])
		unit := c.unit(at)
		if text[i] == 0 || unit.label() != uint32(text[i]) {
			break
		}
		if at ^= unit.offset(); unit.hasLeaf() {
			start := c.unit(at).value()
			if start >= len(c.replacements) || !utf8.RuneStart(c.replacements[start]) {
				break
			}
			replacement, _, _ := strings.Cut(c.replacements[start:], "\x00")
			return replacement, true
		}
	}
	return "", false
}

// normalize follows Hugging Face, which departs from SentencePiece: a short grapheme is
// replaced whole if any prefix of it is a key, and others go character by character.
func (c *charsmap) normalize(text string) string {
	const shortGrapheme = 5 // bytes
	var out strings.Builder
	out.Grow(len(text))
	for clusters := graphemes.FromString(text); clusters.Next(); {
		grapheme := clusters.Value()
		if len(grapheme) <= shortGrapheme {
			if replacement, ok := c.lookup(grapheme); ok {
				out.WriteString(replacement)
				continue
			}
		}
		for _, r := range grapheme {
			if replacement, ok := c.lookup(string(r)); ok {
				out.WriteString(replacement)
			} else {
				out.WriteRune(r)
			}
		}
	}
	return out.String()
}
