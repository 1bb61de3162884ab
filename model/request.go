package model

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/paged"
)

const (
	// MaxAlternatives is 32, the most that a request may ask for with each token.
	MaxAlternatives = abi.MaxAlternatives
	// largestAdjustment bounds penalties and biases, so that none turns a logit into an infinity.
	largestAdjustment = 1e6
)

// A Request asks for the tokens that follow a prompt. It is plain data, which the generator copies.
//
// A token's logits go through Hook, LogitBias, the penalties, Temperature, TopK, TopP
// and MinP, in that order. Each is off when it is zero.
type Request struct {
	Prompt []int32
	// MaxTokens limits the new tokens. With 0, only an end token or the context's end stops them.
	MaxTokens int

	// Temperature above 0 samples, from the fewest likeliest tokens whose probabilities reach
	// TopP; a TopP of 0 means 1. The same Seed gives the same draws.
	Temperature, TopP float64
	Seed              uint64
	// Beams above 1 searches as transformers does with a length penalty of 1. The tokens
	// arrive when the search ends. Of the options that change or report logits, it
	// takes only RepetitionPenalty.
	Beams int

	// Label names the request in [Generator.Holdings].
	Label string

	// TopK samples from that many of the likeliest tokens, and MinP from those that have at
	// least that share of the likeliest one's probability.
	TopK int
	MinP float64
	// RepetitionPenalty divides the positive logits of the tokens so far, the prompt's included,
	// and multiplies their negative ones. With 0 it is the model's own, and 1 turns that off.
	RepetitionPenalty float64
	// PresencePenalty is taken once from the logit of each token that was generated, and
	// FrequencyPenalty for each time that it was.
	PresencePenalty, FrequencyPenalty float64
	// LogitBias is added to the logits of some tokens. Minus infinity bans a token.
	LogitBias map[int32]float32
	// Hook sees the model's logits for each new token, and may change them; minus infinity bans
	// a token. Generated holds the new tokens so far. It must change only the logits, and keep
	// neither slice. If it fails, panics or leaves no token, so does this request alone.
	//
	// The generator runs one hook at a time, and all requests wait for it, so it must
	// not wait for any of them.
	Hook func(generated []int32, logits []float32) error `json:"-"`

	// StopTokens end the request, as the model's end tokens do. Their text is left out.
	StopTokens []int32
	// Stop ends the text before the first of these strings, which may span tokens. No part
	// of one is ever in an [Event]'s text. It needs [GeneratorConfig.Tokenizer].
	Stop []string
	// Chat says that the prompt asks for a turn of a chat. The tokenizer's end token then ends
	// it too, and its text starts afresh rather than continuing the prompt's. It needs
	// [GeneratorConfig.Tokenizer].
	Chat bool

	// Schema, a JSON Schema, allows only tokens that lead to JSON which satisfies it, and Choices
	// only those that spell one of these texts. The text is whole unless the request ends with
	// [FinishLength] or [FinishContext]. They need [GeneratorConfig.Tokenizer], and exclude each
	// other, Stop and Beams. docs/generator.md lists the keywords; see also [CheckSchema].
	Schema  []byte
	Choices []string

	// LogProbs gives each [Event] its token's log-probability. Alternatives, up to
	// [MaxAlternatives], does too, and adds that many of the likeliest tokens.
	LogProbs     bool
	Alternatives int

	// Draft makes a step check several guessed tokens. It has no effect with Beams, Hook,
	// Schema or Choices, which must see each token before the next. A model with recurrent
	// layers refuses it.
	Draft Draft
}

// clone returns a request that shares no memory with r.
func (r Request) clone() Request {
	r.Prompt, r.StopTokens, r.Stop = slices.Clone(r.Prompt), slices.Clone(r.StopTokens), slices.Clone(r.Stop)
	r.LogitBias, r.Schema, r.Choices = maps.Clone(r.LogitBias), slices.Clone(r.Schema), slices.Clone(r.Choices)
	return r
}

func (r *Request) reports() bool { return r.LogProbs || r.Alternatives > 0 }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{engine.ErrInvalid}, args...)...)
}

func (g *Generator) check(r *Request) error {
	return cmp.Or(g.checkPrompt(r.Prompt), r.checkSampling(), r.checkAdjustments(g.network.Vocabulary), g.checkStops(r), g.checkBeams(r),
		g.checkStates(r), g.checkDraft(r))
}

// firstOutside returns the index of the first id that the vocabulary lacks, or -1.
func firstOutside(ids []int32, vocabulary int) int {
	return slices.IndexFunc(ids, func(id int32) bool { return id < 0 || int(id) >= vocabulary })
}

