package deltanet_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/deltanet"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

func TestShapes(t *testing.T) {
	for name, config := range map[string]deltanet.Config{
		"small":          small,
		"tiled":          {KeyHeads: 2, ValueHeads: 6, KeyDim: 8, ValueDim: 8, Taps: 4, Tiled: true, Epsilon: 0.01},
		"no convolution": {KeyHeads: 3, ValueHeads: 3, KeyDim: 8, ValueDim: 4},
		"odd":            {KeyHeads: 1, ValueHeads: 3, KeyDim: 36, ValueDim: 44, Taps: 9},
	} {
		t.Run(name, func(t *testing.T) { newLayer(t, enginetest.Device(t), config).check(t, ragged, 9, nil) })
	}
}

// The heads of real models take long to compile on a CPU driver.
func TestRealHeads(t *testing.T) {
	dev := enginetest.Device(t)
	dims := []int{128, 256}
	if onCPU := dev.Info().Kind == engine.CPU; onCPU && testing.Short() {
		dims = []int{8}
	} else if onCPU {
		dims = dims[:1]
	}
	for _, dim := range dims {
		newLayer(t, dev, deltanet.Config{KeyHeads: 2, ValueHeads: 4, KeyDim: dim, ValueDim: dim, Taps: 4}).check(t, ragged, 9, nil)
	}
}

func TestRandomBatches(t *testing.T) {
	l := newLayer(t, enginetest.Device(t), small)
	rapid.Check(t, func(r *rapid.T) {
		entries := make([]deltanet.Entry, rapid.IntRange(0, 4).Draw(r, "entries"))
		for i := range entries {
			e := deltanet.Entry{Tokens: rapid.IntRange(0, 20).Draw(r, "tokens"), To: 2*i + 1, Snapshot: 2*i + 2}
			e.From = rapid.SampledFrom([]int{-1, 0, e.To}).Draw(r, "from")
			e.SnapshotAfter = rapid.IntRange(0, e.Tokens).Draw(r, "snapshot")
			entries[i] = e
		}
		l.check(r, entries, 9, nil)
	})
}

func TestLongPromptsAreCut(t *testing.T) {
	long := []deltanet.Entry{{Tokens: 511, From: 0, To: 1}, {Tokens: 1100, From: 0, To: 2, Snapshot: 3, SnapshotAfter: 513}}
	newLayer(t, enginetest.Device(t), small).check(t, long, 4, nil)

	hasty := enginetest.Open(t, engine.Options{WorkBudget: 10 * time.Microsecond})
	l := newLayer(t, hasty, small)
	before := hasty.Stats().Dispatches
	l.check(t, ragged, 9, nil)
	assert.Greater(t, hasty.Stats().Dispatches-before, int64(4), "the budget should cut the batch")
}

// columns copies some columns of fused inputs.
func (l *layer) columns(inputs []float32, first, count int) *engine.Tensor {
	var values []float32
	for row := range slices.Chunk(inputs, l.width()) {
		values = append(values, row[first:][:count]...)
	}
	return l.tensor(values, len(values)/count, count)
}

func TestSeparateInputs(t *testing.T) {
	l, heads := newLayer(t, enginetest.Device(t), small), small.ValueHeads
	separate := func(a *deltanet.Args, inputs []float32) {
		a.Fused, a.QKV, a.Gates = nil, l.columns(inputs, 0, l.channels()), l.columns(inputs, l.channels(), l.values())
		a.Betas, a.Decays = l.columns(inputs, l.width()-2*heads, heads), l.columns(inputs, l.width()-heads, heads)
		a.Scratch = l.columns(inputs, 1, l.channels())
	}
	l.check(t, ragged, 9, separate)

	l.reference.Gains = nil
	l.check(t, ragged, 9, func(a *deltanet.Args, inputs []float32) {
		separate(a, inputs)
		a.Gains, a.Gates = nil, nil
	})
}

func TestExtremeInputs(t *testing.T) {
	l := newLayer(t, enginetest.Device(t), small)
	l.check(t, ragged, 9, func(a *deltanet.Args, inputs []float32) {
		for row := range slices.Chunk(inputs, l.width()) {
			for i := l.width() - 2*small.ValueHeads; i < len(row); i++ {
				row[i] *= 100 // gates that are wholly open or shut, and decays that leave all or nothing
			}
		}
		clear(inputs[2*l.width():][:6*l.width()]) // queries and keys of no length
		require.NoError(t, a.Fused.SetFloats(t.Context(), inputs))
	})
}

func newCache(t testing.TB, dev *engine.Device, config deltanet.Config, blocks int) *paged.Cache {
	cache, err := paged.New(dev, paged.Config{Layers: 1, KVHeads: 1, HeadDim: 8, BlockSize: 4, Blocks: blocks, StateSizes: []int{config.StateSize()}, States: 6})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cache.Close()) })
	return cache
}

