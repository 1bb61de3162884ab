package tokenizer

import "slices"

// Decode returns the text of ids. Bytes that do not form a character become U+FFFD. Ids without
// a token give no text, since a model's output layer is often wider than its vocabulary.
func (t *Tokenizer) Decode(ids []int32, special Special) string {
	s := t.NewStream(nil, special)
	for _, id := range ids {
		s.write(id)
	}
	return s.Flush()
}

// Stream decodes ids as they are generated, in constant time each. Its pieces never split a
// character, and together they equal what Decode gives. Goroutines must not share a Stream.
type Stream struct {
	tokenizer *Tokenizer
	special   Special
	input     func(token string)
	flushes   []func() // last stage first
	text      []byte
}

// NewStream starts decoding. If the ids will continue a prompt, pass the prompt: its text is left
// out, but the first new word keeps the space that some tokenizers drop at the start of a text.
func (t *Tokenizer) NewStream(prompt []int32, special Special) *Stream {
	s := &Stream{tokenizer: t, special: special}
	s.input = func(text string) { s.text = append(s.text, text...) }
	for _, start := range slices.Backward(t.decoder) {
		stage := start(s.input)
		if s.input = stage.write; stage.flush != nil {
			s.flushes = append(s.flushes, stage.flush)
		}
	}
	for _, id := range prompt {
		s.write(id)
	}
	s.Flush()
	return s
}

// Add returns the text that id completes, which may be none. A character is held back until its
// last byte, and a run of SentencePiece byte tokens, such as <0x0A>, until another token follows.
func (s *Stream) Add(id int32) string {
	s.write(id)
	return s.take()
}

// Flush returns the text that is still held back. Call it after the last id.
func (s *Stream) Flush() string {
	for _, flush := range slices.Backward(s.flushes) {
		flush()
	}
	return s.take()
}

func (s *Stream) write(id int32) {
	if token, ok := s.tokenizer.tokens[id]; ok && (s.special == WithSpecial || !s.tokenizer.special[id]) {
		s.input(token)
	}
}

func (s *Stream) take() string {
	text := string(s.text)
	s.text = s.text[:0]
	return text
}
