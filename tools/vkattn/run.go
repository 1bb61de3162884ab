package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/tools/vkattn/internal/job"
)

type runFlags struct {
	kernelFlags
	output               string
	causal               bool
	order                job.Order
	chunk                int
	scale, tolerance     float64
	keyScale, valueScale float64
	position             attention.Position
	rope                 attention.RoPE
}

func setupRun(flags *flag.FlagSet) action {
	f := &runFlags{}
	f.declare(flags, "k's type")
	flags.StringVar(&f.output, "o", "", "write out and lse to the safetensors file `OUT`")
	flags.BoolVar(&f.causal, "causal", true, "hide later keys; turn it off with --causal=false")
	flags.Func("order", "the axes of four-dimensional inputs, `bhsd|bshd`: SDPA's or FlashAttention's (default: bhsd)", func(text string) error {
		f.order = job.Order(text)
		if f.order != job.BHSD && f.order != job.BSHD {
			return errors.New("want bhsd or bshd")
		}
		return nil
	})
	countFlag(flags, &f.chunk, "chunk", 1, mostTokens, "feed `N` queries of each sequence a step; 1 is token-by-token decoding (default: all)")
	numberFlag(flags, &f.scale, "scale", anySign, "multiply dot products by `X` (default: 1/sqrt(head size))")
	numberFlag(flags, &f.tolerance, "tolerance", notNegative, "fail above an error of `X` (default: 1e-5, or more if the cache rounds its inputs)")
	numberFlag(flags, &f.keyScale, "k-scale", positive, "store keys in FP8 divided by `X` (default: dynamic scales)")
	numberFlag(flags, &f.valueScale, "v-scale", positive, "store values in FP8 divided by `X` (default: dynamic scales)")
	flags.Func("rope", "rotate queries and keys, with the pairing `half|interleaved`", func(text string) error {
		pairings := map[string]attention.Position{"half": attention.RotateHalf, "interleaved": attention.RotateEveryOther}
		if f.position = pairings[text]; f.position == attention.NoPosition {
			return errors.New("want half or interleaved")
		}
		return nil
	})
	numberFlag(flags, &f.rope.Theta, "rope-theta", positive, "the base `T` of RoPE's frequencies (default: 10000)")
	countFlag(flags, &f.rope.Dim, "rope-dim", 2, mostHeadDim, "rotate the first `R` elements (default: all, or twice the size of inv_freqs)")
	return f.run
}

// settings checks the flags against each other.
func (f *runFlags) settings(inv *invocation) (job.Settings, error) {
	s := job.Settings{
		Attention: f.config(), Cache: paged.Config{Type: f.cacheType, Layout: f.layout, BlockSize: f.blockSize},
		ZeroScale: inv.given("scale") && f.scale == 0, Impl: f.impl, Options: f.options, Splits: f.splits, Chunk: f.chunk,
		Order: f.order, CausalGiven: inv.given("causal"),
	}
	s.Attention.Scale, s.Attention.Position, s.Attention.RoPE = float32(f.scale), f.position, f.rope
	if !f.causal {
		s.Attention.Masking = attention.NoMasking
	}
	static := inv.given("k-scale", "v-scale")
	switch {
	case f.chunk > 0 && !f.causal:
		return s, usagef("--chunk needs a causal run, and --causal is false")
	case f.position == attention.NoPosition && inv.given("rope-theta", "rope-dim"):
		return s, usagef("--rope-theta and --rope-dim need --rope half or --rope interleaved")
	case f.rope.Dim%2 != 0:
		return s, usagef("--rope-dim is %d, want an even number", f.rope.Dim)
	case static && !codec.PairOf(f.cacheType).All(codec.Codec.IsScaledFloat):
		return s, usagef("--k-scale and --v-scale need --kv e4m3 or --kv e5m2")
	case static && (f.keyScale == 0 || f.valueScale == 0):
		return s, usagef("give both --k-scale and --v-scale, or neither for dynamic scales")
	case static:
		s.Cache.Scales = paged.Scales{Keys: []float32{float32(f.keyScale)}, Values: []float32{float32(f.valueScale)}}
	}
	return s, f.checkOutput(inv)
}

// checkOutput finds before the work what would fail, or do harm, after it.
func (f *runFlags) checkOutput(inv *invocation) error {
	if !inv.given("o") {
		return nil
	}
	if f.output == "" {
		return usagef("-o needs a file name")
	}
	if _, err := os.Stat(filepath.Dir(f.output)); err != nil {
		return fmt.Errorf("cannot write %s: %w", f.output, err)
	}
	output, _ := os.Stat(f.output) // it need not exist
	input, _ := os.Stat(inv.operand)
	switch {
	case output != nil && output.IsDir():
		return fmt.Errorf("cannot write %s: it is a folder; give -o a file name", f.output)
	case os.SameFile(input, output):
		return usagef("-o would replace the input file, %s", inv.operand)
	}
	return nil
}

