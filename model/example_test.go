package model_test

import (
	"context"
	"fmt"
	"log"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/hub"
	"github.com/vkattn/vkattn/model/tokenizer"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// From a model's name to streamed text. The first run downloads the model.
func Example() {
	ctx := context.Background()
	dir := must(hub.Resolve(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", hub.Options{}))
	dev := must(engine.Open(engine.Options{}))
	defer dev.Close() //nolint:errcheck // the program ends
	generator := must(must(model.Load(ctx, dev, dir, model.Options{})).NewGenerator(model.GeneratorConfig{}))
	defer generator.Close() //nolint:errcheck // the program ends

	words := must(tokenizer.Load(dir))
	prompt := must(words.Encode("The lighthouse keeper climbed the stairs and", tokenizer.WithSpecial))
	text := words.NewStream(prompt, tokenizer.WithoutSpecial)
	for id, err := range generator.Generate(ctx, model.Request{Prompt: prompt, MaxTokens: 32}) {
		fmt.Print(text.Add(must(id, err)))
	}
	fmt.Println(text.Flush())
}

// Two requests share each step, and the streams can be read one after the other.
func ExampleGenerator_Start() {
	ctx := context.Background()
	dev := must(engine.Open(engine.Options{CacheDir: engine.NoCache}))
	defer dev.Close() //nolint:errcheck // the program ends
	generator := must(must(model.Load(ctx, dev, "testdata/tiny/llama", model.Options{})).NewGenerator(model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4}))
	defer generator.Close() //nolint:errcheck // the program ends

	streams := must(generator.Start(ctx,
		model.Request{Prompt: []int32{7}, MaxTokens: 5},
		model.Request{Prompt: []int32{8}, MaxTokens: 5, Temperature: 0.8, TopP: 0.9, Seed: 1}))
	for _, stream := range streams {
		var ids []int32
		for id, err := range stream {
			ids = append(ids, must(id, err))
		}
		fmt.Println(len(ids), "tokens")
	}
	fmt.Println(generator.Stats().Steps, "steps")
	// Output:
	// 5 tokens
	// 5 tokens
	// 5 steps
}
