// Command compare times the standard table beside ggml's attention, on Vulkan
// and on the CPU, and beside the floors. It writes a Markdown table, JSON and a
// plot. Run it from the root of the repository, with `make compare`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"time"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

// A comparison says what to time, and how.
type comparison struct {
	shapes []bench.Shape
	rounds int
	budget time.Duration // of vkattn's runs in one round
	peer   string        // the program that times ggml
}

func main() {
	c := comparison{shapes: bench.Table()}
	flag.Func("shapes", "`names` of the standard table, with commas between them; * matches anything", func(list string) (err error) {
		c.shapes, err = bench.Select(list)
		return err
	})
	flag.IntVar(&c.rounds, "rounds", 3, "how many times the contestants take turns on a shape")
	flag.DurationVar(&c.budget, "time", 2*time.Second, "how long vkattn repeats in a round; ggml repeats for 2s")
	flag.StringVar(&c.peer, "peer", "tools/peer/ggml-attention", "the `program` that times ggml")
	device := flag.String("device", "", "the device, by `index or name`")
	stem := flag.String("o", "bin/compare", "write the results to this `path` plus .md, .json and .svg")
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
	r, err := c.measure(ctx, dev, stem, os.Stderr)
	if err != nil {
		return err
	}
	return r.writeMarkdown(os.Stdout)
}

// measure saves the report after every shape, so that a long run that is cut short keeps its results.
func (c comparison) measure(ctx context.Context, dev *engine.Device, stem string, progress io.Writer) (*report, error) {
	r := &report{Device: dev.Info().Name, Driver: dev.Info().Driver, Threads: runtime.NumCPU(), Rounds: c.rounds}
	for i, shape := range c.shapes {
		fmt.Fprintf(progress, "[%d/%d] %s\n", i+1, len(c.shapes), shape.Name)
		row, err := c.measureShape(ctx, dev, shape)
		if err != nil {
			return nil, fmt.Errorf("the %s shape: %w", shape.Name, err)
		}
		r.add(row)
		if err := r.save(stem); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// measureShape has the contestants take turns, so that a noisy spell slows all
// of them, and keeps the least time of each.
func (c comparison) measureShape(ctx context.Context, dev *engine.Device, shape bench.Shape) (r row, err error) {
	b, err := bench.New(ctx, dev, shape, trial.Case{})
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	r.Shape = shape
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
	if hasPeer(shape) {
		contestants = append(contestants,
			contestant{&r.VulkanMS, func() (time.Duration, error) { return timePeer(ctx, c.peer, "vk", dev.Info(), shape) }},
			contestant{&r.NativeMS, func() (time.Duration, error) { return timePeer(ctx, c.peer, "cpu", dev.Info(), shape) }})
	}
	for round := range c.rounds {
		for _, one := range contestants {
			took, err := one.time()
			if err != nil {
				return r, err
			}
			if ms := bench.Milliseconds(took); round == 0 || ms < *one.least {
				*one.least = ms
			}
		}
	}
	return r, nil
}
