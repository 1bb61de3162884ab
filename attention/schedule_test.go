package attention_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/paged"
)

// The first queries see no key when the step is recorded, and do later.
func TestCapacityWithMoreQueriesThanKeys(t *testing.T) {
	const tokens, queries, steps = 50, 600, 16
	for _, window := range []int{0, 5} {
		r := newRig(t, enginetest.Device(t), paged.Config{Blocks: tokens * steps / 16}, attention.Causal)
		attn, err := attention.New(r.dev, attention.Config{QHeads: 1, HeadDim: r.dim, Window: window})
		require.NoError(t, err)
		extent := r.cache.NewSequence().Tokens(tokens).Queries(queries)
		batch, err := r.cache.Append(extent)
		require.NoError(t, err)
		plan, err := attn.Plan(batch, attention.Capacity(tokens*steps))
		require.NoError(t, err)
		ones, out, rec := r.tokens(repeat(1, tokens)), r.tokens(repeat(nan, queries)), r.dev.Record()
		t.Cleanup(func() { assert.NoError(t, rec.Close()) })
		attn.Forward(rec, plan, attention.Args{
			Layer: r.cache.Layer(0), Q: r.tokens(repeat(0, queries)), K: ones, V: ones, Out: out,
			LSE: enginetest.Tensor(t, r.dev, engine.F32, nil, queries, 1),
		})
		for step := 1; step <= steps; step++ {
			require.NoError(t, rec.Submit(t.Context()), "window %d, step %d", window, step)
			blind := max(queries-step*tokens, 0) * r.dim
			require.InDeltaSlice(t, append(repeat(0, blind), repeat(1, queries*r.dim-blind)...), enginetest.Floats(t, out), 1e-6)
			require.NoError(t, batch.Commit())
			if step < steps {
				require.NoError(t, batch.Append(extent))
			}
		}
	}
}

func TestTooManySplitsFailBeforeTheyTakeMemory(t *testing.T) {
	const sequences = 2000 // whose splits would take 375 MiB
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	attn, err := attention.New(dev, small)
	require.NoError(t, err)
	plan, err := attn.PlanLengths(slices.Repeat([]paged.Entry{{Queries: 1}}, sequences), attention.Splits(4096))
	require.NoError(t, err)
	q, out := enginetest.Tensor(t, dev, engine.F32, nil, sequences, 2, 8), enginetest.Tensor(t, dev, engine.F32, nil, sequences, 2, 8)
	rec := dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	attn.Forward(rec, plan, attention.Args{Q: q, Out: out})
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, rec.Err(), engine.ErrLimit)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<20))
}

func TestDecodeRunsBesidePrefill(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	barriers := func(sequences ...paged.Entry) int64 {
		tr := newTrial(t, dev, trial.Case{Config: small, Sequences: sequences, LSE: true, Splits: 2})
		require.NoError(t, tr.Check(t.Context(), 1000))
		before := dev.Stats().Barriers
		require.NoError(t, tr.Run(t.Context()))
		return dev.Stats().Barriers - before
	}
	assert.Equal(t, barriers(appended(300, 1)), barriers(appended(300, 1), appended(0, 70)))
}

func TestQueriesOfAnyTypeOverNoKeys(t *testing.T) {
	dev := enginetest.Device(t)
	attn, err := attention.New(dev, small)
	require.NoError(t, err)
	plan, err := attn.PlanLengths([]paged.Entry{{Queries: 1}})
	require.NoError(t, err)
	q, out := enginetest.Tensor(t, dev, engine.BF16, repeat(1, 16), 1, 2, 8), enginetest.Tensor(t, dev, engine.F32, repeat(nan, 16), 1, 2, 8)
	enginetest.Run(t, dev, func(rec *engine.Recording) { attn.Forward(rec, plan, attention.Args{Q: q, Out: out}) })
	assert.Equal(t, repeat(0, 16), enginetest.Floats(t, out))
}
