package scaling_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/scaling"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Values far below E4M3's smallest keep their precision once they are scaled.
func Example() {
	meta, err := scaling.New(engine.E4M3)
	check(err)
	values, codes := []float32{0.0001, -0.0005, 0.00025}, make([]byte, 3)
	check(meta.Encode(context.Background(), codes, values))
	check(meta.Decode(values, codes))
	fmt.Println(meta)
	fmt.Printf("%.6f\n", values)
	// Output:
	// Meta(type=e4m3, scale=524288, inverse=1.9073486e-06, amax=0.0005, window=1)
	// [0.000099 -0.000488 0.000244]
}

// One recording serves every step, in the warm-up and after it.
func ExampleMeta_RecordEncode() {
	ctx := context.Background()
	dev, err := engine.Open(engine.Options{CacheDir: engine.NoCache})
	check(err)
	defer func() { check(dev.Close()) }()
	values, err := dev.NewTensor(engine.F32, 2)
	check(err)
	codes, err := dev.NewTensor(engine.E4M3, 2)
	check(err)
	meta, err := scaling.New(engine.E4M3, scaling.Window(2))
	check(err)
	check(meta.MoveTo(ctx, dev))

	rec := dev.Record()
	defer func() { check(rec.Close()) }()
	meta.RecordEncode(ctx, rec, codes, values)
	meta.RecordRoll(rec)

	for _, largest := range []float32{12, 3, 1} {
		check(values.SetFloats(ctx, []float32{0.5, largest}))
		check(rec.Submit(ctx))
		state, err := meta.State(ctx)
		check(err)
		fmt.Println("next scale", state.Scale, "warming up", state.Warmup())
	}
	// Output:
	// next scale 32 warming up true
	// next scale 32 warming up false
	// next scale 128 warming up false
}

// With in-time scaling forbidden, a fixed scale stays fixed.
func ExampleWithInTime() {
	meta, err := scaling.New(engine.E4M3, scaling.Scale(1))
	check(err)
	values, codes := []float32{17, 19, 1000}, make([]byte, 3)
	check(meta.Encode(scaling.WithInTime(context.Background(), false), codes, values))
	check(meta.Decode(values, codes))
	fmt.Println(values)
	// Output: [16 20 448]
}

func ExampleMeta_CacheScale() {
	keys, err := scaling.New(engine.E4M3, scaling.Margin(1))
	check(err)
	check(keys.Observe([]float32{0.5, -13}))
	check(keys.Observe([]float32{7, 2}))
	kScale, err := keys.CacheScale(context.Background(), engine.E4M3)
	check(err)
	fmt.Println("k_scale", kScale, "stores -13 as", -13/kScale)
	// Output: k_scale 0.0625 stores -13 as -208
}

func ExampleLoad() {
	meta, err := scaling.New(engine.E5M2, scaling.Scale(8), scaling.Window(16))
	check(err)
	var file bytes.Buffer
	check(meta.Save(context.Background(), &file))
	loaded, err := scaling.Load(&file, nil)
	check(err)
	fmt.Println(loaded)
	// Output: Meta(type=e5m2, scale=8, inverse=0.125, amax=0, window=16)
}
