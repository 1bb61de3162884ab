package attention_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/paged"
)

// Each benchmark reports ratios of least times, over runs that alternate. Run
// them with VKATTN_TEST_VALIDATE=0.

var (
	llama   = attention.Config{QHeads: 32, KVHeads: 8, HeadDim: 128}
	smolLM2 = attention.Config{QHeads: 9, KVHeads: 3, HeadDim: 64}
)

func reading(batch, keys int) []paged.Entry {
	return slices.Repeat([]paged.Entry{{Seen: keys, Queries: 1}}, batch)
}

// leastTimes checks each case, then runs them in turn.
func leastTimes(b *testing.B, cases ...trial.Case) []float64 {
	dev := enginetest.Device(b)
	var recordings []*engine.Recording
	for _, c := range cases {
		t, rec := newTrial(b, dev, c), dev.Record()
		b.Cleanup(func() { require.NoError(b, rec.Close()) })
		require.NoError(b, t.Check(b.Context(), 8))
		t.Record(rec)
		recordings = append(recordings, rec)
	}
	return leastOf(b, recordings...)
}

func leastOf(b *testing.B, recordings ...*engine.Recording) []float64 {
	least := slices.Repeat([]float64{1e9}, len(recordings))
	for b.Loop() {
		for i, rec := range recordings {
			start := time.Now()
			require.NoError(b, rec.Submit(b.Context()))
			least[i] = min(least[i], time.Since(start).Seconds())
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1e3*least[0], "ms-base")
	return least
}

func BenchmarkScoreOptions(b *testing.B) {
	names := []string{"window", "softcap", "alibi", "sinks", "rope"}
	for name, plain := range map[string]trial.Case{
		"decode":  {Config: llama, Sequences: []paged.Entry{appended(4095, 1)}},
		"prefill": {Config: smolLM2, Sequences: []paged.Entry{appended(0, 512)}},
	} {
		b.Run(name, func(b *testing.B) {
			cases := slices.Repeat([]trial.Case{plain}, 1+len(names))
			cases[1].Config.Window = 4096 // as wide as the context, so that it saves no work
			cases[2].Config.Softcap = 30
			cases[3].Config.Position = attention.ALiBi
			cases[4].Sinks = true
			cases[5].Config.Position = attention.RotateHalf
			least := leastTimes(b, cases...)
			for i, name := range names {
				b.ReportMetric(least[i+1]/least[0], "x-"+name)
			}
		})
	}
}

func BenchmarkWindowIgnoresLength(b *testing.B) {
	config := smolLM2
	config.Window = 1024
	least := leastTimes(b, trial.Case{Config: config, Sequences: reading(1, 4096)}, trial.Case{Config: config, Sequences: reading(1, 131072)})
	b.ReportMetric(least[1]/least[0], "x-131072-keys")
}

func BenchmarkFP8Decode(b *testing.B) {
	for name, c := range map[string]trial.Case{
		"32-8-128": {Config: llama, Sequences: reading(1, 4096)},
		"9-3-64":   {Config: smolLM2, Sequences: reading(16, 1024)},
	} {
		b.Run(name, func(b *testing.B) {
			cases := []trial.Case{c, c, c}
			cases[1].Type, cases[2].Type = engine.E4M3, engine.E5M2
			least := leastTimes(b, cases...)
			b.ReportMetric(least[1]/least[0], "x-e4m3")
			b.ReportMetric(least[2]/least[0], "x-e5m2")
			bytes := func(c trial.Case) float64 {
				c.Sequences = nil
				return float64(newTrial(b, enginetest.Device(b), c).Cache.BytesPerToken())
			}
			b.ReportMetric(bytes(cases[1])/bytes(cases[0]), "x-bytes")
		})
	}
}

// BenchmarkIntegerCaches reports times over those of E4M3. Steps also store their tokens.
func BenchmarkIntegerCaches(b *testing.B) {
	types := []engine.DType{engine.E4M3, engine.Int8, engine.KeysAndValues(engine.Int8, engine.Int4), engine.Int4, engine.F16}
	for name, c := range map[string]trial.Case{
		"decode-32-8-128":      {Config: llama, Sequences: reading(1, 4096)},
		"decode-9-3-64":        {Config: smolLM2, Sequences: reading(16, 1024)},
		"decode-step-32-8-128": {Config: llama, Sequences: []paged.Entry{appended(4095, 1)}},
		"prefill-step-9-3-64":  {Config: smolLM2, Sequences: []paged.Entry{appended(0, 512)}},
	} {
		b.Run(name, func(b *testing.B) {
			cases := slices.Repeat([]trial.Case{c}, len(types))
			for i, t := range types {
				cases[i].Type = t
			}
			least := leastTimes(b, cases...)
			for i, t := range types[1:] {
				b.ReportMetric(least[i+1]/least[0], fmt.Sprint("x-", t))
			}
		})
	}
}

func BenchmarkTimePerKey(b *testing.B) {
	config, lengths := attention.Config{QHeads: 4, KVHeads: 1, HeadDim: 64}, []int{65536, 262144, 655360}
	var cases []trial.Case
	for _, keys := range lengths {
		cases = append(cases, trial.Case{Config: config, Sequences: reading(1, keys)})
	}
	least := leastTimes(b, cases...)
	for i, keys := range lengths[1:] {
		b.ReportMetric(least[i+1]/float64(keys)/(least[0]/float64(lengths[0])), fmt.Sprint("x-per-key-at-", keys))
	}
}

func BenchmarkSharedPrefix(b *testing.B) {
	for name, config := range map[string]attention.Config{"32-8-128": llama, "9-3-64": smolLM2} {
		for _, batch := range []int{4, 5, 16} {
			b.Run(fmt.Sprintf("%s/batch-%d", name, batch), func(b *testing.B) {
				shared := trial.Case{Config: config, Sequences: reading(batch, 4096+64), SharedPrefix: 4096}
				plain := shared
				plain.Options = attention.Options{"shared_prefix": false}
				least := leastTimes(b, shared, plain)
				b.ReportMetric(least[1]/least[0], "x-faster")
			})
		}
	}
}

// BenchmarkReplay times a step that was planned with a Capacity over one planned for its lengths.
func BenchmarkReplay(b *testing.B) {
	for name, fresh := range map[string]trial.Case{
		"ragged": {Config: smolLM2, Sequences: append(reading(1, 131072), reading(127, 200)...)},
		"forks":  {Config: llama, Sequences: reading(16, 4096+64), SharedPrefix: 4096},
	} {
		b.Run(name, func(b *testing.B) {
			replayed := fresh
			replayed.Capacity = fresh.Sequences[0].Seen + 128
			least := leastTimes(b, fresh, replayed)
			b.ReportMetric(least[1]/least[0], "x-fresh")
		})
	}
}

// BenchmarkHostCost times the planning and recording of a 32-layer decode step
// for 64 sequences, and then the step.
func BenchmarkHostCost(b *testing.B) {
	const layers, sequences, keys = 32, 64, 256
	dev := enginetest.Device(b)
	cache, err := paged.New(dev, paged.Config{Layers: layers, KVHeads: 3, HeadDim: 64, Blocks: sequences * (keys/64 + 1)})
	require.NoError(b, err)
	defer func() { require.NoError(b, cache.Close()) }()
	attn, err := attention.New(dev, smolLM2)
	require.NoError(b, err)
	var history, next []paged.Extent
	for range sequences {
		s := cache.NewSequence()
		history, next = append(history, s.Tokens(keys)), append(next, s.Tokens(1))
	}
	batch, err := cache.Append(history...)
	require.NoError(b, err)
	zeros := enginetest.Tensor(b, dev, engine.F16, make([]float32, sequences*keys*3*64), sequences*keys, 3, 64)
	enginetest.Run(b, dev, func(rec *engine.Recording) {
		for layer := range layers {
			cache.Layer(layer).Write(rec, batch, zeros, zeros)
		}
	})
	require.NoError(b, batch.Commit())

	qkv, out := enginetest.Tensor(b, dev, engine.F16, make([]float32, sequences*15*64), sequences, 15, 64), enginetest.Tensor(b, dev, engine.F16, nil, sequences, 9, 64)
	plan, rec := &attention.Plan{}, dev.Record()
	defer func() { require.NoError(b, rec.Close()) }()
	record := func() {
		batch.Abort()
		rec.Reset()
		rec.Fail(batch.Append(next...))
		rec.Fail(attn.Replan(plan, batch))
		for layer := range layers {
			attn.Forward(rec, plan, attention.Args{Layer: cache.Layer(layer), QKV: qkv, Out: out})
		}
	}
	record()
	require.NoError(b, rec.Submit(b.Context())) // compiles the kernels
	host, start, step := time.Hour, time.Hour, time.Hour
	for b.Loop() {
		began := time.Now()
		record()
		recorded := time.Now()
		require.NoError(b, rec.Start(b.Context(), engine.Sync{}))
		started := time.Now()
		require.NoError(b, rec.Wait(b.Context()))
		host, start, step = min(host, recorded.Sub(began)), min(start, started.Sub(recorded)), min(step, time.Since(recorded))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(host.Microseconds()), "µs-plan-and-record")
	b.ReportMetric(float64(start.Microseconds()), "µs-encode-and-queue")
	b.ReportMetric(100*(host+start).Seconds()/step.Seconds(), "%-of-step")
	b.ReportMetric(testing.AllocsPerRun(20, record), "allocs")
}

// BenchmarkPools times steps over Pools, whose lengths only the device knows, over the
// same steps in the same memory as a paged cache. The table has room for 32,768 keys a row.
func BenchmarkPools(b *testing.B) {
	const layers, blockSize, width = 8, 64, 512
	decoding := func(batch, keys int) []paged.Entry { return slices.Repeat([]paged.Entry{appended(keys-1, 1)}, batch) }
	for name, entries := range map[string][]paged.Entry{
		"1x1024": decoding(1, 1024), "1x32768": decoding(1, 32768), "16x2048": decoding(16, 2048),
		"ragged": append(decoding(1, 16384), decoding(63, 200)...), "chunk": {appended(1024, 256)},
	} {
		b.Run(name, func(b *testing.B) {
			dev := enginetest.Device(b)
			t := newTrial(b, dev, trial.Case{
				Config: llama, Sequences: entries, Layout: paged.NHD, BlockSize: blockSize, Input: engine.F16, Options: attention.Options{"texels": false},
			})
			record := func() *engine.Recording {
				require.NoError(b, t.Check(b.Context(), 8))
				rec := dev.Record()
				b.Cleanup(func() { require.NoError(b, rec.Close()) })
				for range layers {
					t.Record(rec)
				}
				return rec
			}
			ofCache := record()

			table, lengths, counts := make([]float32, len(entries)*width), make([]float32, len(entries)), slices.Clone(entries)
			for i, e := range entries {
				_, blocks := t.Batch.Table(0, i)
				for n, block := range blocks {
					table[i*width+n] = float32(block)
				}
				lengths[i], counts[i].Seen = float32(e.Seen), 0
			}
			keys, values := t.Args.Layer.Tensors()
			t.Plan, t.Args.Layer = must(t.Attention.PlanLengths(counts)), paged.Layer{}
			t.Args.Pools = attention.Pools{
				Keys: keys[0], Values: values[0],
				Table: enginetest.Tensor(b, dev, engine.I32, table, len(entries), width), Lengths: enginetest.Tensor(b, dev, engine.I32, lengths, len(entries)),
			}
			least := leastOf(b, ofCache, record())
			b.ReportMetric(1e3*least[0]/layers, "ms-base")
			b.ReportMetric(least[1]/least[0], "x-paged")
		})
	}
}
