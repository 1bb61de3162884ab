package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/atomicfile"
	"github.com/vkattn/vkattn/model"
)

// A workload is Batch prompts, and Steps decode steps after them. It times the steps if there are any.
type workload struct {
	Name   string `json:"workload"`
	Batch  int    `json:"batch"`
	Prompt int    `json:"prompt_tokens"`
	Steps  int    `json:"decode_steps"`
}

var workloads = []workload{
	{"prefill", 1, 512, 0},
	{"decode", 1, 1, 16},
	{"decode-4096", 1, 4096, 16},
	{"decode-batch", 8, 1, 16},
}

func selectWorkloads(list string) (chosen []workload, err error) {
	var names []string
	for _, w := range workloads {
		names = append(names, w.Name)
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, workloads[i])
	}
	return chosen, nil
}

// A modelRow holds a workload's best rates, in tokens a second. Zero means that the contestant failed, or did not run.
type modelRow struct {
	Model string `json:"model"`
	workload
	Rate        float64 `json:"tokens_per_s"`
	VulkanRate  float64 `json:"llama_vulkan_tokens_per_s,omitempty"`
	NativeRate  float64 `json:"llama_cpu_tokens_per_s,omitempty"`
	FileBytes   int64   `json:"file_bytes"`
	WeightBytes int64   `json:"device_weight_bytes"`
}

type modelReport struct {
	Device  string     `json:"device"`
	Driver  string     `json:"driver"`
	Threads int        `json:"cpu_threads"`
	Rounds  int        `json:"rounds"`
	Rows    []modelRow `json:"models"`
}

// measureModels is measure for whole models, beside llama.cpp.
func (c comparison) measureModels(ctx context.Context, dev *engine.Device, stem string, progress io.Writer) (*modelReport, error) {
	r := &modelReport{Device: dev.Info().Name, Driver: dev.Info().Driver, Threads: runtime.NumCPU(), Rounds: c.rounds}
	var failures error
	for _, path := range c.models {
		err := c.measureModel(ctx, dev, path, progress, func(row modelRow) error {
			r.Rows = append(r.Rows, row)
			return r.save(stem)
		})
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", path, err))
		}
	}
	return r, failures
}

