// This program is built by .ci/ship as a module of its own, against a released vkattn.
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	ctx := context.Background()
	dev := must(engine.Open(engine.Options{}))
	cache := must(paged.New(dev, paged.Config{Layers: 1, KVHeads: 1, HeadDim: 1, Blocks: 1}))
	attn := must(attention.New(dev, attention.Config{QHeads: 1, HeadDim: 1}))
	tokens := func(values ...float32) *engine.Tensor {
		t := must(dev.NewTensor(engine.F32, len(values), 1, 1))
		check(t.SetFloats(ctx, values))
		return t
	}

	// Equal keys make each output the mean of the values so far.
	args := attention.Args{Layer: cache.Layer(0), Q: tokens(1, 2, 3), K: tokens(1, 1, 1), V: tokens(2, 4, 9), Out: tokens(0, 0, 0)}
	batch := must(cache.Append(cache.NewSequence().Tokens(3)))
	rec := dev.Record()
	attn.Forward(rec, must(attn.Plan(batch)), args)
	check(rec.Submit(ctx))
	check(batch.Commit())

	got, want := must(args.Out.Floats(ctx)), []float32{2, 3, 5}
	if !slices.EqualFunc(got, want, func(g, w float32) bool { return math.Abs(float64(g-w)) < 1e-4 }) {
		log.Fatalf("attention gave %v, want %v", got, want)
	}
	fmt.Println(got, "on", dev.Info().Name)
	check(dev.Close())
}