func (f *runFlags) run(ctx context.Context, inv *invocation) error {
	settings, err := f.settings(inv)
	if err != nil {
		return err
	}
	j, err := interruptible(ctx, func() (*job.Job, error) { return job.Load(inv.operand, settings) })
	if err != nil {
		return err
	}
	f.warnOfUnused(inv)
	for _, warning := range j.Warnings {
		inv.warnf("%s", warning)
	}
	if inv.given("tolerance") && !j.HasExpected() {
		inv.warnf("--tolerance is ignored, because the file has no tensor named expected")
	}

	dev, err := inv.openDevice()
	if err != nil {
		return err
	}
	result, err := j.Run(ctx, dev)
	if err == nil {
		err = dev.Validation()
	}
	if err != nil {
		return err
	}
	inv.warnOnce(result.Warning)
	if slices.ContainsFunc(result.Out, func(x float32) bool { return x-x != 0 }) {
		inv.warnf("the output holds NaN or infinity; look for them in the inputs")
	}
	report := newRunReport(dev, j, result)
	if j.HasExpected() {
		if report.verdict, err = f.judge(ctx, inv, j, result); err != nil {
			return err
		}
	}
	if f.output != "" {
		if err := j.Save(f.output, result); err != nil {
			return err
		}
	}
	if err := inv.print(report, report.write); err != nil || report.verdict == nil || report.Passed {
		return err
	}
	advice := "Check that the flags match how expected was made, or raise --tolerance"
	if report.Cause != "" {
		advice = "Likely cause: " + report.Cause
	}
	return fmt.Errorf("the error, %.3g, is above the tolerance of %.3g: %v.\n%s", report.MaxError, report.Tolerance, report.miss, advice)
}

// A verdict is the outcome of comparing with the file's expected result.
type verdict struct {
	MaxError  errorRatio `json:"max_error"`
	Tolerance float64    `json:"tolerance"`
	Passed    bool       `json:"passed"`
	Cause     string     `json:"likely_cause,omitempty"`
	reason    string
	miss      job.Miss
}

// An errorRatio is a max_error. JSON has no infinity, so it shows one as null.
type errorRatio float64

func (e errorRatio) MarshalJSON() ([]byte, error) {
	if math.IsInf(float64(e), 0) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(e))
}

func (f *runFlags) judge(ctx context.Context, inv *invocation, j *job.Job, result *job.Result) (v *verdict, err error) {
	usual, reason := j.Tolerance(result)
	v = &verdict{Tolerance: usual, reason: reason}
	if inv.given("tolerance") {
		v.Tolerance, v.reason = f.tolerance, "--tolerance"
	}
	v.miss, err = j.Compare(ctx, result)
	v.MaxError, v.Passed = errorRatio(v.miss.Error), v.miss.Error <= v.Tolerance
	if err != nil || v.Passed {
		return v, err
	}
	v.Cause, err = interruptible(ctx, func() (string, error) { return j.Cause(ctx, v.miss, max(usual, v.Tolerance)), nil })
	return v, err
}

type runReport struct {
	Device        string       `json:"device"`
	Driver        string       `json:"driver"`
	Impl          string       `json:"impl"`
	Sequences     int          `json:"sequences"`
	Queries       int          `json:"tokens_q"`
	Keys          int          `json:"tokens_k"`
	QHeads        int          `json:"q_heads"`
	KVHeads       int          `json:"kv_heads"`
	HeadDim       int          `json:"head_dim"`
	ValueDim      int          `json:"value_dim"`
	CacheType     engine.DType `json:"kv"`
	Layout        paged.Layout `json:"layout"`
	BlockSize     int          `json:"block_size"`
	BytesPerToken int64        `json:"bytes_per_token"`
	Steps         int          `json:"steps"`
	TimeMS        float64      `json:"time_ms"`
	FirstMS       float64      `json:"first_ms"`
	*verdict
}

func newRunReport(dev *engine.Device, j *job.Job, r *job.Result) *runReport {
	return &runReport{
		Device: dev.Info().Name, Driver: dev.Info().Driver, Impl: j.Impl,
		Sequences: j.Sequences(), Queries: j.Queries(), Keys: j.Keys(),
		QHeads: j.Attention.QHeads, KVHeads: r.Cache.KVHeads, HeadDim: r.Cache.HeadDim, ValueDim: r.Cache.ValueDim,
		CacheType: r.Cache.Type, Layout: r.Cache.Layout, BlockSize: r.Cache.BlockSize, BytesPerToken: r.BytesPerToken,
		Steps: r.Steps, TimeMS: 1000 * r.Steady.Seconds(), FirstMS: 1000 * r.First.Seconds(),
	}
}

// counted returns a number with its noun, in the plural that an "s" makes.
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func (r *runReport) write(w io.Writer) {
	fmt.Fprintf(w, "device\t%s, %s\n", r.Device, r.Driver)
	if r.Impl != attention.Tuned {
		fmt.Fprintf(w, "impl\t%s\n", r.Impl)
	}
	fmt.Fprintf(w, "input\t%s, %s, %s; %d/%d heads of size %d",
		counted(r.Sequences, "sequence"), counted(r.Queries, "query token"), counted(r.Keys, "key"), r.QHeads, r.KVHeads, r.HeadDim)
	if r.ValueDim != r.HeadDim {
		fmt.Fprintf(w, ", values of %d", r.ValueDim)
	}
	fmt.Fprintf(w, "\ncache\t%v, %d bytes per token; %v blocks of %d\n", r.CacheType, r.BytesPerToken, r.Layout, r.BlockSize)
	if r.verdict != nil {
		fmt.Fprintf(w, "max error\t%.2e, %s (%.3g allowed, for %s)\n", r.MaxError, outcome(r.Passed), r.Tolerance, r.reason)
	}
	fmt.Fprintf(w, "time\t%.3f ms in %s; %.0f ms at first, with compilation\n", r.TimeMS, counted(r.Steps, "step"), r.FirstMS)
}

func outcome(passed bool) string {
	if passed {
		return "ok"
	}
	return "FAILED"
}
