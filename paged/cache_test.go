package paged_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/scaling"
)

func TestConfigDefaultsAndBudget(t *testing.T) {
	const blockBytes = 64 * 3 * (64 + 64) * 2
	f := newFixture(t, paged.Config{Layers: 2, KVHeads: 3, HeadDim: 64, Bytes: 11*blockBytes + 1})
	assert.Equal(t, paged.Config{Layers: 2, KVHeads: 3, HeadDim: 64, ValueDim: 64, Type: engine.F16, BlockSize: 64, Blocks: 5}, f.Config())
	assert.Equal(t, paged.Stats{Total: 5, Free: 5, TotalBytes: 10 * blockBytes}, f.Stats())
	assert.Same(t, f.dev, f.Device())

	mixed := newFixture(t, paged.Config{Layers: 3, KVHeads: 3, HeadDim: 64, Windows: []int{8, 0, 8}, WindowBlocks: 2, Bytes: 11 * blockBytes})
	assert.Equal(t, paged.Stats{Total: 9, Free: 9, TotalBytes: 11 * blockBytes}, mixed.Stats())

	fp8 := newFixture(t, paged.Config{Layers: 2, KVHeads: 3, HeadDim: 64, Type: engine.E4M3, Blocks: 1})
	assert.EqualValues(t, 2*blockBytes/64, f.BytesPerToken())
	assert.LessOrEqual(t, float64(fp8.BytesPerToken()), 0.54*float64(f.BytesPerToken()))
}

func TestBadConfig(t *testing.T) {
	scales := func(keys ...float32) func(*paged.Config) {
		return func(c *paged.Config) { c.Scales = paged.Scales{Keys: keys, Values: []float32{1}} }
	}
	dev := enginetest.Device(t)
	before := dev.Stats()
	for cause, c := range map[string]struct {
		change func(*paged.Config)
		want   error
	}{
		"layer count is 0":    {func(c *paged.Config) { c.Layers = 0 }, engine.ErrInvalid},
		"head size is 577":    {func(c *paged.Config) { c.HeadDim = 577 }, engine.ErrLimit},
		"block size is 1025":  {func(c *paged.Config) { c.BlockSize = 1025 }, engine.ErrLimit},
		"type is i32":         {func(c *paged.Config) { c.Type = engine.I32 }, engine.ErrInvalid},
		"layout 3":            {func(c *paged.Config) { c.Layout = 3 }, engine.ErrInvalid},
		"no size":             {func(c *paged.Config) { c.Blocks = 0 }, engine.ErrInvalid},
		"negative":            {func(c *paged.Config) { c.Blocks = -1 }, engine.ErrInvalid},
		"both Blocks":         {func(c *paged.Config) { c.Bytes = 1 << 20 }, engine.ErrInvalid},
		"too small":           {func(c *paged.Config) { c.Blocks, c.Bytes = 0, 100 }, engine.ErrInvalid},
		"can be addressed":    {func(c *paged.Config) { c.Blocks = 1 << 30 }, engine.ErrLimit},
		"the device has":      {func(c *paged.Config) { c.Blocks, c.Layers = 1<<28, 4096 }, engine.ErrOutOfMemory},
		"1 windows for 2":     {func(c *paged.Config) { c.Windows = []int{4} }, engine.ErrInvalid},
		"layer 1 is -4":       {func(c *paged.Config) { c.Windows = []int{0, -4} }, engine.ErrInvalid},
		"no layer has":        {func(c *paged.Config) { c.WindowBlocks = 1 }, engine.ErrInvalid},
		"scales go with":      {func(c *paged.Config) { scales(1)(c); c.Type = engine.F16 }, engine.ErrInvalid},
		"3 key scales":        {scales(1, 1, 1), engine.ErrInvalid},
		"key scale 1 is 0":    {scales(1, 0), engine.ErrInvalid},
		"key scale 0 is -1":   {scales(-1), engine.ErrInvalid},
		"key scale 0 is NaN":  {scales(float32(math.NaN())), engine.ErrInvalid},
		"key scale 0 is +Inf": {scales(float32(math.Inf(1))), engine.ErrInvalid},
	} {
		config := small(4)
		c.change(&config)
		_, err := paged.New(dev, config)
		require.ErrorIs(t, err, c.want, cause)
		assert.ErrorContains(t, err, cause)
	}
	assert.Equal(t, before, dev.Stats())
	_, err := paged.New(nil, small(1))
	assert.ErrorIs(t, err, engine.ErrInvalid)
}

