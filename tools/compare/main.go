// Command compare times the standard table beside ggml's attention, on Vulkan
// and on the CPU, and beside the floors. It writes a Markdown table, JSON and a
// plot. With --models it times whole GGUF models beside llama.cpp instead. Run it from the root of the
// repository, with `make compare`.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

// A comparison says what to time, and how.
type comparison struct {
	shapes []bench.Shape
	rounds int
	budget time.Duration // of a contestant's runs in one round
	peer   string        // the program that times ggml
	native bool          // ggml runs on the CPU too
	half   bool          // vkattn may multiply in f16, as ggml does on a GPU

	models    []string // GGUF files, which take the place of the shapes
	workloads []workload
	llama     string // the program that runs llama.cpp's tools
}

func main() {
	c := comparison{shapes: bench.Table(), workloads: workloads}
	flag.Func("shapes", "`names` of the standard table, with commas between them; * matches anything", func(list string) (err error) {
		c.shapes, err = bench.Select(list)
		return err
	})
	flag.Func("from", "time the shapes that this JSON `file` lists, in the form that bench prints", func(path string) error {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		c.shapes = nil
		return json.Unmarshal(data, &c.shapes)
	})
	flag.Func("models", "time these GGUF `files`, with commas between them, beside llama.cpp, and no shapes", func(list string) error {
		c.models = strings.Split(list, ",")
		return nil
	})
	flag.Func("workloads", "`names` of what to time the models on: prefill, decode, decode-4096, decode-batch", func(list string) (err error) {
		c.workloads, err = selectWorkloads(list)
		return err
	})
	flag.StringVar(&c.llama, "llama", "tools/peer/llama", "the `program` that runs llama.cpp's tools")
	flag.IntVar(&c.rounds, "rounds", 3, "how many times the contestants take turns on a shape")
	flag.DurationVar(&c.budget, "time", 2*time.Second, "how long vkattn and ggml repeat in a round")
	flag.StringVar(&c.peer, "peer", "tools/peer/ggml-attention", "the `program` that times ggml")
	flag.BoolVar(&c.native, "cpu", true, "time ggml's CPU backend too")
	flag.BoolVar(&c.half, "half", false, "let vkattn multiply in f16, on cooperative matrices, and quantized weights by bytes, as ggml does on a GPU")
	device := flag.String("device", "", "the device, by `index or name`")
	stem := flag.String("o", "bin/compare", "write the results to this `path` plus .md, .json and .svg, or plus -models.md and -models.json")
	flag.Parse()
	if flag.NArg() > 0 || c.rounds < 1 {
		fmt.Fprintln(os.Stderr, "compare: it takes flags only, and --rounds must be 1 or more")
		os.Exit(2)
	}
	if err := c.run(*device, *stem); err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func (c comparison) run(device, stem string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dev, err := engine.Open(engine.Options{Device: device})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	if c.models != nil {
		r, err := c.measureModels(ctx, dev, stem, os.Stderr)
		return errors.Join(err, r.writeMarkdown(os.Stdout))
	}
	r, err := c.measure(ctx, dev, stem, os.Stderr)
	return errors.Join(err, r.writeMarkdown(os.Stdout))
}

// measure goes on after a failure and saves the report after every shape, so that
// a long run keeps what results it can. It returns the report beside any error.
func (c comparison) measure(ctx context.Context, dev *engine.Device, stem string, progress io.Writer) (*report, error) {
	r := &report{Device: dev.Info().Name, Driver: dev.Info().Driver, Threads: runtime.NumCPU(), Rounds: c.rounds}
	var failures error
	for i, shape := range c.shapes {
		fmt.Fprintf(progress, "[%d/%d] %s\n", i+1, len(c.shapes), shape.Name)
		row, err := c.measureShape(ctx, dev, shape)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("the %s shape: %w", shape.Name, err))
		}
		if row.MS > 0 && row.FloorMS > 0 && row.ArithmeticMS > 0 {
			r.add(row)
			err = r.save(stem)
			if err != nil {
				return r, errors.Join(failures, err)
			}
		}
		if ctx.Err() != nil || dev.Err() != nil {
			break
		}
	}
	return r, failures
}

// measureShape has the contestants take turns, so that a noisy spell slows all
// of them, and keeps the least time of each. One that fails drops out.
func (c comparison) measureShape(ctx context.Context, dev *engine.Device, shape bench.Shape) (r row, err error) {
	var base trial.Case
	if c.half {
		base.Config.Precision = attention.Half
	}
	b, err := bench.New(ctx, dev, shape, base)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	r.Shape, r.Rotation, r.Bytes = shape, b.Rotation, b.Bytes
	if r.MaxError, err = b.Check(ctx); err != nil {
		return r, err
	}

	type contestant struct {
		least *float64
		time  func() (time.Duration, error)
	}
	contestants := []contestant{
		{&r.MS, func() (time.Duration, error) {
			t, err := b.Time(ctx, c.budget)
			return t.Least, err
		}},
		{&r.FloorMS, func() (time.Duration, error) { return b.ReadFloor(ctx, c.budget/2) }},
		{&r.ArithmeticMS, func() (time.Duration, error) { return b.ArithmeticFloor(ctx, c.budget/2) }},
	}
	ggml := func(backend string) func() (time.Duration, error) {
		return func() (time.Duration, error) { return c.timePeer(ctx, backend, dev.Info(), shape, b.Rotation) }
	}
	if hasPeer(shape) {
		contestants = append(contestants, contestant{&r.VulkanMS, ggml("vk")})
	}
	if hasPeer(shape) && c.native {
		contestants = append(contestants, contestant{&r.NativeMS, ggml("cpu")})
	}
	failures := make([]error, len(contestants))
	for round := range c.rounds {
		for i, one := range contestants {
			if failures[i] != nil {
				continue
			}
			var took time.Duration
			took, failures[i] = one.time()
			ms := bench.Milliseconds(took)
			if failures[i] == nil && (round == 0 || ms < *one.least) {
				*one.least = ms
			}
		}
	}
	return r, errors.Join(failures...)
}
