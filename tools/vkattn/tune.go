package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/tune"
)

const mostHidden = 1 << 15

type tuneFlags struct {
	config  attention.Config
	options tune.Options
	linear  tune.LinearOptions
}

// A tuneReport is the outcome for one shape.
type tuneReport struct {
	QHeads           int               `json:"q_heads"`
	KVHeads          int               `json:"kv_heads"`
	HeadDim          int               `json:"head_dim"`
	Options          attention.Options `json:"options"`
	DecodeDefaultMS  float64           `json:"decode_default_ms"`
	DecodeMS         float64           `json:"decode_ms"`
	PrefillDefaultMS float64           `json:"prefill_default_ms"`
	PrefillMS        float64           `json:"prefill_ms"`
	File             string            `json:"file"`
	// Linear belongs to no shape of attention, and comes with the first.
	Linear []tileReport `json:"linear,omitempty"`
}

// A tileReport is the outcome for a model's linear layers, in steps of one size.
type tileReport struct {
	Step      string  `json:"step"`
	Winner    string  `json:"winner"`
	DefaultMS float64 `json:"default_ms"`
	MS        float64 `json:"ms"`
}

func setupTune(flags *flag.FlagSet) action {
	f := &tuneFlags{}
	countFlag(flags, &f.config.QHeads, "q-heads", 1, mostHeads, "tune for `N` query heads (default: two common shapes, 32/8 of size 128 and 9/3 of size 64)")
	countFlag(flags, &f.config.KVHeads, "kv-heads", 1, mostHeads, "`N` KV heads (default: --q-heads)")
	countFlag(flags, &f.config.HeadDim, "head-dim", 1, mostHeadDim, "a head size of `N` (default: 128)")
	countFlag(flags, &f.options.Keys, "kv-len", 1, mostTokens, "a typical context of `N` keys (default: 4096)")
	countFlag(flags, &f.linear.Hidden, "hidden", 8, mostHidden, "tune a model's linear layers for a hidden size of `N` (default: 4096, or 1024 on a CPU driver; none if heads are given)")
	flags.TextVar(&f.options.CacheType, "kv", engine.F16, "the cache `TYPE`")
	return f.run
}

func (f *tuneFlags) run(ctx context.Context, inv *invocation) error {
	configs := []attention.Config{{QHeads: 32, KVHeads: 8, HeadDim: 128}, {QHeads: 9, KVHeads: 3, HeadDim: 64}}
	headsGiven := inv.given("q-heads", "kv-heads", "head-dim")
	if c := f.config; headsGiven {
		c.QHeads, c.HeadDim = cmp.Or(c.QHeads, 32), cmp.Or(c.HeadDim, 128)
		c.KVHeads = cmp.Or(c.KVHeads, c.QHeads)
		if err := attention.Supports(attention.Tuned, c); err != nil {
			return usageError{err}
		}
		configs = []attention.Config{c}
	}
	if !codec.PairOf(f.options.CacheType).All(codec.Codec.HoldsCache) {
		return usagef("--kv is %v, want %s", f.options.CacheType, codec.Names(codec.Codec.HoldsCache))
	}
	if f.linear.Hidden%8 != 0 {
		return usagef("--hidden is %d, want a multiple of 8", f.linear.Hidden)
	}
	dev, err := inv.openDevice()
	if err != nil {
		return err
	}

	var reports []tuneReport
	for _, c := range configs {
		f.options.Progress = tuneProgress(inv, fmt.Sprintf("%d/%d, %d: ", c.QHeads, c.KVHeads, c.HeadDim))
		r, err := tune.Run(ctx, dev, c, f.options)
		if err != nil {
			return err
		}
		ms := bench.Milliseconds
		reports = append(reports, tuneReport{
			c.QHeads, c.KVHeads, c.HeadDim, r.Options, ms(r.Decode.Default), ms(r.Decode.Tuned), ms(r.Prefill.Default), ms(r.Prefill.Tuned), r.File, nil,
		})
	}
	if !headsGiven || inv.given("hidden") {
		f.linear.Progress = tuneProgress(inv, "")
		r, err := tune.Linear(ctx, dev, f.linear)
		if err != nil {
			return err
		}
		for _, t := range r.Tiles {
			reports[0].Linear = append(reports[0].Linear, tileReport{t.Phase, t.Winner, bench.Milliseconds(t.Gain.Default), bench.Milliseconds(t.Gain.Tuned)})
		}
	}
	return inv.print(reports, func(w io.Writer) { writeTuning(w, reports) })
}

func tuneProgress(inv *invocation, prefix string) func(tune.Variant) {
	return func(v tune.Variant) {
		if v.Rejected != nil {
			inv.warnf("%s with %s is rejected: %s", v.Phase, v.Change, message(v.Rejected))
		} else {
			fmt.Fprintf(inv.stderr, "%s%s with %s: %.3f ms\n", prefix, v.Phase, v.Change, bench.Milliseconds(v.Time))
		}
	}
}

func writeTuning(w io.Writer, reports []tuneReport) {
	fmt.Fprintln(w, "heads, size\tdecode ms\tprefill ms\twinner")
	for _, r := range reports {
		fmt.Fprintf(w, "%d/%d, %d\t%.3f to %.3f\t%.3f to %.3f\t", r.QHeads, r.KVHeads, r.HeadDim, r.DecodeDefaultMS, r.DecodeMS, r.PrefillDefaultMS, r.PrefillMS)
		for _, name := range slices.Sorted(maps.Keys(r.Options)) {
			fmt.Fprintf(w, "%s=%v ", name, r.Options[name])
		}
		fmt.Fprintln(w)
	}
	if tiles := reports[0].Linear; tiles != nil {
		fmt.Fprintln(w, "\nlinear layers\tms\twinner")
		for _, t := range tiles {
			fmt.Fprintf(w, "%s\t%.3f to %.3f\t%s\n", t.Step, t.DefaultMS, t.MS, t.Winner)
		}
	}
	if file := reports[0].File; file != "" {
		fmt.Fprintf(w, "\nSaved in %s\n", file)
	} else {
		fmt.Fprintln(w, "\nNot saved: VKATTN_TUNING_DIR is off, or there is no cache folder.")
	}
}
