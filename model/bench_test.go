//go:build models

package model_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/model"
)

const never = time.Duration(math.MaxInt64)

func benchDevice(b *testing.B) *engine.Device {
	dev, err := engine.Open(engine.Options{})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, dev.Close()) })
	return dev
}

func randomPrompt(n int, seed uint64) []int32 {
	source, ids := rand.New(rand.NewPCG(seed, 0)), make([]int32, n)
	for i := range ids {
		ids[i] = 100 + source.Int32N(10000)
	}
	return ids
}

// decodeStep returns the least mean time of four steps in a row of a steady batch of requests like r,
// with random prompts if it has none.
// Single steps would show when the reader wakes, rather than how long they take.
func decodeStep(b *testing.B, g *model.Generator, r model.Request, batch int) time.Duration {
	const tokens, run = 14, 4
	requests := make([]model.Request, batch)
	for i := range requests {
		requests[i] = r
		requests[i].MaxTokens, requests[i].Seed = tokens, uint64(i)
		if r.Prompt == nil {
			requests[i].Prompt = randomPrompt(16, uint64(i))
		}
	}
	before := g.Stats().Generated
	streams, err := g.Start(b.Context(), requests...)
	require.NoError(b, err)
	var arrivals []time.Time
	for _, err := range streams[0] {
		require.NoError(b, err)
		arrivals = append(arrivals, time.Now())
	}
	for _, stream := range streams[1:] {
		_, err := collect(stream)
		require.NoError(b, err)
	}
	require.EqualValues(b, batch*tokens, g.Stats().Generated-before, "a request ended early")
	least := never
	for i := 1; i+run < tokens; i++ {
		least = min(least, arrivals[i+run].Sub(arrivals[i])/run)
	}
	return least
}

