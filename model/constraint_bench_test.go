//go:build models

package model

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/model/hub"
	"github.com/vkattn/vkattn/model/internal/network"
	"github.com/vkattn/vkattn/model/tokenizer"
)

const questSchema = `{"type": "object", "required": ["title", "giver", "steps", "reward"], "properties": {
	"title": {"type": "string", "maxLength": 60},
	"giver": {"$ref": "#/$defs/person"},
	"rival": {"anyOf": [{"$ref": "#/$defs/person"}, {"type": "null"}]},
	"steps": {"type": "array", "minItems": 1, "maxItems": 5, "items": {"type": "string", "minLength": 5, "maxLength": 200}},
	"reward": {"type": "number", "minimum": 0, "exclusiveMaximum": 1000}},
	"$defs": {"person": {"type": "object", "required": ["name", "mood"], "properties": {
		"name": {"type": "string"}, "mood": {"enum": ["friendly", "wary", "angry"]}, "age": {"type": "integer", "minimum": 1, "maximum": 120}}}}}`

const quest = `{"title": "The lamp that went out", "giver": {"name": "Old keeper", "mood": "wary", "age": 71}, "rival": null, ` +
	`"steps": ["Row to the lighthouse before the tide turns, and find out why its lamp has been dark for three nights.", ` +
	`"Bring oil from the \"Gull\", café and tavern both."], "reward": 125.5}`

// BenchmarkSchema times all that a schema adds on the host, with SmolLM2's vocabulary: over a
// generator's first request with one, over a first request with another, and for a token once warm.
func BenchmarkSchema(b *testing.B) {
	dir, err := hub.Resolve(b.Context(), "HuggingFaceTB/SmolLM2-135M-Instruct", hub.Options{})
	require.NoError(b, err)
	words, err := tokenizer.Load(dir)
	require.NoError(b, err)
	ids, err := words.Encode(quest, tokenizer.WithoutSpecial)
	require.NoError(b, err)
	follow := func(g *Generator, schema string) time.Duration {
		began, complete := time.Now(), false
		c, err := g.newConstraint(&Request{Schema: []byte(schema), Chat: true})
		for i := 0; i < len(ids) && err == nil; i++ {
			_, err = c.Allowed()
			if err == nil {
				complete, err = c.Accept(ids[i])
			}
		}
		took := time.Since(began)
		require.NoError(b, err)
		require.True(b, complete)
		return took
	}

	var first, another, warm []time.Duration
	for b.Loop() {
		g := &Generator{words: words, network: &network.Network{Diagram: &family.Diagram{Vocabulary: 49152}}}
		first = append(first, follow(g, questSchema))
		another = append(another, follow(g, fmt.Sprintln(questSchema)))
		warm = append(warm, follow(g, questSchema))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(slices.Min(first).Seconds()*1e3, "first-ms")
	b.ReportMetric(slices.Min(another).Seconds()*1e3, "another-ms")
	b.ReportMetric(slices.Min(warm).Seconds()*1e6/float64(len(ids)), "warm-µs/token")
	b.ReportMetric(float64(len(ids)), "tokens")
}
