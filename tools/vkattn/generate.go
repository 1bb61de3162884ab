package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

type generateFlags struct {
	modelFlags
	prompts []prompt
	chat    bool
	request model.Request
}

// A prompt is text, or else ids.
type prompt struct {
	text string
	ids  []int32
}

// A completion is one prompt's result.
type completion struct {
	PromptIDs []int32 `json:"prompt_ids"`
	OutputIDs []int32 `json:"output_ids"`
	Text      string  `json:"text"`
}

func setupGenerate(flags *flag.FlagSet) action {
	f := &generateFlags{request: model.Request{MaxTokens: 64}}
	f.declare(flags, true)
	flags.Func("prompt", "the `TEXT` to continue; may be repeated, and all run as one batch", func(text string) error {
		if f.prompts = append(f.prompts, prompt{text: text}); text == "" {
			return errors.New("the prompt is empty")
		}
		return nil
	})
	flags.Func("prompt-ids", "a prompt as token ids, such as `1,2,3`; may be repeated, and needs no tokenizer", f.addIDs)
	flags.BoolVar(&f.chat, "chat", false, "put each --prompt in the model's chat template, as a user's message")
	countFlag(flags, &f.request.MaxTokens, "max-tokens", 1, mostTokens, "stop after `N` new tokens (default: 64)")
	countFlag(flags, &f.request.Beams, "beams", 1, 128, "search with `N` beams (default: greedy)")
	numberFlag(flags, &f.request.Temperature, "temperature", notNegative, "sample at temperature `T` (default: greedy)")
	numberFlag(flags, &f.request.TopP, "top-p", positive, "sample from the likeliest tokens that reach probability `P` (default: 1)")
	flags.Uint64Var(&f.request.Seed, "seed", 0, "the seed `N` of the first prompt's draws; each further prompt adds 1")
	return f.run
}

func (f *generateFlags) addIDs(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("the prompt is empty")
	}
	var ids []int32
	for field := range strings.SplitSeq(text, ",") {
		id, err := strconv.ParseInt(strings.TrimSpace(field), 10, 32)
		if err != nil {
			return fmt.Errorf("%q is not a token id; want whole numbers between commas", field)
		}
		ids = append(ids, int32(id))
	}
	f.prompts = append(f.prompts, prompt{ids: ids})
	return nil
}

func (f *generateFlags) check(inv *invocation) error {
	switch {
	case len(f.prompts) == 0:
		return usagef("give a --prompt or --prompt-ids")
	case f.chat && !inv.given("prompt"):
		return usagef("--chat needs a --prompt")
	case f.request.TopP > 1:
		return usagef("--top-p is %v, want at most 1", f.request.TopP)
	case f.request.Beams > 1 && f.request.Temperature > 0:
		return usagef("beam search does not sample; give --beams or --temperature")
	case f.request.Temperature == 0 && inv.given("top-p", "seed"):
		inv.warnf("--top-p and --seed are ignored without a --temperature above 0")
	}
	return nil
}

func (f *generateFlags) run(ctx context.Context, inv *invocation) (err error) {
	if err := f.check(inv); err != nil {
		return err
	}
	dir, err := f.resolve(ctx, inv)
	if err != nil {
		return err
	}
	m, err := f.load(ctx, inv, dir)
	if err != nil {
		return err
	}
	words, err := tokenizer.Load(dir)
	if err != nil && inv.given("prompt") {
		return err
	} else if err != nil {
		inv.warnf("the output is ids without text: %v", err)
	}
	requests, err := f.requests(words)
	if err != nil {
		return err
	}
	g, err := m.NewGenerator(model.GeneratorConfig{CacheType: f.cacheType, BlockSize: f.blockSize, Blocks: f.poolBlocks(inv, m, requests)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()

	began := time.Now()
	streams, err := g.Start(ctx, requests...)
	if err != nil {
		return err
	}
	completions := make([]completion, len(requests))
	for i, stream := range streams {
		live := inv.stdout
		if inv.json {
			live = io.Discard
		} else if len(streams) > 1 {
			fmt.Fprintf(live, "[%d] ", i+1)
		}
		completions[i].PromptIDs = requests[i].Prompt
		if err := completions[i].read(stream, words, !f.chat && !m.Info().EncoderDecoder, live); err != nil {
			return err
		}
	}
	inv.warnOfModel(m)
	printGenerationStats(inv.stderr, g.Stats(), f.cacheType.String(), time.Since(began))
	return inv.print(completions, func(io.Writer) {})
}

func (f *generateFlags) requests(words *tokenizer.Tokenizer) (requests []model.Request, err error) {
	for i, p := range f.prompts {
		special := tokenizer.WithSpecial
		if p.ids == nil && f.chat {
			if p.text, err = words.RenderChat([]tokenizer.Message{{Role: "user", Content: p.text}}, nil); err != nil {
				return nil, fmt.Errorf("--chat: %w", err)
			}
			special = tokenizer.WithoutSpecial
		}
		if p.ids == nil {
			if p.ids, err = words.Encode(p.text, special); err != nil {
				return nil, err
			}
		}
		request := f.request
		request.Prompt, request.Seed = p.ids, request.Seed+uint64(i)
		requests = append(requests, request)
	}
	return requests, nil
}

// read takes in a request's tokens, and writes their text to live as it comes:
// or the ids, if words is nil. A text that continues its prompt keeps its leading space.
func (c *completion) read(stream iter.Seq2[int32, error], words *tokenizer.Tokenizer, continues bool, live io.Writer) error {
	var decoder *tokenizer.Stream
	if words != nil && continues {
		decoder = words.NewStream(c.PromptIDs, tokenizer.WithoutSpecial)
	} else if words != nil {
		decoder = words.NewStream(nil, tokenizer.WithoutSpecial)
	}
	var text strings.Builder
	both := io.MultiWriter(&text, live)
	for id, err := range stream {
		if err != nil {
			fmt.Fprintln(live)
			return err
		}
		c.OutputIDs = append(c.OutputIDs, id)
		switch {
		case decoder != nil:
			_, err = fmt.Fprint(both, decoder.Add(id))
		case len(c.OutputIDs) > 1:
			_, err = fmt.Fprintf(live, ",%d", id)
		default:
			_, err = fmt.Fprint(live, id)
		}
		if err != nil {
			return err
		}
	}
	if decoder != nil {
		fmt.Fprint(both, decoder.Flush())
	}
	c.Text = text.String()
	_, err := fmt.Fprintln(live)
	return err
}

func printGenerationStats(w io.Writer, s model.Stats, cacheType string, took time.Duration) {
	fmt.Fprintf(w, "%d tokens in %.2f s, with prompts and warm-up: %.1f tokens/s\n", s.Generated, took.Seconds(), float64(s.Generated)/took.Seconds())
	fmt.Fprintf(w, "%s cache: at most %d of %d blocks in use, in a pool of %s\n", cacheType, s.PeakBlocks, s.Cache.Total, mebibytes(s.Cache.TotalBytes))
}