func TestOneRecordingServesEveryStep(t *testing.T) {
	const tokens = 3 // so the snapshot moves within the step
	l := newLayer(t, enginetest.Device(t), small)
	cache := newCache(t, l.dev, small, 8)
	seq, args := cache.NewSequence(), l.args(l.draw(tokens*l.width()), cache.States(0))
	batch, err := cache.Append(seq.Tokens(tokens))
	require.NoError(t, err)
	plan, err := l.Plan(batch)
	require.NoError(t, err)
	rec := l.dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()
	l.Forward(rec, plan, args)

	var history []float32
	step := func(commit bool) {
		inputs := l.draw(tokens * l.width())
		require.NoError(t, args.Fused.SetFloats(t.Context(), inputs))
		require.NoError(t, rec.Submit(t.Context()))
		want := l.expect(make([]float64, small.StateSize()), slices.Concat(history, inputs))
		requireClose(t, want[len(want)-args.Out.Len():], enginetest.Floats(t, args.Out), "output")
		if commit {
			require.NoError(t, batch.Commit())
			history = append(history, inputs...)
		}
		batch.Abort()
	}
	for _, commit := range []bool{true, false, true, true} {
		step(commit)
		require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrStale)
		require.NoError(t, batch.Append(seq.Tokens(tokens)))
	}
	batch.Abort()

	for _, length := range []int{8, 4} {
		require.NoError(t, seq.Truncate(length))
		history = history[:length*l.width()]
		require.NoError(t, batch.Append(seq.Tokens(tokens)))
		step(false)
	}
	require.NoError(t, batch.Append(seq.Tokens(tokens+1)))
	require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrStale)
}

func TestBadConfigs(t *testing.T) {
	for message, config := range map[string]deltanet.Config{
		"KeyHeads is 0":          {},
		"KeyDim is 260":          {KeyHeads: 1, KeyDim: 260},
		"multiples of 4":         {KeyHeads: 1, KeyDim: 6},
		"multiple of the 2 KeyH": {KeyHeads: 2, ValueHeads: 3, KeyDim: 8},
		"Taps is 10":             {KeyHeads: 1, KeyDim: 8, Taps: 10},
		"Epsilon is NaN":         {KeyHeads: 1, KeyDim: 8, Epsilon: float32(math.NaN())},
	} {
		_, err := deltanet.New(enginetest.Device(t), config)
		assert.ErrorContains(t, err, message)
	}
}

func TestBadEntries(t *testing.T) {
	l := newLayer(t, enginetest.Device(t), small)
	for message, entries := range map[string][]deltanet.Entry{
		"has -1 tokens":           {{Tokens: -1}},
		"writes slot -1":          {{Tokens: 1, To: -1}},
		"reads slot -2":           {{Tokens: 1, From: -2}},
		"snapshot after 3 of 2":   {{Tokens: 2, SnapshotAfter: 3}},
		"which it starts from":    {{Tokens: 2, To: 1, SnapshotAfter: 1}},
		"slot 1 is written twice": {{Tokens: 1, To: 1}, {Tokens: 1, To: 1}},
		"which entry 1 writes":    {{Tokens: 1, From: 2, To: 1}, {Tokens: 1, To: 2}},
	} {
		_, err := l.PlanEntries(entries)
		require.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, message)
	}
	_, err := l.Plan(nil)
	require.ErrorIs(t, err, engine.ErrInvalid)
}

func TestBadArguments(t *testing.T) {
	l, size := newLayer(t, enginetest.Device(t), small), small.StateSize()
	plan, err := l.PlanEntries([]deltanet.Entry{{Tokens: 2, From: 0, To: 1}})
	require.NoError(t, err)
	good := l.args(l.draw(2*l.width()), l.tensor(l.draw(2*size), 2, size))
	for message, change := range map[string]func(*deltanet.Args){
		"Rates is missing":           func(a *deltanet.Args) { a.Rates = nil },
		"States is missing":          func(a *deltanet.Args) { a.States = nil },
		"QKV is missing":             func(a *deltanet.Args) { a.Fused = nil },
		"either Fused":               func(a *deltanet.Args) { a.Betas = a.Rates },
		"Gains is f16[8], want f32":  func(a *deltanet.Args) { a.Gains = enginetest.Tensor(t, l.dev, engine.F16, nil, 8) },
		"want f32[2 448]":            func(a *deltanet.Args) { a.States = l.tensor(l.draw(size), 1, size) },
		"Scratch shares memory with": func(a *deltanet.Args) { a.Scratch = a.Out },
	} {
		args, rec := good, l.dev.Record()
		change(&args)
		l.Forward(rec, plan, args)
		require.ErrorIs(t, rec.Err(), engine.ErrInvalid, message)
		assert.ErrorContains(t, rec.Err(), message)
		require.NoError(t, rec.Close())
	}
}