// readFloors returns variants of a kernel that reads so many bytes and does nothing else.
func readFloors(b *testing.B, dev *engine.Device, bytes int64) (floors []*engine.Recording) {
	const blockQuads, pieceBytes = 4096, 64 << 20
	data, err := dev.NewTensor(engine.U8, int(kernel.RoundUp(bytes, 32*blockQuads)))
	require.NoError(b, err)
	order := make([]int32, pieceBytes/(32*blockQuads))
	for i := range order {
		order[i] = int32(i)
	}
	blocks, err := dev.NewTensor(engine.I32, len(order))
	require.NoError(b, err)
	require.NoError(b, blocks.SetInts(b.Context(), order))
	fill := dev.Record()
	fill.Fill(data.Range(), 1)
	require.NoError(b, fill.Submit(b.Context()))

	width := 128
	if info := dev.Info(); info.Kind == engine.CPU {
		width = max(info.Features.SubgroupSize, 4)
	}
	for variant := range 8 {
		loads := 1 << (variant / 2)
		pipeline, err := kernel.Pipeline(dev, trial.ReadFloorSpec{
			Width: width, Loads: loads, Passes: blockQuads / (width * loads), Texels: variant%2 == 1 && dev.Info().Features.Texels,
		})
		require.NoError(b, err)
		rec := dev.Record()
		for at := int64(0); at < data.Bytes(); at += pieceBytes {
			half := min(pieceBytes, data.Bytes()-at) / 2
			rec.Dispatch(pipeline, engine.Grid{X: 1, Y: int(half / (16 * blockQuads)), Work: 2 * half * kernel.WorkPerByte},
				engine.Bind("Blocks", blocks.Range()), engine.Bind("Result", rec.Scratch(4)),
				engine.Bind("Keys", data.Range().Sub(at, half)), engine.Bind("Values", data.Range().Sub(at+half, half)),
				engine.Uint("keyBlock", blockQuads), engine.Uint("valueBlock", blockQuads))
		}
		floors = append(floors, rec)
	}
	return floors
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// BenchmarkDecode should give a step/floor of at most 2, and a batch8-gain of at least 2.
func BenchmarkDecode(b *testing.B) {
	dev := benchDevice(b)
	m := load(b, dev, resolve(b, smolLM2))
	g, floors := newGenerator(b, m, model.GeneratorConfig{Blocks: 16}), readFloors(b, dev, m.Info().WeightBytes)
	floor, one, eight := never, never, never
	for b.Loop() {
		for _, rec := range slices.Repeat(floors, 3) {
			began := time.Now()
			require.NoError(b, rec.Submit(b.Context()))
			floor = min(floor, time.Since(began))
		}
		one, eight = min(one, decodeStep(b, g, model.Request{}, 1)), min(eight, decodeStep(b, g, model.Request{}, 8))
	}
	b.ReportMetric(milliseconds(floor), "floor-ms")
	b.ReportMetric(milliseconds(one), "step-ms")
	b.ReportMetric(milliseconds(eight), "batch8-step-ms")
	b.ReportMetric(one.Seconds()/floor.Seconds(), "step/floor")
	b.ReportMetric(8*one.Seconds()/eight.Seconds(), "batch8-gain")
}

// BenchmarkSampledStep should give ratios of at most 1.1 to a greedy step, at batch 64.
func BenchmarkSampledStep(b *testing.B) {
	g := newGenerator(b, load(b, benchDevice(b), resolve(b, smolLM2)), model.GeneratorConfig{})
	const endToken = 2
	onceUpon, goOn := []int32{6403, 1980}, map[int32]float32{endToken: minusInfinity}
	greedy, topP, all := never, never, never
	for b.Loop() {
		greedy = min(greedy, decodeStep(b, g, model.Request{Prompt: onceUpon}, 64))
		topP = min(topP, decodeStep(b, g, model.Request{Prompt: onceUpon, Temperature: 0.8, TopP: 0.95, LogitBias: goOn}, 64))
		all = min(all, decodeStep(b, g, model.Request{
			Prompt: onceUpon, Temperature: 0.8, TopK: 40, TopP: 0.95, MinP: 0.05, RepetitionPenalty: 1.1, LogitBias: goOn,
		}, 64))
	}
	b.ReportMetric(milliseconds(greedy), "greedy-ms")
	b.ReportMetric(topP.Seconds()/greedy.Seconds(), "top-p/greedy")
	b.ReportMetric(all.Seconds()/greedy.Seconds(), "all/greedy")
}

// BenchmarkSharedPrefix should give a prefix-gain of at least 5.
func BenchmarkSharedPrefix(b *testing.B) {
	g := newGenerator(b, load(b, benchDevice(b), resolve(b, smolLM2)), model.GeneratorConfig{Blocks: 16})
	seed := uint64(0)
	firstToken := func(prefix []int32) time.Duration {
		seed++
		began := time.Now()
		generate(b, g, model.Request{Prompt: slices.Concat(prefix, randomPrompt(16, seed)), MaxTokens: 1})
		return time.Since(began)
	}
	firstToken(randomPrompt(256, 0)) // compiles the pipelines
	first, second := never, never
	for b.Loop() {
		prefix := randomPrompt(512, 1<<32+seed)
		first = min(first, firstToken(prefix))
		second = min(second, firstToken(prefix))
	}
	b.ReportMetric(milliseconds(first), "first-ms")
	b.ReportMetric(milliseconds(second), "second-ms")
	b.ReportMetric(first.Seconds()/second.Seconds(), "prefix-gain")
}

// BenchmarkHostTier should give a reload-gain of at least 20. Both times are to the first token
// after a prefix of 4,096. The two prompts take each other's place in the pool.
func BenchmarkHostTier(b *testing.B) {
	const blocks = 4096 / 64
	m := load(b, benchDevice(b), resolve(b, smolLM2))
	g := newGenerator(b, m, model.GeneratorConfig{Blocks: blocks + 1, HostBytes: 256 << 20})
	firstToken := func(seed uint64) time.Duration {
		began := time.Now()
		generate(b, g, model.Request{Prompt: randomPrompt(64*blocks+1, seed), MaxTokens: 1})
		return time.Since(began)
	}
	computed, reloaded, seed := never, never, uint64(0)
	for b.Loop() {
		seed += 2
		computed = min(computed, firstToken(seed), firstToken(seed+1))
		for turn := range uint64(4) {
			before := g.Stats()
			reloaded = min(reloaded, firstToken(seed+turn%2))
			after := g.Stats()
			require.EqualValues(b, blocks, after.Cache.Reloaded-before.Cache.Reloaded)
			require.EqualValues(b, 1, after.Computed-before.Computed)
		}
	}
	b.ReportMetric(milliseconds(computed), "computed-ms")
	b.ReportMetric(milliseconds(reloaded), "reloaded-ms")
	b.ReportMetric(computed.Seconds()/reloaded.Seconds(), "reload-gain")
}

// BenchmarkPeakMemory should give a peak/needed under 1.3. The peak is what the library took from the
// driver, with staging and free space, plus what Go took from the system, which never shrinks.
func BenchmarkPeakMemory(b *testing.B) {
	for _, blocks := range []int{16, 128} {
		b.Run(fmt.Sprint(blocks*64, "-token-cache"), func(b *testing.B) {
			dev := benchDevice(b)
			m := load(b, dev, resolve(b, smolLM2))
			g, reserved := newGenerator(b, m, model.GeneratorConfig{Blocks: blocks}), dev.Stats().ReservedBytes
			for b.Loop() {
				for _, err := range g.Generate(b.Context(), model.Request{Prompt: randomPrompt(264, 0), MaxTokens: 4}) {
					require.NoError(b, err)
					reserved = max(reserved, dev.Stats().ReservedBytes)
				}
			}
			var host runtime.MemStats
			runtime.ReadMemStats(&host)
			b.ReportMetric(float64(reserved)/(1<<20), "device-MiB")
			b.ReportMetric(float64(host.Sys)/(1<<20), "host-MiB")
			b.ReportMetric(float64(reserved+int64(host.Sys))/float64(m.Info().WeightBytes+g.Stats().Cache.TotalBytes), "peak/needed")
		})
	}
}