func (c comparison) measureModel(ctx context.Context, dev *engine.Device, path string, progress io.Writer, keep func(modelRow) error) (err error) {
	file, err := os.Stat(path)
	if err != nil {
		return err
	}
	var options model.Options
	if c.half {
		options.Precision = attention.Half
	}
	m, err := model.Load(ctx, dev, path, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	for _, w := range c.workloads {
		row := modelRow{Model: strings.TrimSuffix(file.Name(), ".gguf"), workload: w, FileBytes: file.Size(), WeightBytes: m.Info().WeightBytes}
		fmt.Fprintln(progress, row.Model, w.Name)
		err = errors.Join(err, c.measureWorkload(ctx, dev.Info(), m, path, &row))
		if row.Rate > 0 {
			err = errors.Join(err, keep(row))
		}
		if ctx.Err() != nil || dev.Err() != nil {
			break
		}
	}
	return err
}

// measureWorkload has the contestants take turns, and keeps the best rate of each. One that fails drops out.
func (c comparison) measureWorkload(ctx context.Context, device engine.Info, m *model.Model, path string, row *modelRow) (err error) {
	const blockSize, llamaStepTokens = 64, 512
	w := row.workload
	g, err := m.NewGenerator(model.GeneratorConfig{BlockSize: blockSize, Blocks: w.Batch * ((w.Prompt+w.Steps)/blockSize + 2), StepTokens: llamaStepTokens})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	own := runner{workload: w, generator: g, vocabulary: m.Info().Vocabulary, random: rand.New(rand.NewPCG(1, 2))}

	type contestant struct {
		best *float64
		rate func() (float64, error)
	}
	contestants := []contestant{
		{&row.Rate, func() (float64, error) { return own.bestRate(ctx, c.budget) }},
		{&row.VulkanRate, func() (float64, error) { return c.llamaRate(ctx, &device, path, w) }},
	}
	if c.native {
		contestants = append(contestants, contestant{&row.NativeRate, func() (float64, error) { return c.llamaRate(ctx, nil, path, w) }})
	}
	failures := make([]error, len(contestants))
	for range c.rounds {
		for i, one := range contestants {
			if failures[i] == nil {
				var rate float64
				rate, failures[i] = one.rate()
				*one.best = max(*one.best, rate)
			}
		}
	}
	return errors.Join(failures...)
}

// A runner takes vkattn through a workload.
type runner struct {
	workload
	generator  *model.Generator
	vocabulary int
	random     *rand.Rand
	prompts    [][]int32
}

// bestRate runs at least twice, since a first run compiles kernels, and then until the budget is spent.
func (r *runner) bestRate(ctx context.Context, budget time.Duration) (best float64, err error) {
	for runs, began := 0, time.Now(); err == nil && (runs < 2 || time.Since(began) < budget); runs++ {
		if r.Steps == 0 || r.prompts == nil { // the cache would spare a prefill its work, as it should a decode
			r.drawPrompts()
		}
		var rate float64
		rate, err = r.rate(ctx)
		best = max(best, rate)
	}
	return best, err
}

func (r *runner) drawPrompts() {
	r.prompts = make([][]int32, r.Batch)
	for i := range r.Batch * r.Prompt {
		r.prompts[i%r.Batch] = append(r.prompts[i%r.Batch], int32(r.random.IntN(r.vocabulary)))
	}
}

// rate times the prompts up to their first token, or the steps after it. A run that
// meets an end token too soon has the rate 0, and the next has other prompts.
func (r *runner) rate(ctx context.Context) (float64, error) {
	var requests []model.Request
	for _, prompt := range r.prompts {
		requests = append(requests, model.Request{Prompt: prompt, MaxTokens: 1 + r.Steps})
	}
	began := time.Now()
	streams, err := r.generator.Start(ctx, requests...)
	var first time.Time
	tokens := 0
	for _, stream := range streams {
		for _, streamErr := range stream {
			if tokens == 0 {
				first = time.Now()
			}
			tokens, err = tokens+1, errors.Join(err, streamErr)
		}
	}
	switch {
	case err != nil || tokens != r.Batch*(1+r.Steps):
		r.prompts = nil
		return 0, err
	case r.Steps == 0:
		return float64(r.Batch*r.Prompt) / time.Since(began).Seconds(), nil
	}
	return float64(r.Batch*r.Steps) / time.Since(first).Seconds(), nil
}

func (r *modelReport) save(stem string) error {
	if err := os.MkdirAll(filepath.Dir(stem), 0o777); err != nil {
		return err
	}
	return cmp.Or(
		atomicfile.Write(stem+"-models.md", r.writeMarkdown),
		atomicfile.Write(stem+"-models.json", func(w io.Writer) error { return json.NewEncoder(w).Encode(r) }))
}

func (r *modelReport) writeMarkdown(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "%s, %s, with %d CPU threads. Best rates in tokens a second; alternating rounds: %d.\n\n", r.Device, r.Driver, r.Threads, r.Rounds)
	text.WriteString("|Model|Workload|vkattn|llama.cpp Vulkan|Speed-up|llama.cpp CPU|Speed-up|Weights over the file|\n|---|---|" + strings.Repeat("--:|", 6) + "\n")
	for _, row := range r.Rows {
		cells := []string{row.Model, row.Name, figure(row.Rate, "")}
		for _, rate := range []float64{row.VulkanRate, row.NativeRate} {
			speedUp := 0.0
			if rate > 0 {
				speedUp = row.Rate / rate
			}
			cells = append(cells, figure(rate, ""), figure(speedUp, "×"))
		}
		fmt.Fprintf(&text, "|%s|%s|\n", strings.Join(cells, "|"), figure(float64(row.WeightBytes)/float64(row.FileBytes), "×"))
	}
	_, err := io.WriteString(w, text.String())
	return err
}