func TestLayoutNames(t *testing.T) {
	for name, want := range map[string]paged.Layout{"hnd": paged.HND, "nhd": paged.NHD, "hdn": paged.HDN} {
		var got paged.Layout
		require.NoError(t, got.UnmarshalText([]byte(name)))
		text, err := got.MarshalText()
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, name, string(text))
	}
	_, err := paged.ParseLayout("dnh")
	assert.ErrorIs(t, err, engine.ErrInvalid)
}

// stored reads one token's key or value vectors out of a layer's raw tensor.
func stored(c paged.Config, raw []float32, slot, dim int) []float32 {
	var out []float32
	block, token, width := slot/c.BlockSize, slot%c.BlockSize, (dim+7)/8*8
	for head := range c.KVHeads {
		for d := range dim {
			out = append(out, raw[map[paged.Layout]int{
				paged.HND: ((block*c.KVHeads+head)*c.BlockSize+token)*width + d,
				paged.NHD: ((block*c.BlockSize+token)*c.KVHeads+head)*width + d,
				paged.HDN: ((block*c.KVHeads+head)*width+d)*c.BlockSize + token,
			}[c.Layout]])
		}
	}
	return out
}

func TestEveryTypeAndLayout(t *testing.T) {
	for _, dtype := range []engine.DType{engine.F32, engine.F16, engine.BF16, engine.E4M3, engine.E5M2} {
		for _, layout := range []paged.Layout{paged.HND, paged.NHD, paged.HDN} {
			t.Run(fmt.Sprint(dtype, "/", layout), func(t *testing.T) {
				config := small(4)
				config.Type, config.Layout, config.BlockSize = dtype, layout, 3
				f := newFixture(t, config)
				a := f.sequence(1, 2, 3, 4, 5)
				b := f.fork(a)
				require.Equal(t, 2, f.Stats().Shared)
				require.NoError(t, f.begin([]int32{6, 7, 8}, a.Tokens(1), b.Tokens(2)).Commit())
				f.expect(a, 1, 2, 3, 4, 5, 6)
				f.expect(b, 1, 2, 3, 4, 5, 7, 8)

				if dtype.Size() > 1 { // no scales
					keys, values := f.Layer(1).Tensors()
					f.equal(f.vectors(1, 0, []int32{5}), stored(f.config, enginetest.Floats(t, keys[0]), 4, config.HeadDim))
					f.equal(f.vectors(1, 1, []int32{5}), stored(f.config, enginetest.Floats(t, values[0]), 4, config.ValueDim))
				}
			})
		}
	}
}

func TestStaticScales(t *testing.T) {
	config := small(2)
	config.Scales = paged.Scales{Keys: []float32{1, 2, 4, 0.5}, Values: []float32{2, 4}}
	f := newFixture(t, config)
	seq := f.sequence(1, 2, 3, 4)
	f.expect(seq, 1, 2, 3, 4)

	// rawKeys requires that layer 1 stores token 1 divided by these scales.
	rawKeys := func(heads ...float32) {
		keys, _ := f.Layer(1).Tensors()
		want := f.vectors(1, 0, []int32{1})
		for i := range want {
			want[i] /= heads[i/config.HeadDim]
		}
		f.equal(want, stored(f.config, enginetest.Floats(t, keys[0]), 0, config.HeadDim))
	}
	rawKeys(4, 0.5)

	next := paged.Scales{Keys: []float32{0.25}, Values: []float32{1}}
	require.ErrorContains(t, f.SetScales(t.Context(), next), "1 blocks are in use")
	f.free(seq)
	require.ErrorContains(t, f.SetScales(t.Context(), next), "1 are cached")
	f.Evict()
	require.ErrorIs(t, f.SetScales(t.Context(), paged.Scales{Keys: []float32{1}}), engine.ErrInvalid)
	require.Equal(t, config.Scales, f.Config().Scales)
	require.NoError(t, f.SetScales(t.Context(), next))
	assert.Equal(t, next, f.Config().Scales)
	f.expect(f.sequence(1), 1)
	rawKeys(0.25, 0.25)

	assert.ErrorIs(t, newFixture(t, small(1)).SetScales(t.Context(), next), engine.ErrInvalid)
}

func TestCalibrateNeedsObservations(t *testing.T) {
	blind, err := scaling.New(engine.E4M3)
	require.NoError(t, err)
	for cause, metas := range map[string][]*scaling.Meta{"no key meta": nil, "is nil (key meta 0)": {nil}, "only zeros": {blind}} {
		_, err := paged.Calibrate(t.Context(), engine.E4M3, metas, metas)
		assert.ErrorContains(t, err, cause)
	}
}

