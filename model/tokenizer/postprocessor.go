package tokenizer

import (
	"fmt"
	"slices"
)

// frame holds the special tokens that go around a text.
type frame struct{ before, after []int32 }

type postProcessorSpec struct {
	Type       string               `json:"type"`
	Processors []*postProcessorSpec `json:"processors"`
	Single     []struct {
		SpecialToken *struct{ ID string }
	} `json:"single"`
	SpecialTokens map[string]struct{ IDs []int32 } `json:"special_tokens"`
}

func (s *postProcessorSpec) build() (frame, error) {
	switch {
	case s == nil, s.Type == "ByteLevel": // ByteLevel changes offsets only
		return frame{}, nil
	case s.Type == "TemplateProcessing":
		return s.template()
	case s.Type == "Sequence":
		var all frame
		for _, spec := range s.Processors {
			outer, err := spec.build()
			if err != nil {
				return frame{}, err
			}
			all = frame{slices.Concat(outer.before, all.before), slices.Concat(all.after, outer.after)}
		}
		return all, nil
	}
	return frame{}, unsupported("post-processor", s.Type)
}

func (s *postProcessorSpec) template() (frame, error) {
	var f frame
	side, texts := &f.before, 0
	for _, item := range s.Single {
		if item.SpecialToken == nil {
			side, texts = &f.after, texts+1
			continue
		}
		token, ok := s.SpecialTokens[item.SpecialToken.ID]
		if !ok || slices.ContainsFunc(token.IDs, func(id int32) bool { return id < 0 }) {
			return frame{}, fmt.Errorf("the post-processor has no valid ids for %q", item.SpecialToken.ID)
		}
		*side = append(*side, token.IDs...)
	}
	if texts != 1 {
		return frame{}, fmt.Errorf("%w TemplateProcessing that uses the text %d times", ErrUnsupported, texts)
	}
	return f, nil
}
