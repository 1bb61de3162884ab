package bench

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/paged"
)

// A Shape is one layer's causal attention over a batch. It is plain data.
type Shape struct {
	Name    string       `json:"name"`
	QHeads  int          `json:"q_heads"`
	KVHeads int          `json:"kv_heads"`
	HeadDim int          `json:"head_dim"`
	Type    engine.DType `json:"kv"`
	Groups  []Group      `json:"groups"`
	// SharedPrefix is how many leading tokens all sequences have in common.
	SharedPrefix int `json:"shared_prefix,omitempty"`
}

// A Group is sequences of one length, whose last QLen tokens are the queries.
type Group struct {
	Batch int `json:"batch"`
	KVLen int `json:"kv_len"`
	QLen  int `json:"q_len"`
}

// Table returns the standard shapes.
func Table() []Shape {
	shape := func(name string, qHeads, kvHeads, headDim int, t engine.DType, groups ...Group) Shape {
		return Shape{Name: name, QHeads: qHeads, KVHeads: kvHeads, HeadDim: headDim, Type: t, Groups: groups}
	}
	return []Shape{
		shape("decode", 32, 8, 128, engine.F16, Group{1, 4096, 1}),
		shape("decode-small", 9, 3, 64, engine.F16, Group{1, 2048, 1}),
		shape("decode-batch", 9, 3, 64, engine.F16, Group{16, 1024, 1}),
		shape("prefill", 9, 3, 64, engine.F16, Group{1, 512, 512}),
		shape("decode-gqa1", 8, 8, 128, engine.F16, Group{1, 4096, 1}),
		shape("decode-batch-gqa1", 4, 4, 64, engine.F16, Group{16, 1024, 1}),
		shape("decode-gqa7", 28, 4, 128, engine.F16, Group{1, 4096, 1}),
		shape("decode-d256", 8, 4, 256, engine.F16, Group{1, 4096, 1}),
		shape("decode-long", 8, 2, 64, engine.F16, Group{1, 65536, 1}),
		shape("decode-ragged", 8, 2, 64, engine.F16, Group{1, 32768, 1}, Group{15, 1024, 1}),
		shape("decode-e4m3", 32, 8, 128, engine.E4M3, Group{1, 4096, 1}),
		shape("decode-batch-e4m3", 9, 3, 64, engine.E4M3, Group{16, 1024, 1}),
		shape("prefill-e4m3", 9, 3, 64, engine.E4M3, Group{1, 512, 512}),
		shape("decode-int8", 32, 8, 128, engine.Int8, Group{1, 4096, 1}),
		shape("decode-int4", 32, 8, 128, engine.Int4, Group{1, 4096, 1}),
		shape("prefill-long", 4, 1, 64, engine.F16, Group{1, 2048, 2048}),
		shape("chunk", 4, 1, 128, engine.F16, Group{1, 4096, 128}),
		shape("mixed", 9, 3, 64, engine.F16, Group{1, 256, 256}, Group{1, 2048, 64}, Group{14, 1024, 1}),
	}
}

// Select returns the shapes of the table that a comma-separated list names. A
// name may hold wildcards, as in "prefill*".
func Select(list string) ([]Shape, error) {
	var chosen []Shape
	for pattern := range strings.SplitSeq(list, ",") {
		found, names := false, []string{}
		for _, s := range Table() {
			names = append(names, s.Name)
			if match, _ := path.Match(strings.TrimSpace(pattern), s.Name); match {
				if found = true; !slices.ContainsFunc(chosen, func(c Shape) bool { return c.Name == s.Name }) {
					chosen = append(chosen, s)
				}
			}
		}
		if !found {
			return nil, fmt.Errorf("no shape is named %q; there are %s", pattern, strings.Join(names, ", "))
		}
	}
	return chosen, nil
}

// Heads gives the head counts and size, as in "32/8, 128".
func (s Shape) Heads() string { return fmt.Sprintf("%d/%d, %d", s.QHeads, s.KVHeads, s.HeadDim) }

// Lengths gives each group as batch x queries x keys.
func (s Shape) Lengths() string {
	parts := make([]string, len(s.Groups))
	for i, g := range s.Groups {
		parts[i] = fmt.Sprintf("%dx%dx%d", g.Batch, g.QLen, g.KVLen)
	}
	return strings.Join(parts, "+")
}

// entries describes a step that stores nothing, so that it is attention alone.
func (s Shape) entries() (entries []paged.Entry) {
	for _, g := range s.Groups {
		entries = append(entries, slices.Repeat([]paged.Entry{{Seen: g.KVLen, Queries: g.QLen}}, g.Batch)...)
	}
	return entries
}

// leastBytes is a bound from below on the device memory for keys, values,
// queries and outputs. Sizes from a command line would overflow an integer.
func (s Shape) leastBytes() (bytes float64) {
	keys, queries := float64(s.SharedPrefix), 0.0
	for _, g := range s.Groups {
		keys += float64(g.Batch) * float64(g.KVLen-s.SharedPrefix)
		queries += float64(g.Batch) * float64(g.QLen)
	}
	return float64(s.HeadDim) * (keys*float64(s.KVHeads*codec.PairOf(s.Type).Bits(1, 1))/8 + queries*float64(8*s.QHeads))
}