func TestWindowKeepsMemoryFlat(t *testing.T) {
	config := small(10)
	config.Windows, config.WindowBlocks = []int{6, 0}, 3
	f := newFixture(t, config)
	seq := f.NewSequence()
	for tag := range int32(40) {
		f.add(seq, tag)
	}
	f.expect(seq, count(0, 40)...)
	assert.Equal(t, []int{8, 40, 0}, []int{seq.Held(0), seq.Held(1), seq.Held(2)})

	k, v := f.empty(0, 9)
	require.ErrorIs(t, f.submit(func(rec *engine.Recording) { seq.Export(rec, 0, k, v) }), paged.ErrReleased)
	_, err := f.Append(seq.Tokens(0).Queries(4))
	require.ErrorIs(t, err, paged.ErrReleased)
	require.ErrorIs(t, seq.Truncate(36), paged.ErrReleased)
	require.NoError(t, seq.Truncate(37))
	f.expect(seq, count(0, 37)...)
}

func TestImport(t *testing.T) {
	config := small(4)
	config.Windows = []int{4, 0}
	f := newFixture(t, config)
	tags := count(0, 10)
	tensors := func(from0, from1 int) (keys, values []*engine.Tensor) {
		k0, v0 := f.dense(0, tags[from0:])
		k1, v1 := f.dense(1, tags[from1:])
		return []*engine.Tensor{k0, k1}, []*engine.Tensor{v0, v1}
	}
	for _, from := range []int{0, 7} {
		keys, values := tensors(from, 0)
		seq, err := f.Import(t.Context(), 10, keys, values)
		require.NoError(t, err)
		f.expect(f.add(seq, 10), count(0, 11)...)
		f.free(seq)
	}

	f.free(f.sequence(count(50, 66)...)) // a failed import must not evict these
	before := f.Stats()
	for _, from := range [][2]int{{8, 0}, {0, 1}} {
		keys, values := tensors(from[0], from[1])
		_, err := f.Import(t.Context(), 10, keys, values)
		require.ErrorIs(t, err, engine.ErrInvalid)
	}
	keys, values := tensors(0, 0)
	_, err := f.Import(t.Context(), 9, keys, values)
	require.ErrorIs(t, err, engine.ErrInvalid)
	_, err = f.Import(t.Context(), 10, keys[:1], values)
	require.ErrorIs(t, err, engine.ErrInvalid)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = f.Import(cancelled, 10, keys, values)
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, keys[1].Close())
	_, err = f.Import(t.Context(), 10, keys, values)
	require.ErrorIs(t, err, engine.ErrClosed)
	assert.Equal(t, before, f.Stats())
}

func TestClosedCache(t *testing.T) {
	f := newFixture(t, small(2))
	seq := f.sequence(1)
	batch := f.begin([]int32{2}, f.NewSequence().Tokens(1))
	k, v := f.empty(0, 1)
	require.NoError(t, f.Close())
	_, appendErr := f.Append(seq.Tokens(1))
	_, forkErr := seq.Fork()
	_, swapErr := seq.SwapOut(t.Context())
	writeErr := f.submit(func(rec *engine.Recording) { f.Layer(0).Write(rec, batch, k, v) })
	for i, err := range []error{appendErr, forkErr, swapErr, writeErr, batch.Commit(), seq.Truncate(0), f.Reorder(nil, nil)} {
		assert.ErrorIs(t, err, engine.ErrClosed, i)
	}
}

func TestGoroutinesShareACache(t *testing.T) {
	f := newFixture(t, small(64))
	prompt := f.sequence(count(0, 6)...)
	var wg sync.WaitGroup
	for worker := range int32(4) {
		wg.Go(func() {
			t.Run(fmt.Sprint(worker), func(t *testing.T) {
				f := &fixture{f.Cache, t, f.dev, f.config}
				for range 5 {
					own := count(100*worker, 100*worker+5)
					seq := f.add(f.fork(prompt), own...)
					swapped, err := seq.SwapOut(t.Context())
					require.NoError(t, err)
					seq, err = f.SwapIn(t.Context(), swapped)
					require.NoError(t, err)
					f.expect(seq, slices.Concat(count(0, 6), own)...)
					f.free(seq)
				}
			})
		})
	}
	wg.Wait()
	assert.Equal(t, 2, f.Stats().Used)
}
