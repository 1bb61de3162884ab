//go:build models

package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

const passage = `The ferry leaves the north pier at seven, weather permitting. Passengers with bicycles board first and
stand them in the rack behind the wheelhouse. Tea is sold on the lower deck until the boat rounds the lighthouse, after
which the crew need both hands. Dogs travel free, but sheep pay half fare.`

// decodeTime returns the ids of a request, and the time from its first token to its last.
func decodeTime(b *testing.B, g *model.Generator, r model.Request) (ids []int32, took time.Duration) {
	var first time.Time
	for id, err := range g.Generate(b.Context(), r) {
		require.NoError(b, err)
		if ids == nil {
			first = time.Now()
		}
		ids = append(ids, id)
	}
	return ids, time.Since(first)
}

// BenchmarkNGramDrafts should give a gain of at least 1.5 on a copy, and of 0.95 on free text.
func BenchmarkNGramDrafts(b *testing.B) {
	dir := resolve(b, smolLM2)
	words, err := tokenizer.Load(dir)
	require.NoError(b, err)
	g := newGenerator(b, load(b, benchDevice(b), dir), model.GeneratorConfig{Blocks: 16})
	for _, c := range []struct {
		name, text  string
		temperature float64
	}{
		{"copy", "The notice says:\n" + passage + "\n\nAgain, word for word, the notice says:\nThe ferry", 0},
		{"free", "The lighthouse keeper climbed the stairs and", 0.8},
	} {
		b.Run(c.name, func(b *testing.B) {
			prompt, err := words.Encode(c.text, tokenizer.WithSpecial)
			require.NoError(b, err)
			request := model.Request{Prompt: prompt, MaxTokens: 64, Temperature: c.temperature, Seed: 1}
			if c.name == "free" {
				request.MaxTokens, request.TopK = 128, 40
			}
			drafting := request
			drafting.Draft = model.NGramDraft
			generate(b, g, drafting) // compiles the pipelines
			plain, drafted, tokens, before := never, never, 0, g.Stats()
			for b.Loop() {
				want, without := decodeTime(b, g, request)
				got, with := decodeTime(b, g, drafting)
				require.Equal(b, want, got)
				plain, drafted, tokens = min(plain, without), min(drafted, with), len(got)-1
			}
			b.ReportMetric(float64(tokens)/plain.Seconds(), "plain-tokens/s")
			b.ReportMetric(float64(tokens)/drafted.Seconds(), "drafted-tokens/s")
			b.ReportMetric(float64(g.Stats().Drafted-before.Drafted)/float64(b.N), "guesses")
			b.ReportMetric(float64(g.Stats().Accepted-before.Accepted)/float64(b.N), "right")
			b.ReportMetric(plain.Seconds()/drafted.Seconds(), "gain")
		})
	}
}
