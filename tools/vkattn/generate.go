package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

// leastStates lets eight prompts of a model with recurrent layers run at once.
const leastStates = 16

type generateFlags struct {
	modelFlags
	requestFlags
	prompts []prompt
	states  int
}

// A prompt is text, which may come from a file, or else ids.
type prompt struct {
	text, file string
	ids        []int32
}

func setupGenerate(flags *flag.FlagSet) action {
	f := &generateFlags{}
	f.declareGenerate(flags)
	return f.run
}

func (f *generateFlags) declareGenerate(flags *flag.FlagSet) {
	f.request.MaxTokens = 64
	f.declare(flags, true)
	f.declareRequest(flags)
	flags.Func("prompt", "the `TEXT` to continue; may be repeated, and all run as one batch", func(text string) error {
		if f.prompts = append(f.prompts, prompt{text: text}); text == "" {
			return errors.New("the prompt is empty")
		}
		return nil
	})
	flags.Func("prompt-file", "a prompt from `FILE`, or from standard input for -; may be repeated", func(path string) error {
		f.prompts = append(f.prompts, prompt{file: path})
		if path == "" {
			return errors.New("the name is empty")
		}
		return nil
	})
	flags.Func("prompt-ids", "a prompt as token ids, such as `1,2,3`; may be repeated, and needs no tokenizer", f.addIDs)
	flags.BoolVar(&f.request.Chat, "chat", false, "put each prompt in the model's chat template, as a user's message; --system implies it")
	countFlag(flags, &f.request.MaxTokens, "max-tokens", 1, mostTokens, "stop after `N` new tokens (default: 64)")
	countFlag(flags, &f.states, "states", 2, 1<<16, "`N` recurrent states, for a model such as Qwen3.5; a running prompt takes two a beam (default: 16, or what one prompt takes)")
	countFlag(flags, &f.request.Beams, "beams", 1, 128, "search with `N` beams (default: greedy)")
}

// generatorConfig returns what the flags say of the generator, for generate and chat alike.
func (f *generateFlags) generatorConfig() model.GeneratorConfig {
	config := f.options().Generator
	config.States = cmp.Or(f.states, max(leastStates, 2*f.request.Beams))
	return config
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

// check also reads the files that the flags name.
func (f *generateFlags) check(ctx context.Context, inv *invocation) error {
	f.request.Chat = f.request.Chat || inv.given("system")
	switch {
	case len(f.prompts) == 0:
		return usagef("give a --prompt, --prompt-file or --prompt-ids")
	case f.request.Chat && !inv.given("prompt", "prompt-file"):
		return usagef("--chat needs a --prompt or --prompt-file, and so does --system")
	}
	if err := f.checkRequest(ctx, inv); err != nil {
		return err
	}
	return f.readPrompts(ctx, inv)
}

func (f *generateFlags) readPrompts(ctx context.Context, inv *invocation) error {
	for i, p := range f.prompts {
		if p.file == "" {
			continue
		}
		text, err := inv.readText(ctx, p.file)
		if err != nil {
			return fmt.Errorf("--prompt-file: %w", err)
		}
		if text == "" {
			return fmt.Errorf("--prompt-file %s: the prompt is empty", p.file)
		}
		f.prompts[i].text = text
	}
	return nil
}

func (f *generateFlags) run(ctx context.Context, inv *invocation) (err error) {
	if err := f.check(ctx, inv); err != nil {
		return err
	}
	dir, err := f.resolve(ctx, inv)
	if err != nil {
		return err
	}
	words, wordsErr := tokenizer.Load(dir)
	needsWords := inv.given("prompt", "prompt-file", "stop", "json-schema")
	if needsWords && errors.Is(wordsErr, tokenizer.ErrUnsupported) { // before gigabytes are loaded in vain
		return wordsErr
	}
	m, err := f.load(ctx, inv, dir)
	if err != nil {
		return err
	}
	if wordsErr != nil && needsWords {
		return wordsErr
	} else if wordsErr != nil {
		inv.warnf("the output is ids without text: %v", wordsErr)
	}
	requests, err := f.requests(words)
	if err != nil {
		return err
	}
	draft, err := f.loadDraft(ctx, inv, f.modelFlags)
	if err != nil {
		return err
	}
	config := f.generatorConfig()
	config.Tokenizer, config.DraftModel = words, draft
	g, err := f.generatorFor(inv, m, config, requests)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()

	began := time.Now()
	streams, err := g.Submit(ctx, requests...)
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
		err := completions[i].read(stream.Events(), words != nil, f.request.LogProbs, live)
		if err != nil {
			return err
		}
		if reason := completions[i].FinishReason; f.request.Schema != nil && reason != model.FinishEnd {
			inv.warnf("the JSON of prompt %d is cut short, at the limit of its %s; see --max-tokens", i+1, reason)
		}
	}
	inv.warnOfModel(m)
	printGenerationStats(inv.stderr, g.Stats(), f.cacheType.String(), time.Since(began))
	return inv.print(completions, func(io.Writer) {})
}

func (f *generateFlags) requests(words *tokenizer.Tokenizer) (requests []model.Request, err error) {
	for i, p := range f.prompts {
		if p.ids == nil {
			p.ids, err = f.encode(words, p.text)
		}
		if err != nil {
			return nil, err
		}
		request := f.request
		request.Prompt, request.Seed = p.ids, request.Seed+uint64(i)
		requests = append(requests, request)
	}
	return requests, nil
}

func (f *generateFlags) encode(words *tokenizer.Tokenizer, text string) ([]int32, error) {
	if !f.request.Chat {
		return words.Encode(text, tokenizer.WithSpecial)
	}
	var messages []tokenizer.Message
	if f.system != "" {
		messages = append(messages, tokenizer.Message{Role: "system", Content: f.system})
	}
	ids, err := words.EncodeChat(append(messages, tokenizer.Message{Role: "user", Content: text}), nil)
	if err != nil {
		return nil, fmt.Errorf("--chat: %w", err)
	}
	return ids, nil
}
