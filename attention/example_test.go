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

// An application keeps its own blocks, as for flash_attn_with_kvcache. The queries are
// zero here, so each output is the mean of its sequence's values.
func ExamplePools() {
	ctx := context.Background()
	dev := must(engine.Open(engine.Options{}))
	defer func() { check(dev.Close()) }()
	// vectors returns a tensor in which each value fills one vector of 8.
	vectors := func(shape []int, values ...float32) *engine.Tensor {
		var elements []float32
		for _, value := range values {
			elements = append(elements, slices.Repeat([]float32{value}, 8)...)
		}
		t := must(dev.NewTensor(engine.F16, append(shape, 1, 8)...))
		check(t.SetFloats(ctx, elements))
		return t
	}
	ints := func(shape []int, values ...int32) *engine.Tensor {
		t := must(dev.NewTensor(engine.I32, shape...))
		check(t.SetInts(ctx, values))
		return t
	}

	pools := attention.Pools{ // three blocks of two tokens
		Keys:    vectors([]int{3, 2}, 0, 0, 0, 0, 0, 0),
		Values:  vectors([]int{3, 2}, 0, 0, 10, 0, 1, 2),
		Table:   ints([]int{2, 2}, 2, 0, 1, -1),
		Lengths: ints([]int{2}, 2, 1),
		Refused: ints([]int{2}, 0, 0),
	}
	zeros, v, out := vectors([]int{2, 1}, 0, 0), vectors([]int{2, 1}, 6, 20), vectors([]int{2, 1}, 0, 0)

	attn := must(attention.New(dev, attention.Config{QHeads: 1, HeadDim: 8}))
	plan := must(attn.PlanLengths([]paged.Entry{{New: 1, Queries: 1}, {New: 1, Queries: 1}}))
	rec := dev.Record()
	attn.Forward(rec, plan, attention.Args{Pools: pools, Q: zeros, K: zeros, V: v, Out: out})

	// In the second step, the second sequence needs a block that it was not given.
	for _, lengths := range [][]int32{{2, 1}, {3, 2}} {
		check(pools.Lengths.SetInts(ctx, lengths))
		check(rec.Submit(ctx))
		means := must(out.Floats(ctx))
		fmt.Println(means[0], means[8], "refused:", must(pools.Refused.Ints(ctx)))
	}
	// Output:
	// 3 15 refused: [0 0]
	// 3.75 0 refused: [0 1]
}
