package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

type benchFlags struct {
	kernelFlags
	shape  bench.Shape
	group  bench.Group
	names  string
	budget time.Duration
}

const mostBatch, mostHeads = 1 << 20, 1 << 15

func setupBench(flags *flag.FlagSet) action {
	f := &benchFlags{}
	f.declare(flags, "f16")
	countFlag(flags, &f.group.Batch, "batch", 1, mostBatch, "`N` sequences (default: 1)")
	countFlag(flags, &f.shape.QHeads, "q-heads", 1, mostHeads, "`N` query heads (default: 32)")
	countFlag(flags, &f.shape.KVHeads, "kv-heads", 1, mostHeads, "`N` KV heads (default: 8, or --q-heads if 8 does not divide it)")
	countFlag(flags, &f.shape.HeadDim, "head-dim", 1, mostHeadDim, "a head size of `N` (default: 128)")
	countFlag(flags, &f.group.KVLen, "kv-len", 1, mostTokens, "`N` keys in each sequence (default: 4096)")
	countFlag(flags, &f.group.QLen, "q-len", 1, mostTokens, "the last `N` tokens of each sequence are queries (default: 1)")
	countFlag(flags, &f.shape.SharedPrefix, "shared-prefix", 0, mostTokens, "the sequences share their first `N` tokens")
	flags.StringVar(&f.names, "shapes", "*", "time these `NAMES` of the standard table, with commas between them; * matches anything")
	flags.DurationVar(&f.budget, "time", 500*time.Millisecond, "repeat each shape for about this `DURATION`, and 5 times at least")
	return f.run
}

// oneShape fills in what the flags leave open from the first shape of the table.
func (f *benchFlags) oneShape() (bench.Shape, error) {
	s, g, first := f.shape, f.group, bench.Table()[0]
	s.QHeads, s.HeadDim, s.Type = cmp.Or(s.QHeads, first.QHeads), cmp.Or(s.HeadDim, first.HeadDim), cmp.Or(f.cacheType, first.Type)
	if s.QHeads%first.KVHeads == 0 {
		s.KVHeads = cmp.Or(s.KVHeads, first.KVHeads)
	}
	g.Batch, g.QLen, g.KVLen = cmp.Or(g.Batch, 1), cmp.Or(g.QLen, 1), cmp.Or(g.KVLen, first.Groups[0].KVLen)
	s.Name, s.KVHeads, s.Groups = "custom", cmp.Or(s.KVHeads, s.QHeads), []bench.Group{g}
	switch err := attention.Supports(f.impl, attention.Config{QHeads: s.QHeads, KVHeads: s.KVHeads, HeadDim: s.HeadDim}); {
	case err != nil:
		return s, usagef("--q-heads %d with --kv-heads %d: %w", s.QHeads, s.KVHeads, err)
	case g.QLen > g.KVLen:
		return s, usagef("--q-len is %d, want at most --kv-len, %d: the queries are the last of the keys", g.QLen, g.KVLen)
	case s.SharedPrefix > g.KVLen:
		return s, usagef("--shared-prefix is %d, want at most --kv-len, %d", s.SharedPrefix, g.KVLen)
	}
	return s, nil
}

func (f *benchFlags) shapes(inv *invocation) (shapes []bench.Shape, single bool, err error) {
	single = inv.given("batch", "q-heads", "kv-heads", "head-dim", "kv-len", "q-len", "kv", "shared-prefix")
	switch {
	case f.budget < 0:
		return nil, single, usagef("--time is %v, want 0 or more", f.budget)
	case single && inv.given("shapes"):
		return nil, single, usagef("--shapes picks from the standard table; leave out the flags that describe a shape, --kv among them")
	case single:
		shape, err := f.oneShape()
		return []bench.Shape{shape}, single, err
	}
	if shapes, err = bench.Select(f.names); err != nil {
		err = usageError{err}
	}
	return shapes, single, err
}

func (f *benchFlags) run(ctx context.Context, inv *invocation) error {
	shapes, single, err := f.shapes(inv)
	if err != nil {
		return err
	}
	f.warnOfUnused(inv)
	dev, err := inv.openDevice()
	if err != nil {
		return err
	}
	base := trial.Case{Config: f.config(), Impl: f.impl, Options: f.options, Splits: f.splits, Layout: f.layout, BlockSize: f.blockSize}
	results := make([]bench.Result, len(shapes))
	for i, shape := range shapes {
		if len(shapes) > 1 {
			fmt.Fprintf(inv.stderr, "[%d/%d] %s\n", i+1, len(shapes), shape.Name)
		}
		if results[i], err = bench.Measure(ctx, dev, shape, base, f.budget); err != nil {
			return fmt.Errorf("the %s shape: %w", shape.Name, err)
		}
		inv.warnOnce(results[i].Warning)
	}
	var value any = results
	if single {
		value = results[0]
	}
	return inv.print(value, func(w io.Writer) {
		fmt.Fprintf(w, "%s, %s\n\n", dev.Info().Name, dev.Info().Driver)
		writeResults(w, results)
	})
}

func writeResults(w io.Writer, results []bench.Result) {
	fmt.Fprintln(w, "shape\theads, size\tkv\tmedian ms\tmin ms\tfloor ms\tarithmetic ms\tGB/s\tGFLOP/s\tfirst ms\tmax error\tlayers\tbatch x queries x keys")
	for _, r := range results {
		fmt.Fprintf(w, "%s\t%s\t%v\t%.3f\t%.3f\t%.3f\t%.3f\t%.2f\t%.1f\t%.0f\t%.1e\t%d\t%s\n", r.Name, r.Heads(), r.Type,
			r.MedianMS, r.MinMS, r.FloorMS, r.ArithmeticMS, r.GBPerSecond, r.GFlopPerSecond, r.FirstMS, r.MaxError, r.Layers, r.Lengths())
	}
}