func (g *Generator) checkPrompt(prompt []int32) error {
	n, pool := g.network, g.cache.Config()
	outside := firstOutside(prompt, n.Vocabulary)
	switch {
	case len(prompt) == 0:
		return invalid("the prompt is empty")
	case len(prompt) > n.Context:
		return invalid("the prompt has %d tokens, and the model's context holds %d", len(prompt), n.Context)
	case outside >= 0:
		return invalid("token %d of the prompt is %d, outside the vocabulary of ids 0 to %d", outside+1, prompt[outside], n.Vocabulary-1)
	case len(prompt) > pool.Blocks*pool.BlockSize && slices.Contains(n.Windows, 0):
		return fmt.Errorf("%w: the prompt has %d tokens, and the whole cache holds %d", paged.ErrOutOfBlocks, len(prompt), pool.Blocks*pool.BlockSize)
	}
	return nil
}

// within is false for NaN.
func within(x, least, most float64) bool { return x >= least && x <= most }

func (r *Request) checkSampling() error {
	switch {
	case r.MaxTokens < 0:
		return invalid("MaxTokens is %d, want 0 or more", r.MaxTokens)
	case !within(r.Temperature, 0, math.Inf(1)):
		return invalid("Temperature is %v, want 0 or more", r.Temperature)
	case r.TopK < 0:
		return invalid("TopK is %d, want 0 or more", r.TopK)
	case !within(r.TopP, 0, 1):
		return invalid("TopP is %v, want 0 to 1", r.TopP)
	case !within(r.MinP, 0, 1):
		return invalid("MinP is %v, want 0 to 1", r.MinP)
	case r.Alternatives < 0 || r.Alternatives > MaxAlternatives:
		return invalid("Alternatives is %d, want 0 to %d", r.Alternatives, MaxAlternatives)
	}
	return nil
}

func (r *Request) checkAdjustments(vocabulary int) error {
	switch {
	case r.RepetitionPenalty != 0 && !within(r.RepetitionPenalty, 1/largestAdjustment, largestAdjustment):
		return invalid("RepetitionPenalty is %v, want 1e-6 to 1e6, or 0 for the model's own", r.RepetitionPenalty)
	case !within(r.PresencePenalty, -largestAdjustment, largestAdjustment):
		return invalid("PresencePenalty is %v, want -1e6 to 1e6", r.PresencePenalty)
	case !within(r.FrequencyPenalty, -largestAdjustment, largestAdjustment):
		return invalid("FrequencyPenalty is %v, want -1e6 to 1e6", r.FrequencyPenalty)
	}
	for _, id := range slices.Sorted(maps.Keys(r.LogitBias)) {
		bias := float64(r.LogitBias[id])
		if id < 0 || int(id) >= vocabulary {
			return invalid("LogitBias has token %d, outside the vocabulary of ids 0 to %d", id, vocabulary-1)
		}
		if !within(bias, math.Inf(-1), largestAdjustment) {
			return invalid("the LogitBias of token %d is %v, want minus infinity to 1e6", id, bias)
		}
	}
	return nil
}

func (g *Generator) checkStops(r *Request) error {
	outside := firstOutside(r.StopTokens, g.network.Vocabulary)
	malformed := slices.IndexFunc(r.Stop, func(stop string) bool { return stop == "" || !utf8.ValidString(stop) })
	switch {
	case outside >= 0:
		return invalid("StopTokens has %d, outside the vocabulary of ids 0 to %d", r.StopTokens[outside], g.network.Vocabulary-1)
	case malformed >= 0:
		return invalid("Stop has %q, want text in UTF-8 that is not empty", r.Stop[malformed])
	case g.words == nil && (len(r.Stop) > 0 || r.Chat):
		return invalid("Stop and Chat need a Tokenizer in the GeneratorConfig")
	}
	return nil
}

func (g *Generator) checkBeams(r *Request) error {
	most := 1
	if r.Beams != 0 {
		ends, stops := g.lastTokens(r)
		most = max(min(g.stepTokens, maxLogitRows, g.network.Vocabulary/candidatesPerBeam(slices.Concat(ends, stops))), 1)
	}
	switch {
	case r.Beams < 0 || r.Beams > most:
		return invalid("Beams is %d, want 0 to %d", r.Beams, most)
	case r.Beams <= 1:
		return nil
	case r.Temperature > 0:
		return invalid("beam search does not sample; set Beams or Temperature")
	case r.Hook != nil || len(r.LogitBias) > 0 || r.PresencePenalty != 0 || r.FrequencyPenalty != 0 || r.reports():
		return invalid("beam search takes no Hook, LogitBias, PresencePenalty, FrequencyPenalty, LogProbs or Alternatives")
	}
	return nil
}
