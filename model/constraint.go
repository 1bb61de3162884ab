package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model/internal/grammar"
	"github.com/vkattn/vkattn/model/tokenizer"
)

// keptAutomata is how many schemas and lists of choices a generator keeps compiled.
const keptAutomata = 32

// CheckSchema returns the error that a request with this [Request.Schema] would get. A keyword that
// cannot be enforced is [ErrUnsupported]. A schema that is malformed, has over 1 MiB, nests over
// 128 deep, or that nothing satisfies is [engine.ErrInvalid].
func CheckSchema(schema []byte) error {
	_, err := compileSchema(schema)
	return err
}

func compileSchema(schema []byte) (*grammar.Grammar, error) {
	compiled, err := grammar.Schema(schema)
	switch {
	case errors.Is(err, grammar.ErrUnsupported):
		return nil, fmt.Errorf("%w: the schema: %w", ErrUnsupported, err)
	case err != nil:
		return nil, fmt.Errorf("%w: the schema: %w", engine.ErrInvalid, err)
	}
	return compiled, nil
}

// compileChoices takes spaced if decoding will drop a space at the start.
func compileChoices(choices []string, spaced bool) (*grammar.Grammar, error) {
	compiled, err := grammar.Choices(choices, spaced)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", engine.ErrInvalid, err)
	}
	return compiled, nil
}

// automata are a generator's compiled constraints. Goroutines may share them.
type automata struct {
	arrange    sync.Once
	vocabulary *grammar.Vocabulary
	dropsSpace bool // the tokenizer drops a space at the start of a text, as SentencePiece does

	mu     sync.Mutex
	recent []namedAutomaton // the latest last
}

type namedAutomaton struct {
	name string
	*grammar.Automaton
}

// prepare arranges the vocabulary, the first time.
func (a *automata) prepare(words *tokenizer.Tokenizer, size int) {
	a.arrange.Do(func() {
		spellings := make([]string, size)
		for id := range spellings {
			spellings[id] = words.Spelling(int32(id))
		}
		a.vocabulary = grammar.NewVocabulary(spellings)
		ids, _ := words.EncodeLiteral("a", tokenizer.WithoutSpecial) // without the letter, there is no space to drop
		a.dropsSpace = len(ids) > 0 && strings.HasPrefix(words.Spelling(ids[0]), " ") &&
			!strings.HasPrefix(words.Decode(ids, tokenizer.WithoutSpecial), " ")
	})
}

// get returns the automaton of that name, and compiles it unless it was used lately.
func (a *automata) get(name string, compile func() (*grammar.Grammar, error)) (*grammar.Automaton, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	found := namedAutomaton{name: name}
	i := slices.IndexFunc(a.recent, func(other namedAutomaton) bool { return other.name == name })
	if i >= 0 {
		found = a.recent[i]
		a.recent = slices.Delete(a.recent, i, i+1)
	} else {
		compiled, err := compile()
		if err != nil {
			return nil, err
		}
		found.Automaton = grammar.NewAutomaton(compiled, a.vocabulary)
	}
	a.recent = append(a.recent, found)
	a.recent = slices.Delete(a.recent, 0, max(len(a.recent)-keptAutomata, 0))
	return found.Automaton, nil
}

// newConstraint returns the constraint of a request that has been checked, or nil if it has none.
func (g *Generator) newConstraint(r *Request) (constraint, error) {
	switch {
	case r.Schema == nil && r.Choices == nil:
		return nil, nil
	case r.Schema != nil && r.Choices != nil:
		return nil, invalid("set Schema or Choices, not both")
	case g.words == nil:
		return nil, invalid("Schema and Choices need a Tokenizer in the GeneratorConfig")
	case r.Beams > 1:
		return nil, invalid("beam search takes no Schema or Choices")
	case len(r.Stop) > 0:
		return nil, invalid("a stop string could cut the text short of its Schema or Choices; set one or the other")
	}
	g.automata.prepare(g.words, g.network.Vocabulary)
	hasText := func(id int32) bool { return g.words.Spelling(id) != "" }
	startsText := r.Chat || g.network.Answers() || !slices.ContainsFunc(r.Prompt, hasText)
	spaced := startsText && g.automata.dropsSpace

	name, compile := "schema "+string(r.Schema), func() (*grammar.Grammar, error) { return compileSchema(r.Schema) }
	if r.Choices != nil {
		name, compile = fmt.Sprintf("choices %t %q", spaced, r.Choices), func() (*grammar.Grammar, error) { return compileChoices(r.Choices, spaced) }
	}
	automaton, err := g.automata.get(name, compile)
	if err != nil {
		return nil, err
	}
	ends, stopTokens := g.lastTokens(r)
	c := &grammarConstraint{matcher: automaton.Start(), words: g.words, spaced: spaced}
	c.last = slices.DeleteFunc(slices.Concat(ends, stopTokens), func(id int32) bool { return id < 0 || int(id) >= g.network.Vocabulary })
	c.silent = slices.Concat(slices.DeleteFunc(slices.Clone(ends), hasText), stopTokens)
	return c, nil
}

// A grammarConstraint keeps a request's text within a grammar.
type grammarConstraint struct {
	matcher grammar.Matcher
	words   *tokenizer.Tokenizer
	// last are the tokens that end the request. Those that add no text are silent, and
	// may come once the text is complete. The others never may.
	last, silent []int32
	spaced       bool // the next token starts a text, and decoding drops its first space
	mask         grammar.Mask
}

func (c *grammarConstraint) Allowed() ([]uint32, error) {
	allowed, err := c.matcher.Allowed()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoToken, err)
	}
	c.mask = append(c.mask[:0], allowed...)
	if c.spaced {
		for id := range int32(32 * len(c.mask)) {
			c.mask.Put(id, c.mask.Has(id) && c.opensAsSpelled(id))
		}
	}
	for _, id := range c.last {
		c.mask.Put(id, c.matcher.Complete() && slices.Contains(c.silent, id))
	}
	return c.mask, nil
}

// opensAsSpelled reports whether a text that starts with a token loses one leading space and no other.
// Some decoders drop all the spaces of a first token.
func (c *grammarConstraint) opensAsSpelled(id int32) bool {
	spelling := c.words.Spelling(id)
	return !strings.Contains(spelling, " ") || c.words.Decode([]int32{id}, tokenizer.WithoutSpecial) == strings.TrimPrefix(spelling, " ")
}

func (c *grammarConstraint) Accept(id int32) (complete bool, err error) {
	c.spaced = false
	if slices.Contains(c.silent, id) && c.matcher.Complete() {
		return true, nil
	}
	if !c.matcher.Accept(id) {
		return false, fmt.Errorf("%w: token %d was chosen, which the constraint does not allow", ErrNoToken, id)
	}
	return c.matcher.Finished(), nil
}
