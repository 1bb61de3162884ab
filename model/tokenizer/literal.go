package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// EncodeLiteral is [Tokenizer.Encode] for text that someone typed: whatever it spells, it stays
// text, and gives no control token. Those are the special tokens, and the other added tokens that
// the chat template writes, such as Qwen's <tool_call>. Text that spells none gives Encode's ids.
func (t *Tokenizer) EncodeLiteral(text string, special Special) ([]int32, error) {
	if err := checkUTF8(text); err != nil {
		return nil, err
	}
	g, err := t.newGuard(text)
	if err != nil {
		return nil, err
	}
	guarded, err := g.protect(text, g.isControl)
	if err != nil {
		return nil, err
	}
	return t.encode(guarded, special, g.appendWords)
}

// EncodeChat returns the ids of [Tokenizer.RenderChat]'s prompt. Only the template makes control
// tokens: the messages stay text, as in [Tokenizer.EncodeLiteral]. An assistant's message keeps the
// tokens that are not special, such as <think>, which its model wrote. Text in vars is trusted, like
// the template's own.
func (t *Tokenizer) EncodeChat(messages []Message, vars map[string]any) ([]int32, error) {
	var texts []string
	for i, m := range messages {
		if err := checkUTF8(m.Content); err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		texts = append(texts, m.Role, m.Content)
	}
	g, err := t.newGuard(texts...)
	if err != nil {
		return nil, err
	}
	guarded := make([]Message, len(messages))
	for i, m := range messages {
		isControl := g.isControl
		if m.Role == "assistant" {
			isControl = func(token addedToken) bool { return token.Special }
		}
		guarded[i].Role, err = g.protect(m.Role, g.isControl)
		if err != nil {
			return nil, err
		}
		guarded[i].Content, err = g.protect(m.Content, isControl)
		if err != nil {
			return nil, err
		}
	}
	prompt, err := t.RenderChat(guarded, vars)
	if err != nil {
		return nil, err
	}
	return t.encode(prompt, WithoutSpecial, g.appendWords)
}

// A guard keeps control tokens from being found in some texts. It puts a mark inside each, which
// survives templates and normalization, and takes the marks out once added tokens have been found.
type guard struct {
	*Tokenizer
	mark    string         // a private-use character that the texts lack
	control map[int32]bool // of the added tokens that were asked about
}

const firstMark, lastMark = 0x100000, 0x10FFFD

func (t *Tokenizer) newGuard(texts ...string) (*guard, error) {
	used := map[rune]bool{}
	for _, text := range texts {
		for _, r := range text {
			if r >= firstMark {
				used[r] = true
			}
		}
	}
	for r := rune(lastMark); r >= firstMark; r-- {
		if !used[r] {
			return &guard{Tokenizer: t, mark: string(r), control: map[int32]bool{}}, nil
		}
	}
	return nil, fmt.Errorf("%w: it has every private-use character of Unicode's plane 16", ErrText)
}

func (g *guard) isControl(token addedToken) bool {
	control, known := g.control[token.ID]
	if !known {
		control = token.Special || strings.TrimSpace(token.Content) != "" && g.chat.spells(token.Content)
		g.control[token.ID] = control
	}
	return control
}

// protect marks text so that it has no control token, before or after normalization.
func (g *guard) protect(text string, isControl func(addedToken) bool) (string, error) {
	var out strings.Builder
	for at, r := range text {
		out.WriteRune(r)
		if g.rawTokens.begins(text[at:], isControl) {
			out.WriteString(g.mark)
		}
	}
	guarded := out.String()
	found, err := g.findControl(guarded, isControl)
	if err != nil || found == "" {
		return guarded, err
	}

	// Normalization makes one, of characters that could be any.
	guarded = strings.Join(strings.Split(text, ""), g.mark)
	found, err = g.findControl(guarded, isControl)
	if err == nil && found != "" {
		err = fmt.Errorf("%w: %q can only be a control token", ErrText, found)
	}
	return guarded, err
}

// findControl returns a control token that encoding would find in text, or "".
func (g *guard) findControl(text string, isControl func(addedToken) bool) (found string, err error) {
	note := func(token addedToken) bool {
		if isControl(token) {
			found = token.Content
		}
		return found != ""
	}
	// The template may put the text in the middle of a piece, where it is normalized otherwise.
	for _, variant := range []string{text, "a" + text} {
		normal, err := g.normalize(variant)
		if err != nil {
			return "", err
		}
		for at := range normal {
			g.normalizedTokens.begins(normal[at:], note)
		}
	}
	for at := range text {
		g.rawTokens.begins(text[at:], note)
	}
	return found, nil
}

// begins reports whether text starts with a token that is wanted.
func (a *addedTokens) begins(text string, wanted func(addedToken) bool) bool {
	for _, index := range a.index.prefixes(text) {
		if wanted(a.tokens[index]) {
			return true
		}
	}
	return false
}

// appendWords encodes the text between added tokens, without its marks.
func (g *guard) appendWords(ids []int32, p piece) ([]int32, error) {
	p.text = strings.ReplaceAll(p.text, g.mark, "")
	err := g.preTokenize(p, func(word piece) (err error) {
		ids, err = g.appendWord(ids, word.text)
		return err
	})
	return ids, err
}

// appendWord cuts a word inside any control token that the model's own vocabulary has, as T5's has </s>.
func (g *guard) appendWord(ids []int32, word string) ([]int32, error) {
	whole, err := g.model.appendIDs(ids, word)
	if err != nil {
		return nil, err
	}
	var spelled []string
	for _, id := range whole[len(ids):] {
		special, added := g.special[id]
		token := addedToken{ID: id, Content: g.tokens[id], Special: special}
		// The token for unknown characters is special, but the word need not spell it.
		if added && g.isControl(token) && !slices.Contains(spelled, token.Content) {
			spelled = append(spelled, token.Content)
		}
	}
	start := 0
	for at, r := range word {
		end := at + utf8.RuneLen(r)
		begins := func(token string) bool { return strings.HasPrefix(word[at:], token) }
		if end < len(word) && slices.ContainsFunc(spelled, begins) {
			ids, err = g.appendWord(ids, word[start:end])
			if err != nil {
				return nil, err
			}
			start = end
		}
	}
	if start == 0 {
		return whole, nil
	}
	return g.appendWord(ids, word[start:])
}
