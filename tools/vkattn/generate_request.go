package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"unicode/utf8"

	"github.com/vkattn/vkattn/model"
)

// requestFlags say how tokens are chosen, and where they stop.
type requestFlags struct {
	request       model.Request
	system        string
	schema, draft string
}

func (f *requestFlags) declareRequest(flags *flag.FlagSet) {
	r := &f.request
	flags.StringVar(&f.system, "system", "", "the system message of a chat, as `TEXT`")
	numberFlag(flags, &r.Temperature, "temperature", notNegative, "sample at temperature `T` (default: greedy)")
	countFlag(flags, &r.TopK, "top-k", 0, mostTokens, "sample from the `N` likeliest tokens (default: 0, for all)")
	numberFlag(flags, &r.TopP, "top-p", positive, "sample from the likeliest tokens that reach probability `P` (default: 1)")
	numberFlag(flags, &r.MinP, "min-p", notNegative, "sample from the tokens that are at least `P` times as likely as the likeliest (default: 0)")
	numberFlag(flags, &r.RepetitionPenalty, "repeat-penalty", positive, "penalize the tokens so far by the factor `X`; 1 is off (default: the model's own)")
	flags.Uint64Var(&r.Seed, "seed", 0, "the seed `N` of the first prompt's draws; each further prompt adds 1 (default: 0)")
	flags.Func("stop", "end the text before `TEXT`; may be repeated", func(text string) error {
		r.Stop = append(r.Stop, text)
		if text == "" || !utf8.ValidString(text) {
			return errors.New("want text in UTF-8 that is not empty")
		}
		return nil
	})
	countFlag(flags, &r.Alternatives, "logprobs", 0, model.MaxAlternatives, "with --json, give each new token's log-probability, and the `N` likeliest")
	flags.StringVar(&f.schema, "json-schema", "", "make the text JSON that satisfies the schema in `FILE`")
	flags.StringVar(&f.draft, "draft", "", "check several guessed tokens a step, from `ngram|MODEL`: repeats in the text, or a smaller model")
}

// checkRequest completes the request from its flags.
func (f *requestFlags) checkRequest(ctx context.Context, inv *invocation) error {
	r := &f.request
	r.LogProbs = inv.given("logprobs")
	switch {
	case r.TopP > 1:
		return usagef("--top-p is %v, want at most 1", r.TopP)
	case r.MinP > 1:
		return usagef("--min-p is %v, want at most 1", r.MinP)
	case inv.given("repeat-penalty") && (r.RepetitionPenalty < 1e-6 || r.RepetitionPenalty > 1e6):
		return usagef("--repeat-penalty is %v, want 1e-6 to 1e6", r.RepetitionPenalty)
	case r.Beams > 1 && r.Temperature > 0:
		return usagef("beam search does not sample; give --beams or --temperature")
	case r.Beams > 1 && inv.given("logprobs", "json-schema", "draft"):
		return usagef("beam search takes no --logprobs, --json-schema or --draft")
	case inv.given("json-schema") && len(r.Stop) > 0:
		return usagef("--stop could cut the JSON short; give it or --json-schema")
	case inv.given("draft") && f.draft == "":
		return usagef("--draft is empty, want ngram or a model")
	}
	if r.Temperature == 0 && inv.given("top-p", "seed") {
		inv.warnf("--top-p and --seed are ignored without a --temperature above 0")
	}
	if r.Temperature == 0 && inv.given("top-k", "min-p") {
		inv.warnf("--top-k and --min-p are ignored without a --temperature above 0")
	}
	if r.LogProbs && !inv.json {
		inv.warnf("--logprobs is ignored without --json")
	}

	switch {
	case f.draft == "":
	case inv.given("json-schema"):
		inv.warnf("--draft is ignored with --json-schema")
	case f.draft == "ngram":
		r.Draft = model.NGramDraft
	default:
		r.Draft = model.ModelDraft
	}
	if !inv.given("json-schema") {
		return nil
	}
	schema, err := inv.readText(ctx, f.schema)
	if err == nil {
		r.Schema = []byte(schema)
		err = model.CheckSchema(r.Schema)
	}
	if err != nil {
		return fmt.Errorf("--json-schema: %w", err)
	}
	return nil
}

// loadDraft returns the model that --draft names, or nil. It loads as the larger one does.
func (f *requestFlags) loadDraft(ctx context.Context, inv *invocation, like modelFlags) (*model.Model, error) {
	if f.request.Draft != model.ModelDraft {
		return nil, nil
	}
	like.name = f.draft
	dir, err := like.resolve(ctx, inv)
	if err != nil {
		return nil, fmt.Errorf("--draft is ngram or a model: %w", err)
	}
	m, err := like.load(ctx, inv, dir)
	if err != nil {
		return nil, fmt.Errorf("--draft: %w", err)
	}
	return m, nil
}
