package tokenizer

import "strings"

// Spelling returns the bytes that a token adds in the middle of a text. They may be part of a
// character. A special token adds none, and neither does an id without a token.
func (t *Tokenizer) Spelling(id int32) string {
	token, ok := t.tokens[id]
	if !ok || t.special[id] {
		return ""
	}
	for _, step := range t.spelling {
		token = step(token)
	}
	return token
}

// spelling lists what the stages of decoding do to one token that is not the first.
type spelling []func(token string) string

// spelling is for a decoder that builds.
func (s *decoderSpec) spelling() (steps spelling) {
	if s == nil {
		return spelling{func(token string) string { return " " + token }}
	}
	for _, step := range s.flatten() {
		switch step.Type {
		case "Fuse": // later steps touch only the start of the text
			return steps
		case "ByteLevel":
			return append(steps, func(token string) string { return string(appendUnspelled(nil, token)) })
		case "ByteFallback":
			steps = append(steps, func(token string) string {
				b, ok := parseByteToken(token)
				if ok {
					return string([]byte{b})
				}
				return token
			})
		case "Replace":
			steps = append(steps, func(token string) string { return strings.ReplaceAll(token, step.Pattern.String, step.Content) })
		case "Metaspace":
			steps = append(steps, func(token string) string { return strings.ReplaceAll(token, step.Replacement, " ") })
		case "Strip":
			steps = append(steps, func(token string) (stripped string) {
				stripStart(step.Content, step.Start, false)(func(rest string) { stripped = rest }).write(token)
				return stripped
			})
		}
	}
	return steps
}
