package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/model"
)

const blockSize = 64

// A workload is a batch of prompts that each get NewTokens. A prompt is whole
// blocks and one token, so that asking again computes only that token.
type workload struct {
	Batch     int `json:"batch"`
	Prompt    int `json:"prompt_tokens"`
	NewTokens int `json:"new_tokens"`
}

// A modelTime is how fast a workload ran. Rates are tokens a second.
type modelTime struct {
	Model   string `json:"model"`
	Weights string `json:"weights"`
	workload
	PrefillRate float64 `json:"prefill_tokens_per_s"`
	DecodeRate  float64 `json:"decode_tokens_per_s"`
	StepMS      float64 `json:"decode_step_ms"`
	GBPerSecond float64 `json:"decode_weights_gb_per_s"`
}

// writeModel saves a model without opening a device.
func writeModel(ctx context.Context, path string, l llama) error {
	fmt.Fprintf(os.Stderr, "Writing %.2f GB of %s weights\n", float64(matrixBytes(l.tensors()))/1e9, l.name)
	return l.write(ctx, path)
}

// timeModel writes a model to a file, and prints a modelTime for each workload.
func timeModel(ctx context.Context, path string, weights mix, small bool, w io.Writer) (err error) {
	dev, err := engine.Open(engine.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	l, workloads := newLlama(weights, small).within(dev.Info().Memory), []workload{{1, 32*blockSize + 1, 64}, {16, 4*blockSize + 1, 32}}
	if small {
		workloads = []workload{{1, blockSize + 1, 4}, {2, blockSize + 1, 4}}
	}

	err = writeModel(ctx, path, l)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "Loading them")
	began := time.Now()
	m, err := model.Load(ctx, dev, path, model.Options{Precision: attention.Half})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	description := fmt.Sprintf("A Llama of %d layers of width %d, with %.3g GB of random %s weights, loaded in %.1f s",
		l.layers, l.hidden, float64(m.Info().WeightBytes)/1e9, l.name, time.Since(began).Seconds())
	if m.Warning() != nil {
		description += fmt.Sprintf(". Warning: %v", m.Warning())
	}

	for _, work := range workloads {
		fmt.Fprintf(os.Stderr, "Timing batch %d\n", work.Batch)
		t, err := work.measure(ctx, m)
		if err != nil {
			return err
		}
		read := matrixBytes(l.tensors()[1:]) // a step reads only a few of the embeddings
		t.Model, t.Weights, t.GBPerSecond = description, l.name, float64(read)/t.StepMS/1e6
		err = json.NewEncoder(w).Encode(t)
		if err != nil {
			return err
		}
	}
	return nil
}

// measure times new prompts up to their first token, and then the same prompts, now
// cached, up to their last. It does so twice, since the first time compiles kernels.
func (w workload) measure(ctx context.Context, m *model.Model) (t modelTime, err error) {
	g, err := m.NewGenerator(model.GeneratorConfig{BlockSize: blockSize, Blocks: w.Batch * ((w.Prompt+w.NewTokens)/blockSize + 2), StepTokens: 512})
	if err != nil {
		return t, err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	random := rand.New(rand.NewPCG(2, 2))
	for range 2 {
		prompts := make([][]int32, w.Batch)
		for i := range w.Batch * w.Prompt {
			prompts[i%w.Batch] = append(prompts[i%w.Batch], int32(random.IntN(m.Info().Vocabulary)))
		}
		prefill, err := generate(ctx, g, prompts, 1, w.Prompt)
		if err != nil {
			return t, err
		}
		decode, err := generate(ctx, g, prompts, w.NewTokens, w.NewTokens)
		if err != nil {
			return t, err
		}
		t = modelTime{
			workload: w, StepMS: bench.Milliseconds(decode) / float64(w.NewTokens),
			PrefillRate: float64(w.Batch*w.Prompt) / prefill.Seconds(), DecodeRate: float64(w.Batch*w.NewTokens) / decode.Seconds(),
		}
	}
	return t, nil
}

// generate times a batch. It fails unless that many tokens of each prompt were computed, since rates assume so.
func generate(ctx context.Context, g *model.Generator, prompts [][]int32, newTokens, computed int) (time.Duration, error) {
	var requests []model.Request
	for _, prompt := range prompts {
		requests = append(requests, model.Request{Prompt: prompt, MaxTokens: newTokens})
	}
	before, began := g.Stats().Computed, time.Now()
	streams, err := g.Start(ctx, requests...)
	for _, stream := range streams {
		for _, streamErr := range stream {
			err = errors.Join(err, streamErr)
		}
	}
	took := time.Since(began)
	got, want := g.Stats().Computed-before, int64(len(prompts)*computed)
	if err == nil && got != want {
		err = fmt.Errorf("the generator computed %d tokens, want %d", got, want)
	}
	return took, err
}
