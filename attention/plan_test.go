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

func TestAtoms(t *testing.T) {
	r := newRig(t, enginetest.Device(t), paged.Config{Blocks: 64}, attention.Causal)
	size, a, b := r.attn.QBlockSize(), r.cache.NewSequence(), r.cache.NewSequence()
	r.step(count(20), a.Tokens(20).Queries(0))
	batch, err := r.cache.Append(a.Tokens(2*size+3), r.cache.NewSequence().Tokens(0), b.Tokens(1))
	require.NoError(t, err)
	plan, err := r.attn.Plan(batch)
	require.NoError(t, err)

	blocks := func(extent int) int { return (extent + 15) / 16 }
	assert.Equal(t, []attention.Atom{
		{Sequence: 0, Start: 0, Len: size, Position: 20, Extent: 20 + size, Blocks: blocks(20 + size)},
		{Sequence: 0, Start: size, Len: size, Position: 20 + size, Extent: 20 + 2*size, Blocks: blocks(20 + 2*size)},
		{Sequence: 0, Start: 2 * size, Len: 3, Position: 20 + 2*size, Extent: 23 + 2*size, Blocks: blocks(23 + 2*size)},
		{Sequence: 2, Start: 2*size + 3, Len: 1, Position: 0, Extent: 1, Blocks: 1},
	}, plan.Atoms())
}

// A decoder records one step for a sequence, and submits it for each token.
type decoder struct {
	*rig
	sequence *paged.Sequence
	batch    *paged.Batch
	plan     *attention.Plan
	rec      *engine.Recording
	args     attention.Args
}

func newDecoder(t *testing.T, dev *engine.Device, seen int, options ...attention.PlanOption) *decoder {
	d := &decoder{rig: newRig(t, dev, paged.Config{Type: engine.F32, Blocks: seen/16 + 100}, attention.Causal), rec: dev.Record()}
	t.Cleanup(func() { assert.NoError(t, d.rec.Close()) })
	d.sequence = d.cache.NewSequence()
	d.step(count(seen), d.sequence.Tokens(seen).Queries(0))
	var err error
	d.batch, err = d.cache.Append(d.sequence.Tokens(1))
	require.NoError(t, err)
	d.plan, err = d.attn.Plan(d.batch, options...)
	require.NoError(t, err)
	token := d.tokens([]float32{0})
	d.args = attention.Args{Layer: d.cache.Layer(0), Q: d.tokens([]float32{0}), K: token, V: token, Out: d.tokens([]float32{0})}
	d.attn.Forward(d.rec, d.plan, d.args)
	return d
}

// next appends the next number, so that the output is half of it.
func (d *decoder) next() error {
	position := float32(d.sequence.Len())
	require.NoError(d.t, d.args.V.SetFloats(d.t.Context(), repeat(position, d.dim)))
	if err := d.rec.Submit(d.t.Context()); err != nil {
		return err
	}
	require.InDelta(d.t, position/2, enginetest.Floats(d.t, d.args.Out)[0], 1e-5*float64(position))
	require.NoError(d.t, d.batch.Commit())
	return d.batch.Append(d.sequence.Tokens(1))
}

func TestRecordingServesUpToItsCapacity(t *testing.T) {
	d := newDecoder(t, enginetest.Device(t), 3, attention.Capacity(700))
	var err error
	for err == nil {
		err = d.next()
	}
	require.ErrorIs(t, err, engine.ErrStale)
	assert.ErrorContains(t, err, "make a new one")
	assert.GreaterOrEqual(t, d.sequence.Len(), 700)

	require.NoError(t, d.attn.Replan(d.plan, d.batch))
	require.ErrorIs(t, d.rec.Submit(t.Context()), engine.ErrStale, "the old recording")
	d.rec.Reset()
	d.attn.Forward(d.rec, d.plan, d.args)
	require.NoError(t, d.next())
}

