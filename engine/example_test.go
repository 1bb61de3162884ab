package engine_test

import (
	"context"
	"fmt"
	"time"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/spirv"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// Compile a shader of your own, which needs glslc, and dispatch it.
func Example() {
	const source = `#version 450
		layout(local_size_x = 64) in;
		layout(binding = 0) buffer Values { float values[]; };
		layout(push_constant) uniform Push { float factor; };
		void main() {
			uint i = gl_GlobalInvocationID.x;
			if (i < values.length()) values[i] *= factor;
		}`
	ctx := context.Background()
	dev, err := engine.Open(engine.Options{CacheDir: engine.NoCache})
	check(err)
	defer func() { check(dev.Close()) }()

	module, err := spirv.Compile(ctx, "scale", []byte(source), spirv.CompileOptions{})
	check(err)
	scale, err := dev.Pipeline(module, engine.PipelineOptions{})
	check(err)
	x, err := dev.NewTensor(engine.F32, 3)
	check(err)
	check(x.SetFloats(ctx, []float32{1, 2, 3}))

	rec := dev.Record()
	defer func() { check(rec.Close()) }()
	rec.Dispatch(scale, engine.Grid{X: 1}, engine.Bind("Values", x.Range()), engine.Float("factor", 10))
	check(rec.Submit(ctx))
	check(rec.Submit(ctx))

	values, err := x.Floats(ctx)
	check(err)
	fmt.Println(x, values)
	// Output: f32[3] [100 200 300]
}

// Keep several recordings in flight. Each sees the writes of those started before it.
func ExampleRecording_Start() {
	ctx := context.Background()
	dev, err := engine.Open(engine.Options{})
	check(err)
	defer func() { check(dev.Close()) }()
	x, err := dev.NewTensor(engine.U8, 5)
	check(err)

	write, read := dev.Record(), dev.Record()
	got := make([]byte, 5)
	write.Upload(x.Range(), []byte("hello"))
	read.Download(got, x.Range())
	check(write.Start(ctx, engine.Sync{}))
	check(read.Start(ctx, engine.Sync{}))
	check(read.Wait(ctx))
	fmt.Println(string(got))
	// Output: hello
}

// Spread long work over the frames of a render loop.
func ExampleRecording_Advance() {
	dev, err := engine.Open(engine.Options{WorkBudget: time.Microsecond})
	check(err)
	defer func() { check(dev.Close()) }()

	rec := dev.Record()
	defer func() { check(rec.Close()) }()
	for range 4 {
		rec.Fill(rec.Scratch(1<<20), 0)
	}
	for done := false; !done; {
		done, err = rec.Advance(context.Background())
		check(err)
		time.Sleep(time.Millisecond) // draw a frame
	}
	fmt.Println(dev.Stats().Submissions, "submissions")
	// Output: 4 submissions
}
