package attention_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A decode step is recorded once and submitted for every token. The queries are
// zero here, so each output is the mean of the values so far.
func Example() {
	ctx := context.Background()
	dev := must(engine.Open(engine.Options{}))
	defer func() { check(dev.Close()) }()
	cache := must(paged.New(dev, paged.Config{Layers: 1, KVHeads: 1, HeadDim: 8, Blocks: 4}))
	attn := must(attention.New(dev, attention.Config{QHeads: 1, HeadDim: 8}))
	qkv, out := must(dev.NewTensor(engine.F32, 1, 3, 8)), must(dev.NewTensor(engine.F32, 1, 1, 8))

	sequence := cache.NewSequence()
	batch := must(cache.Append(sequence.Tokens(1)))
	plan := must(attn.Plan(batch, attention.Capacity(256)))
	rec := dev.Record()
	attn.Forward(rec, plan, attention.Args{Layer: cache.Layer(0), QKV: qkv, Out: out})

	for _, value := range []float32{2, 4, 9} {
		check(qkv.SetFloats(ctx, append(make([]float32, 16), slices.Repeat([]float32{value}, 8)...)))
		check(rec.Submit(ctx))
		check(batch.Commit())
		fmt.Printf("%.1f\n", must(out.Floats(ctx))[0])
		check(batch.Append(sequence.Tokens(1)))
	}
	// Output:
	// 2.0
	// 3.0
	// 5.0
}
