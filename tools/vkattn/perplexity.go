package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

type perplexityFlags struct {
	modelFlags
	path               string
	against            engine.DType
	context, maxTokens int
}

type perplexityResult struct {
	CacheType     engine.DType `json:"kv"`
	Tokens        int          `json:"tokens"` // that were predicted
	Perplexity    float64      `json:"perplexity"`
	BytesPerToken int64        `json:"bytes_per_token"`
	Against       engine.DType `json:"against,omitempty"`
	KL            *float64     `json:"kl,omitempty"` // in nats a token
}

func setupPerplexity(flags *flag.FlagSet) action {
	f := &perplexityFlags{context: 2048, maxTokens: mostTokens}
	f.declare(flags, false) // it measures the cache's rounding, and no other unless asked
	flags.StringVar(&f.path, "text", "", "the text `FILE` to score, or - for standard input")
	countFlag(flags, &f.context, "context", 2, mostTokens, "score the text in separate runs of `N` tokens (default: 2048, or the model's context if shorter)")
	countFlag(flags, &f.maxTokens, "max-tokens", 2, mostTokens, "use only the text's first `N` tokens (default: all)")
	flags.Func("against", "also run with the cache `TYPE`, as --kv names it, and give the mean KL divergence from that", readCacheType(&f.against))
	return f.run
}

func (f *perplexityFlags) run(ctx context.Context, inv *invocation) error {
	if f.path == "" {
		return usagef("give a --text FILE")
	}
	text, err := inv.open(ctx, f.path)
	if err != nil {
		return err
	}
	defer func() { _ = text.Close() }()
	dir, err := f.resolve(ctx, inv)
	if err != nil {
		return err
	}
	words, err := tokenizer.Load(dir)
	if err != nil {
		return err
	}
	ids, err := interruptible(ctx, func() ([]int32, error) { return encodeStart(words, text, f.maxTokens, firstReadBytes) })
	if err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	} else if len(ids) < 2 {
		return fmt.Errorf("%s has %d tokens, and perplexity needs at least 2", f.path, len(ids))
	}
	m, err := f.load(ctx, inv, dir)
	if err != nil {
		return err
	}
	result, err := f.score(ctx, inv, m, ids)
	inv.warnOfModel(m)
	if err != nil {
		return err
	}
	return inv.print(result, result.write)
}

func (r perplexityResult) write(w io.Writer) {
	var heading, divergence string
	if r.KL != nil {
		heading, divergence = fmt.Sprint("\tKL from ", r.Against), fmt.Sprintf("\t%.3g", *r.KL)
	}
	fmt.Fprintf(w, "cache\ttokens\tperplexity\tcache bytes per token%s\n%s\t%d\t%.4f\t%d%s\n",
		heading, r.CacheType, r.Tokens, r.Perplexity, r.BytesPerToken, divergence)
}

func (f *perplexityFlags) score(ctx context.Context, inv *invocation, m *model.Model, ids []int32) (result perplexityResult, err error) {
	if most := m.Info().Context; f.context > most && inv.given("context") {
		return result, fmt.Errorf("--context is %d, and the model's context holds %d", f.context, most)
	}
	length := min(f.context, m.Info().Context, len(ids))
	blocks := kernel.CeilDiv(length, f.blockSize)
	g, err := m.NewGenerator(model.GeneratorConfig{CacheType: f.cacheType, BlockSize: f.blockSize, Blocks: blocks})
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, g.Close()) }()

	score := g.Score
	var divergence float64
	if f.against != 0 {
		var base *model.Generator
		base, err = m.NewGenerator(model.GeneratorConfig{CacheType: f.against, BlockSize: f.blockSize, Blocks: blocks})
		if err != nil {
			return result, err
		}
		defer func() { err = errors.Join(err, base.Close()) }()
		score = func(ctx context.Context, ids []int32) ([]float64, error) {
			scores, ofRun, err := scoreAgainst(ctx, g, base, ids)
			divergence += ofRun
			return scores, err
		}
	}

	sum, read := 0.0, 0
	for run := range slices.Chunk(ids, length) {
		fmt.Fprintf(inv.stderr, "scoring tokens %d to %d of %d\n", read+1, read+len(run), len(ids))
		scores, err := score(ctx, run)
		if err != nil {
			return result, err
		}
		for _, score := range scores {
			sum += score
		}
		read, result.Tokens = read+len(run), result.Tokens+len(scores)
	}
	result.CacheType, result.Perplexity = f.cacheType, math.Exp(-sum/float64(result.Tokens))
	result.BytesPerToken = g.Stats().Cache.TotalBytes / int64(blocks*f.blockSize)
	if f.against != 0 {
		result.Against, result.KL = f.against, new(divergence/float64(result.Tokens))
	}
	return result, nil
}
