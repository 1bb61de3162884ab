//go:build capi

// Package benchmarks times the library as a C program uses it, beside the Go packages.
// Run `make capi` first, which builds that program from tests/steps.c.
package benchmarks

import (
	"bufio"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

var program = flag.String("program", "../../bin/capi-steps", "the C program")

// SmolLM2-135M, as in steps.c.
const layers, qHeads, kvHeads, headDim, context = 30, 9, 3, 64, 256

// start runs the C program, and returns a function that gives it a number and waits for its answer.
func start(b *testing.B, mode string) func(int) int64 {
	command := exec.Command(*program, mode)
	command.Stderr = os.Stderr
	input, err := command.StdinPipe()
	require.NoError(b, err)
	output, err := command.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, command.Start(), "run make capi first")
	b.Cleanup(func() {
		require.NoError(b, input.Close())
		require.NoError(b, command.Wait())
	})
	answers := bufio.NewReader(output)
	return func(n int) (answer int64) {
		_, err := fmt.Fprintln(input, n)
		require.NoError(b, err)
		_, err = fmt.Fscanln(answers, &answer)
		require.NoError(b, err)
		return answer
	}
}

// goDecoder returns the step of steps.c, through the Go packages.
func goDecoder(b *testing.B, replays bool) func() {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	dev, err := engine.Open(engine.Options{})
	check(err)
	b.Cleanup(func() { check(dev.Close()) })
	cache, err := paged.New(dev, paged.Config{Layers: layers, KVHeads: kvHeads, HeadDim: headDim, Blocks: 8})
	check(err)
	attn, err := attention.New(dev, attention.Config{QHeads: qHeads, KVHeads: kvHeads, HeadDim: headDim})
	check(err)
	zeros := func(tokens, heads int) *engine.Tensor {
		tensor, err := dev.NewTensor(engine.F32, tokens, heads, headDim)
		check(err)
		check(tensor.Upload(b.Context(), make([]byte, tensor.Bytes())))
		return tensor
	}

	sequence, rec := cache.NewSequence(), dev.Record()
	qkv, out := zeros(context, qHeads+2*kvHeads), zeros(context, qHeads)
	recordLayers := func(tokens int) *paged.Batch {
		batch, err := cache.Append(sequence.Tokens(tokens))
		check(err)
		plan, err := attn.Plan(batch)
		check(err)
		rec.Reset()
		for layer := range layers {
			attn.Forward(rec, plan, attention.Args{Layer: cache.Layer(layer), QKV: qkv, Out: out})
		}
		return batch
	}
	batch := recordLayers(context)
	check(rec.Submit(b.Context()))
	check(batch.Commit())

	qkv, out = zeros(1, qHeads+2*kvHeads), zeros(1, qHeads)
	batch = recordLayers(1)
	batch.Abort()
	return func() {
		if replays {
			check(batch.Append(sequence.Tokens(1)))
		} else {
			batch = recordLayers(1)
		}
		check(rec.Submit(b.Context()))
		check(batch.Commit())
		check(sequence.Truncate(context))
	}
}

// BenchmarkDecode has C and Go take turns, and reports their least times and the ratio.
func BenchmarkDecode(b *testing.B) {
	for _, mode := range []string{"replayed", "recorded"} {
		b.Run(mode, func(b *testing.B) {
			inC, inGo := start(b, mode), goDecoder(b, mode == "replayed")
			leastC, leastGo := inC(1), int64(math.MaxInt64)
			for b.Loop() {
				began := time.Now()
				inGo()
				leastGo = min(leastGo, time.Since(began).Nanoseconds())
				leastC = min(leastC, inC(1))
			}
			b.ReportMetric(float64(leastC)/1e3, "C-µs")
			b.ReportMetric(float64(leastGo)/1e3, "Go-µs")
			b.ReportMetric(float64(leastC)/float64(leastGo), "C/Go")
		})
	}
}

// BenchmarkChurn takes 100,000 steps with handles coming and going, after 10,000 to warm up.
// It reports the most resident memory in their first and last tenths, and the ratio.
func BenchmarkChurn(b *testing.B) {
	steps := start(b, "churn")
	tenth := func() (most int64) {
		for range 10 {
			most = max(most, steps(1000))
		}
		return most
	}
	tenth()
	var first, last int64
	for b.Loop() {
		first = tenth()
		for range 9 {
			last = tenth()
		}
	}
	b.ReportMetric(float64(first)/(1<<20), "first-MiB")
	b.ReportMetric(float64(last)/(1<<20), "last-MiB")
	b.ReportMetric(float64(last)/float64(first), "last/first")
}