func TestRecordingOfAnotherStepIsStale(t *testing.T) {
	d := newDecoder(t, enginetest.Device(t), 3)
	d.batch.Abort()
	require.ErrorIs(t, d.rec.Submit(t.Context()), engine.ErrStale)
	require.NoError(t, d.batch.Append(d.sequence.Tokens(2)))
	require.ErrorIs(t, d.rec.Submit(t.Context()), engine.ErrStale)
	d.batch.Abort()
	require.NoError(t, d.batch.Append(d.sequence.Tokens(1)))
	require.NoError(t, d.next())
}

func TestSteadyStepCreatesAndAllocatesNothing(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	d := newDecoder(t, dev, 5000)
	var failure error
	step := func() {
		d.rec.Reset()
		if err := d.attn.Replan(d.plan, d.batch); err != nil {
			failure = err
		}
		d.attn.Forward(d.rec, d.plan, d.args)
	}
	step()
	require.NoError(t, d.next())
	objects := dev.Stats().ObjectsCreated
	for range 40 {
		step()
		require.NoError(t, d.next())
	}
	assert.Equal(t, objects, dev.Stats().ObjectsCreated)

	runtime.GC()
	assert.Zero(t, testing.AllocsPerRun(50, step))
	require.NoError(t, failure)
}

// recordOnly records queries over keys that were never written, and returns the
// recording with the device memory that it took.
func recordOnly(t *testing.T, queries, keys int) (*engine.Recording, int64) {
	dev := enginetest.Open(t, engine.Options{})
	r := newRig(t, dev, paged.Config{Blocks: keys / 16}, attention.Causal)
	batch, err := r.cache.Append(r.cache.NewSequence().Tokens(keys).Queries(queries))
	require.NoError(t, err)
	attn, err := attention.New(dev, attention.Config{QHeads: 32, KVHeads: 1, HeadDim: 8})
	require.NoError(t, err)
	plan, err := attn.Plan(batch)
	require.NoError(t, err)
	q, out := enginetest.Tensor(t, dev, engine.F32, nil, queries, 32, 8), enginetest.Tensor(t, dev, engine.F32, nil, queries, 32, 8)
	kv := enginetest.Tensor(t, dev, engine.F32, nil, keys, 1, 8)

	before, rec := dev.Stats().LiveBytes, dev.Record()
	t.Cleanup(func() { assert.NoError(t, rec.Close()) })
	attn.Forward(rec, plan, attention.Args{Layer: r.cache.Layer(0), Q: q, K: kv, V: kv, Out: out})
	require.NoError(t, rec.Err())
	return rec, dev.Stats().LiveBytes - before
}

func TestLongPrefillIsCutForTheWatchdog(t *testing.T) {
	const queries, keys = 2048, 131072
	rec, _ := recordOnly(t, queries, keys)
	const multiplyAdds = queries * (keys - queries) * 32 * 16
	assert.GreaterOrEqual(t, int64(rec.Pieces()), multiplyAdds/rec.Device().WorkLimit())
}

func TestScratchDoesNotGrowWithQueriesTimesKeys(t *testing.T) {
	_, less := recordOnly(t, 2048, 131072)
	_, more := recordOnly(t, 4*2048, 2*131072)
	assert.Less(t, more, 2*less, "eight times the work")
	assert.Less(t, more, int64(160<<20))
}

func TestLayersWithDifferentWindows(t *testing.T) {
	dev := enginetest.Device(t)
	r := newRig(t, dev, paged.Config{Blocks: 1}, attention.Causal)
	cache, err := paged.New(dev, paged.Config{Layers: 2, KVHeads: 1, HeadDim: 8, BlockSize: 16, Blocks: 8, WindowBlocks: 2, Windows: []int{0, 5}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, cache.Close()) }()
	windowed, err := attention.New(dev, attention.Config{QHeads: 1, HeadDim: 8, Window: 5})
	require.NoError(t, err)

	a := cache.NewSequence()
	for position := range 70 {
		batch, err := cache.Append(a.Tokens(1))
		require.NoError(t, err)
		token, outs := r.tokens([]float32{float32(position)}), []*engine.Tensor{r.tokens([]float32{nan}), r.tokens([]float32{nan})}
		enginetest.Run(t, dev, func(rec *engine.Recording) {
			for layer, attn := range []*attention.Attention{r.attn, windowed} {
				plan, err := attn.Plan(batch)
				require.NoError(t, err)
				attn.Forward(rec, plan, attention.Args{Layer: cache.Layer(layer), Q: r.tokens([]float32{0}), K: token, V: token, Out: outs[layer]})
			}
		})
		require.NoError(t, batch.Commit())
		require.InDelta(t, float32(position)/2, enginetest.Floats(t, outs[0])[0], 1e-4)
		require.InDelta(t, float32(position+max(position-4, 0))/2, enginetest.Floats(t, outs[1])[0], 1e-4)
	}
}

