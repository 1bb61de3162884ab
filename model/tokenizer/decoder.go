package tokenizer

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// sink is a running stage of decoding. It takes tokens and passes what it makes of them to the next.
type sink struct {
	write func(token string)
	flush func() // passes on what is held back; nil if nothing ever is
}

// decoder lists the stages in order. Each starts a sink with state of its own.
type decoder []func(emit func(string)) sink

type decoderSpec struct {
	metaspaceSpec
	Type     string         `json:"type"`
	Decoders []*decoderSpec `json:"decoders"`
	Pattern  patternSpec    `json:"pattern"`
	Content  string         `json:"content"`
	Start    int            `json:"start"`
	Stop     int            `json:"stop"`
}

func (s *decoderSpec) flatten() []*decoderSpec {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*decoderSpec{s}
	}
	var steps []*decoderSpec
	for _, inner := range s.Decoders {
		steps = append(steps, inner.flatten()...)
	}
	return steps
}

func (s *decoderSpec) build() (decoder, error) {
	if s == nil {
		return decoder{joinWithSpaces}, nil
	}
	var stages decoder
	fused := false // whether later steps see the whole text as one token
	for _, step := range s.flatten() {
		if fused && step.Type != "Fuse" && step.Type != "Strip" {
			return nil, fmt.Errorf("%w after the tokens are joined", unsupported("decoder", step.Type))
		}
		switch step.Type {
		case "Fuse":
			fused = true
		case "ByteLevel":
			stages, fused = append(stages, decodeByteLevel), true
		case "ByteFallback":
			stages = append(stages, decodeByteFallback)
		case "Replace":
			if step.Pattern.String == "" {
				return nil, unsupported("decoder", "Replace with a Regex")
			}
			stages = append(stages, replace(step.Pattern.String, step.Content))
		case "Strip":
			if step.Stop != 0 {
				return nil, unsupported("decoder", "Strip with a stop")
			}
			stages = append(stages, stripStart(step.Content, step.Start, fused))
		case "Metaspace":
			scheme, err := step.scheme()
			if err != nil {
				return nil, err
			}
			stages = append(stages, decodeMetaspace(step.Replacement, scheme != "never"))
		default:
			return nil, unsupported("decoder", step.Type)
		}
	}
	return stages, nil
}

func joinWithSpaces(emit func(string)) sink {
	separator := ""
	return sink{write: func(token string) {
		emit(separator + token)
		separator = " "
	}}
}

func replace(old, replacement string) func(func(string)) sink {
	return func(emit func(string)) sink {
		return sink{write: func(token string) { emit(strings.ReplaceAll(token, old, replacement)) }}
	}
}

// stripStart drops up to count marks from the start of each token, or of the whole text if fused.
func stripStart(mark string, count int, fused bool) func(func(string)) sink {
	return func(emit func(string)) sink {
		left := count
		return sink{write: func(token string) {
			for ; left > 0 && mark != "" && strings.HasPrefix(token, mark); left-- {
				token = token[len(mark):]
			}
			if !fused {
				left = count
			} else if token != "" {
				left = 0
			}
			emit(token)
		}}
	}
}

// decodeMetaspace turns marks into spaces. Those of the first token vanish if encoding prepends one.
func decodeMetaspace(mark string, prepended bool) func(func(string)) sink {
	return func(emit func(string)) sink {
		space := " "
		if prepended {
			space = ""
		}
		return sink{write: func(token string) {
			emit(strings.ReplaceAll(token, mark, space))
			space = " "
		}}
	}
}

// decodeByteFallback holds a run of byte tokens until it ends, because one bad byte
// turns every byte of the run into U+FFFD.
func decodeByteFallback(emit func(string)) sink {
	var run []byte
	flush := func() {
		if !utf8.Valid(run) {
			for range run {
				emit(string(utf8.RuneError))
			}
		} else if len(run) > 0 {
			emit(string(run))
		}
		run = run[:0]
	}
	return sink{flush: flush, write: func(token string) {
		if b, ok := parseByteToken(token); ok {
			run = append(run, b)
			return
		}
		flush()
		emit(token)
	}}
}

// decodeByteLevel holds only an unfinished character. One U+FFFD stands for each broken one.
func decodeByteLevel(emit func(string)) sink {
	var held []byte
	write := func(token string) {
		data := appendUnspelled(held, token)
		text, rest := make([]byte, 0, len(data)), data
		for utf8.FullRune(rest) {
			r, size := utf8.DecodeRune(rest)
			for r == utf8.RuneError && size < len(rest) && !utf8.FullRune(rest[:size+1]) {
				size++ // the byte still belongs to the broken character
			}
			text, rest = utf8.AppendRune(text, r), rest[size:]
		}
		held = data[:copy(data, rest)]
		emit(string(text))
	}
	return sink{write: write, flush: func() {
		if len(held) > 0 {
			held = held[:0]
			emit(string(utf8.RuneError))
		}
	}}
}
