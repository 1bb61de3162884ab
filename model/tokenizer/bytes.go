package tokenizer

import (
	"fmt"
	"strconv"
	"strings"
)

// A byte-level vocabulary spells each byte as a visible character. The bytes that are not
// visible in Latin-1 take the code points from U+0100 on, in order.
const (
	lowControls  = 0x100               // for 0x00 to 0x20
	highControls = lowControls + 0x21  // for 0x7F to 0xA0
	softHyphen   = highControls + 0x22 // for 0xAD
)

func byteToRune(b byte) rune {
	switch {
	case b <= 0x20:
		return lowControls + rune(b)
	case b >= 0x7F && b <= 0xA0:
		return highControls + rune(b-0x7F)
	case b == 0xAD:
		return softHyphen
	}
	return rune(b)
}

func runeToByte(r rune) (byte, bool) {
	b := byte(r)
	switch {
	case r >= softHyphen:
		b = 0xAD
	case r >= highControls:
		b = byte(r - highControls + 0x7F)
	}
	return b, byteToRune(b) == r
}

func spellBytes(text string) string {
	var out strings.Builder
	out.Grow(2 * len(text))
	for i := range len(text) {
		out.WriteRune(byteToRune(text[i]))
	}
	return out.String()
}

// appendUnspelled reverses spellBytes. A token in another alphabet, such as an added one, stands for itself.
func appendUnspelled(data []byte, token string) []byte {
	start := len(data)
	for _, r := range token {
		b, ok := runeToByte(r)
		if !ok {
			return append(data[:start], token...)
		}
		data = append(data, b)
	}
	return data
}

// byteTokens holds the ids of the tokens <0x00> to <0xFF>, in which SentencePiece spells
// the characters that its vocabulary lacks.
type byteTokens map[byte]int32

func newByteTokens(vocab map[string]int32, enabled bool) byteTokens {
	tokens := byteTokens{}
	for b := range 256 {
		if id, ok := vocab[fmt.Sprintf("<0x%02X>", b)]; ok && enabled {
			tokens[byte(b)] = id
		}
	}
	return tokens
}

// appendIDs appends a token for every byte of text, or nothing if one is missing.
func (t byteTokens) appendIDs(ids []int32, text string) ([]int32, bool) {
	start := len(ids)
	for i := range len(text) {
		id, ok := t[text[i]]
		if !ok {
			return ids[:start], false
		}
		ids = append(ids, id)
	}
	return ids, true
}

func parseByteToken(token string) (byte, bool) {
	if len(token) != len("<0x00>") || !strings.HasPrefix(token, "<0x") || token[5] != '>' {
		return 0, false
	}
	b, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(b), err == nil
}