func TestIntermediates(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	m := attention.SharedIntermediates(dev)
	assert.Same(t, m, attention.SharedIntermediates(dev))
	assert.NotSame(t, m, attention.SharedIntermediates(enginetest.Device(t)))
	assert.NotSame(t, m, attention.NewIntermediates(dev))

	m.Reset()
	assert.False(t, m.Initialized())
	_, err := m.MidOutput()
	require.ErrorIs(t, err, attention.ErrUninitialized)
	_, err = m.MidOutputLSE()
	require.ErrorIs(t, err, attention.ErrUninitialized)
	require.ErrorIs(t, m.Initialize(1, -2, 3, 4, 0), engine.ErrInvalid)
	require.ErrorIs(t, m.Initialize(1, 2, 3, 4, engine.I32), engine.ErrInvalid)
	assert.False(t, m.Initialized())

	require.NoError(t, m.Initialize(0, 2, 3, 4, engine.F16))
	require.ErrorIs(t, m.Initialize(1, 2, 3, 4, 0), attention.ErrInitialized)
	output, _ := m.MidOutput()
	assert.Equal(t, "f16[0 2 3 4]", output.String())

	m.Reset()
	require.NoError(t, m.Initialize(5, 2, 3, 4, 0))
	assert.True(t, m.Initialized())
	output, _ = m.MidOutput()
	lse, _ := m.MidOutputLSE()
	assert.Equal(t, "f32[5 2 3 4] f32[5 2 3]", output.String()+" "+lse.String())
	m.Reset()
	assert.Zero(t, dev.Stats().LiveBytes)
}

func TestSplitsLandInTheIntermediates(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	m := attention.SharedIntermediates(dev)
	require.NoError(t, m.Initialize(2, 1, 2, 8, 0))
	r := newRig(t, dev, paged.Config{Blocks: 4}, attention.Causal)
	r.options = append(r.options, attention.Splits(2))
	assert.InDelta(t, 31.5, r.step(count(64), r.cache.NewSequence().Tokens(64).Queries(1))[0], 1e-5)

	output, _ := m.MidOutput()
	lse, _ := m.MidOutputLSE()
	assert.InDeltaSlice(t, slices.Concat(repeat(15.5, 8), repeat(47.5, 8)), enginetest.Floats(t, output)[:16], 1e-5)
	assert.InDeltaSlice(t, repeat(3.465736, 2), enginetest.Floats(t, lse)[:2], 1e-5, "the log of 32")
}

func TestRecordingsLeaseScratchApart(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	config := small
	config.Intermediates = attention.NewIntermediates(dev)
	tr := newTrial(t, dev, trial.Case{Config: config, Sequences: []paged.Entry{appended(100, 1)}, Splits: 512, LSE: true})
	const scratchBytes = 512 * 2 * (8 + 1) * 4
	live := func() int64 { return dev.Stats().LiveBytes }

	idle, first, second := live(), dev.Record(), dev.Record()
	tr.Record(first)
	one := live()
	tr.Record(first)
	assert.Equal(t, one, live(), "a second layer shares the first one's")
	tr.Record(second)
	assert.GreaterOrEqual(t, live()-one, int64(scratchBytes))

	config.Intermediates.Reset()
	require.NoError(t, first.Submit(t.Context()), "a lease outlasts Reset")
	worst, err := tr.MaxError(t.Context(), 2)
	require.NoError(t, err)
	assert.LessOrEqual(t, worst, trial.Tolerance)
	require.NoError(t, first.Close())
	require.NoError(t, second.Close())
	assert.Equal(t, idle, live())
}
