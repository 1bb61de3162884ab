package paged_test

import (
	"context"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/scaling"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// One step stores five tokens. A fork shares their blocks, and a later request
// with the same start finds the block that they filled.
func Example() {
	ctx := context.Background()
	dev := must(engine.Open(engine.Options{}))
	defer func() { check(dev.Close()) }()
	cache := must(paged.New(dev, paged.Config{Layers: 2, KVHeads: 1, HeadDim: 8, BlockSize: 4, Blocks: 16}))

	kv := must(dev.NewTensor(engine.F32, 5, 1, 8)) // a model would compute these
	check(kv.SetFloats(ctx, make([]float32, kv.Len())))

	seq := cache.NewSequence()
	batch := must(cache.Append(seq.IDs([]int32{11, 12, 13, 14, 15})))
	defer batch.Abort() // does nothing after Commit
	rec := dev.Record()
	for layer := range 2 {
		cache.Layer(layer).Write(rec, batch, kv, kv)
	}
	check(rec.Submit(ctx))
	check(batch.Commit())

	beam := must(seq.Fork())
	fmt.Println("forked", beam.Len(), "tokens; blocks in use:", cache.Stats().Used)
	fmt.Println("found", cache.Match("", []int32{11, 12, 13, 14, 99}).Len(), "tokens")
	// Output:
	// forked 5 tokens; blocks in use: 2
	// found 4 tokens
}

// A decode step is recorded once and submitted again while beams are reordered.
func ExampleRows() {
	ctx := context.Background()
	dev := must(engine.Open(engine.Options{}))
	defer func() { check(dev.Close()) }()
	config := must(paged.ParseModelConfig([]byte(`{"num_hidden_layers": 1, "num_attention_heads": 1, "hidden_size": 1}`)))
	rows := must(paged.NewRows(dev, config, 2, 32))

	kv := must(dev.NewTensor(engine.F32, 2, 1))
	rec := dev.Record()
	for step := range 3 {
		batch := must(rows.Decode(2))
		if step == 0 {
			rows.Update(rec, 0, kv, kv)
		}
		check(kv.SetFloats(ctx, []float32{float32(10 + step), float32(20 + step)}))
		check(rec.Submit(ctx))
		check(batch.Commit())
		check(rows.Reorder([]int{1, 0}))
	}

	k, v := must(dev.NewTensor(engine.F32, 3, 1)), must(dev.NewTensor(engine.F32, 3, 1))
	rec.Reset()
	rows.Row(0).Export(rec, 0, k, v)
	check(rec.Submit(ctx))
	fmt.Println(must(k.Floats(ctx)))
	// Output: [20 11 22]
}

func ExampleCalibrate() {
	keys, values := must(scaling.New(engine.E4M3)), must(scaling.New(engine.E4M3))
	check(keys.Observe([]float32{-800, 3}))
	check(values.Observe([]float32{0.5, 100}))

	scales := must(paged.Calibrate(context.Background(), engine.E4M3, []*scaling.Meta{keys}, []*scaling.Meta{values}))
	fmt.Printf("%+v\n", scales) // for Config.Scales
	// Output: {Keys:[2] Values:[0.25]}
}
