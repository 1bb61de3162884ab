package attention_test

import (
	"math"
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

// These tests are small inputs that broke other attention libraries.

var (
	nan      = float32(math.NaN())
	minusInf = float32(math.Inf(-1))
)

// A rig has one head and zero queries, so an output is the mean of the visible
// values. Each token's key and value repeat one number.
type rig struct {
	t     *testing.T
	dev   *engine.Device
	cache *paged.Cache
	attn  *attention.Attention
	dim   int

	options []attention.PlanOption
	mask    *engine.Tensor
	lse     []float32 // of the last step
}

func newRig(t *testing.T, dev *engine.Device, cache paged.Config, masking attention.Masking) *rig {
	r := &rig{t: t, dev: dev, dim: max(cache.HeadDim, 8)}
	cache.Layers, cache.KVHeads, cache.HeadDim = 1, 1, r.dim
	if cache.BlockSize == 0 {
		cache.BlockSize = 16
	}
	var err error
	r.cache, err = paged.New(dev, cache)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.cache.Close()) })
	r.attn, err = attention.New(dev, attention.Config{QHeads: 1, HeadDim: r.dim, Scale: 1, Masking: masking})
	require.NoError(t, err)
	return r
}

func (r *rig) tokens(values []float32) *engine.Tensor {
	rows := make([]float32, 0, len(values)*r.dim)
	for _, v := range values {
		rows = append(rows, slices.Repeat([]float32{v}, r.dim)...)
	}
	return enginetest.Tensor(r.t, r.dev, engine.F32, rows, len(values), r.dim)
}

// step appends tokens with these values, and returns each query's output.
func (r *rig) step(values []float32, extents ...paged.Extent) []float32 {
	r.t.Helper()
	batch, err := r.cache.Append(extents...)
	require.NoError(r.t, err)
	plan, err := r.attn.Plan(batch, r.options...)
	require.NoError(r.t, err)
	queries := 0
	for i := range batch.Len() {
		queries += batch.Entry(i).Queries
	}
	unset := slices.Repeat([]float32{nan}, queries)
	args := attention.Args{
		Layer: r.cache.Layer(0), Q: r.tokens(make([]float32, queries)), K: r.tokens(values), V: r.tokens(values),
		Out: r.tokens(unset), LSE: enginetest.Tensor(r.t, r.dev, engine.F32, unset, queries, 1), Mask: r.mask,
	}
	enginetest.Run(r.t, r.dev, func(rec *engine.Recording) { r.attn.Forward(rec, plan, args) })
	require.NoError(r.t, batch.Commit())

	r.lse = enginetest.Floats(r.t, args.LSE)
	outputs := make([]float32, 0, queries)
	for row := range slices.Chunk(enginetest.Floats(r.t, args.Out), r.dim) {
		require.Len(r.t, slices.Compact(row), 1, "a row's elements differ")
		outputs = append(outputs, row[0])
	}
	return outputs
}

func count(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i)
	}
	return values
}

// forEachType runs a test for each cache type, with one query (decode) and with many (prefill).
func forEachType(t *testing.T, test func(t *testing.T, dtype engine.DType, queries int)) {
	types := []engine.DType{engine.F16, engine.E4M3, engine.F32, engine.BF16, engine.E5M2}
	if testing.Short() {
		types = types[:3]
	}
	for _, dtype := range types {
		t.Run(dtype.String(), func(t *testing.T) {
			t.Parallel()
			test(t, dtype, 1)
			test(t, dtype, 20)
		})
	}
}

func repeat(value float32, n int) []float32 { return slices.Repeat([]float32{value}, n) }

func TestStaleBlockTail(t *testing.T) {
	forEachType(t, func(t *testing.T, dtype engine.DType, queries int) {
		r := newRig(t, enginetest.Device(t), paged.Config{Type: dtype, Blocks: 1}, attention.NoMasking)
		stale := r.cache.NewSequence()
		r.step(repeat(nan, 16), stale.Tokens(16).Queries(0))
		require.NoError(t, stale.Free())
		assert.Equal(t, repeat(1, queries), r.step([]float32{1}, r.cache.NewSequence().Tokens(1).Queries(queries)))
	})
}

func TestEmptySequence(t *testing.T) {
	forEachType(t, func(t *testing.T, dtype engine.DType, queries int) {
		r := newRig(t, enginetest.Device(t), paged.Config{Type: dtype, Blocks: 1}, attention.NoMasking)
		got := r.step([]float32{3}, r.cache.NewSequence().Tokens(1).Queries(queries), r.cache.NewSequence().Tokens(0).Queries(queries))
		assert.Equal(t, append(repeat(3, queries), repeat(0, queries)...), got)
		assert.Equal(t, repeat(minusInf, queries), r.lse[queries:])
	})
}

func TestEmptySplit(t *testing.T) {
	forEachType(t, func(t *testing.T, dtype engine.DType, queries int) {
		r := newRig(t, enginetest.Device(t), paged.Config{Type: dtype, Blocks: 1}, attention.NoMasking)
		r.options = append(r.options, attention.Splits(8))
		got := r.step([]float32{3}, r.cache.NewSequence().Tokens(1).Queries(queries), r.cache.NewSequence().Tokens(0).Queries(1))
		assert.Equal(t, append(repeat(3, queries), 0), got)
		assert.Equal(t, minusInf, r.lse[queries])
	})
}

func TestCopyOnWrite(t *testing.T) {
	forEachType(t, func(t *testing.T, dtype engine.DType, queries int) {
		r := newRig(t, enginetest.Device(t), paged.Config{Type: dtype, Blocks: 2}, attention.NoMasking)
		a := r.cache.NewSequence()
		r.step([]float32{2}, a.Tokens(1))
		b, err := a.Fork()
		require.NoError(t, err)
		got := r.step([]float32{4, 8}, a.Tokens(1).Queries(queries), b.Tokens(1).Queries(queries))
		assert.InDeltaSlice(t, append(repeat(3, queries), repeat(5, queries)...), got, 1e-6)
	})
}

func TestNaNInASequenceShows(t *testing.T) {
	forEachType(t, func(t *testing.T, dtype engine.DType, queries int) {
		r := newRig(t, enginetest.Device(t), paged.Config{Type: dtype, Blocks: 1}, attention.NoMasking)
		a := r.cache.NewSequence()
		r.step([]float32{1, nan}, a.Tokens(2).Queries(0))
		batch, err := r.cache.Append(a.Tokens(0).Queries(queries))
		require.NoError(t, err)
		plan, err := r.attn.Plan(batch)
		require.NoError(t, err)
		args := attention.Args{
			Layer: r.cache.Layer(0), Q: r.tokens(repeat(1, queries)), Out: r.tokens(repeat(0, queries)),
			LSE: enginetest.Tensor(t, r.dev, engine.F32, nil, queries, 1),
		}
		enginetest.Run(t, r.dev, func(rec *engine.Recording) { r.attn.Forward(rec, plan, args) })
		assert.True(t, math.IsNaN(float64(enginetest.Floats(t, args.Out)[0])))
	})
}

func TestHiddenTileOrRow(t *testing.T) {
	for _, queries := range []int{1, 20} {
		r := newRig(t, enginetest.Device(t), paged.Config{Blocks: 9}, attention.Symmetric)
		r.mask = enginetest.Tensor(t, r.dev, engine.U8, nil, 1, 129)
		mask, a := make([]byte, 129), r.cache.NewSequence()
		mask[128] = 1
		require.NoError(t, r.mask.Upload(t.Context(), mask))
		assert.Equal(t, repeat(128, queries), r.step(count(129), a.Tokens(129).Queries(queries)))

		require.NoError(t, r.mask.Upload(t.Context(), make([]byte, 129)))
		assert.Equal(t, repeat(0, queries), r.step(nil, a.Tokens(0).Queries(queries)))
		assert.Equal(t, repeat(minusInf, queries), r.lse)
	}
}

func TestSubgroupWidth(t *testing.T) {
	r := newRig(t, enginetest.Device(t), paged.Config{HeadDim: 64, Blocks: 5}, attention.Causal)
	a := r.cache.NewSequence()
	r.step(count(65), a.Tokens(65).Queries(0))
	for _, lanes := range []int{0, 4, 16, 32, 64} {
		var err error
		r.attn, err = attention.Instantiate(r.dev, attention.Tuned, r.attn.Config(), attention.Options{"lanes": lanes})
		require.NoError(t, err)
		assert.InDelta(t, 32, r.step(nil, a.Tokens(0).Queries(1))[0], 1e-5, "%d lanes", lanes)
	}
}

func TestFP8Rounding(t *testing.T) {
	one := []float32{1}
	r := newRig(t, enginetest.Device(t), paged.Config{Type: engine.E4M3, Blocks: 6, Scales: paged.Scales{Keys: one, Values: one}}, attention.Causal)
	var extents []paged.Extent
	for range 6 {
		extents = append(extents, r.cache.NewSequence().Tokens(1))
	}
	assert.Equal(t, []float32{256, 288, 16, 20, 448, -448}, r.step([]float32{256, 288, 17, 19, 1000, -1000}, extents...))
}

// Both ways of widening FP8 must read every finite code, denormals too.
func TestEveryFP8Code(t *testing.T) {
	one := []float32{1}
	for _, dtype := range []engine.DType{engine.E4M3, engine.E5M2} {
		codes := enginetest.Tensor(t, enginetest.Device(t), dtype, nil, 256)
		bytes := make([]byte, 256)
		for i := range bytes {
			bytes[i] = byte(i)
		}
		require.NoError(t, codes.Upload(t.Context(), bytes))
		values := slices.DeleteFunc(enginetest.Floats(t, codes), func(v float32) bool { return v-v != 0 })
		for _, exact := range []bool{false, true} {
			r := newRig(t, codes.Device(), paged.Config{Type: dtype, Blocks: 256, Scales: paged.Scales{Keys: one, Values: one}}, attention.Causal)
			var err error
			r.attn, err = attention.Instantiate(r.dev, attention.Tuned, r.attn.Config(), attention.Options{"fast_unpack": !exact})
			require.NoError(t, err)
			var extents []paged.Extent
			for range values {
				extents = append(extents, r.cache.NewSequence().Tokens(1))
			}
			assert.InDeltaSlice(t, values, r.step(values, extents...), 0, "%v, exact %v", dtype, exact)
		}
	}
}

func TestBeamReorder(t *testing.T) {
	r := newRig(t, enginetest.Device(t), paged.Config{Blocks: 3}, attention.Causal)
	beams := []*paged.Sequence{r.cache.NewSequence(), r.cache.NewSequence(), r.cache.NewSequence()}
	r.step([]float32{1, 2, 3}, beams[0].Tokens(1), beams[1].Tokens(1), beams[2].Tokens(1))
	require.NoError(t, r.cache.Reorder(beams, []int{2, 0, 0}))
	assert.Equal(t, []float32{3, 1, 1}, r.step(nil, beams[0].Tokens(0).Queries(1), beams[1].Tokens(0).Queries(1), beams[2].Tokens(0).Queries(1)))
}

func TestKeepingATreesPath(t *testing.T) {
	r := newRig(t, enginetest.Device(t), paged.Config{Blocks: 1}, attention.Causal)
	a := r.cache.NewSequence()
	r.step([]float32{1}, a.Tokens(1))

	batch, err := r.cache.Append(a.Tokens(4))
	require.NoError(t, err)
	plan, err := r.attn.Plan(batch, attention.Trees(attention.Tree{Parents: []int{-1, -1, 0, 1}}))
	require.NoError(t, err)
	values, out := r.tokens([]float32{3, 5, 8, 12}), r.tokens(repeat(nan, 4))
	enginetest.Run(t, r.dev, func(rec *engine.Recording) {
		r.attn.Forward(rec, plan, attention.Args{Layer: r.cache.Layer(0), Q: r.tokens(repeat(0, 4)), K: values, V: values, Out: out})
		batch.Keep(rec, 0, []int{1, 3})
	})
	require.NoError(t, batch.Commit())
	assert.InDeltaSlice(t, enginetest.Floats(t, r.tokens([]float32{2, 3, 4, 6})), enginetest.Floats(t, out), 1e-6)
	assert.InDelta(t, (1+5+12+2)/4.0, r.step([]float32{2}, a.Tokens(1))[0], 1e-6)
}

func TestDispatchLimit(t *testing.T) {
	const sequences = 100_000
	r := newRig(t, enginetest.Device(t), paged.Config{Type: engine.F32, BlockSize: 1, Blocks: sequences}, attention.Causal)
	extents := make([]paged.Extent, sequences)
	for i := range extents {
		extents[i] = r.cache.NewSequence().Tokens(1)
	}
	assert.True(t, slices.Equal(count(sequences), r.step(count(sequences), extents...)), "each row is its own value")
}

// reserve takes the pool's first blocks, without writing to them.
func (r *rig) reserve(blocks int) {
	batch, err := r.cache.Append(r.cache.NewSequence().Tokens(blocks * r.cache.Config().BlockSize))
	require.NoError(r.t, err)
	require.NoError(r.t, batch.Commit())
}

func TestBindingLimit(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	blocks := int(dev.Info().Limits.BindingBytes/(16*64*4)) + 1
	r := newRig(t, dev, paged.Config{Type: engine.F32, HeadDim: 64, Blocks: blocks}, attention.Causal)
	r.reserve(blocks - 1)
	assert.Equal(t, []float32{3}, r.step([]float32{3}, r.cache.NewSequence().Tokens(1)))
}

// The pool is as large as the heap allows, up to keys and values that each pass
// 2^32 bytes. Only the blocks in use are ever touched.
func TestOffsetOverflow(t *testing.T) {
	const blockBytes = 1024 * 64 * 4
	dev := enginetest.Open(t, engine.Options{})
	size := min(dev.Info().Memory*3/8, 1<<32+2*blockBytes)
	r := newRig(t, dev, paged.Config{Type: engine.F32, HeadDim: 64, BlockSize: 1024, Blocks: int(size / blockBytes)}, attention.Causal)
	var extents []paged.Extent
	for _, offset := range []int64{0, min(1<<31, size/2), size - blockBytes} {
		r.reserve(int(offset/blockBytes) - r.cache.Stats().Used)
		a := r.cache.NewSequence()
		r.step([]float32{float32(len(extents) + 1)}, a.Tokens(1).Queries(0))
		extents = append(extents, a.Tokens(0).Queries(1))
	}
	assert.Equal(t, []float32{1, 2, 3}, r.step(nil, extents...))
}

// Lavapipe silently cuts a loop short after 65,535 passes, so the only value
// that counts comes last in the longest context.
func TestLongestContext(t *testing.T) {
	const keys = 1 << 20
	r := newRig(t, enginetest.Device(t), paged.Config{Type: engine.F32, Blocks: keys / 16}, attention.NoMasking)
	r.options = append(r.options, attention.Splits(1))
	values, a := make([]float32, keys), r.cache.NewSequence()
	values[keys-1] = keys
	assert.InDelta(t, 1, r.step(values, a.Tokens(keys).Queries(1))[0], 1e-5)
	assert.InDeltaSlice(t, repeat(1, 20), r.step(nil, a.Tokens(0).Queries(20)), 1e-5)
}

func TestBatchInvariance(t *testing.T) {
	dev := enginetest.Device(t)
	config := small
	config.Deterministic = true
	own := []paged.Entry{appended(1024, 1), appended(4100, 30)}
	var want []float32
	for _, others := range [][]paged.Entry{nil, {appended(0, 1)}, {appended(0, 17), appended(9000, 1)}, {appended(0, 130), appended(3, 64)}} {
		// The same seed and the same leading sequences draw the same data.
		tr := newTrial(t, dev, trial.Case{Config: config, Sequences: append(slices.Clone(own), others...), LSE: true})
		require.NoError(t, tr.Run(t.Context()))
		got := enginetest.Floats(t, tr.Args.Out)[:31*config.QHeads*config.HeadDim]
		if want == nil {
			want = got
		}
		assert.Equal(t, want, got, "beside %v", others)
	}
}

// Left padding, as a finite bias, fills whole splits. Their weights overflow if
// the driver fuses the reduction's multiplication into its subtraction.
func TestSplitsUnderAHugeFiniteBias(t *testing.T) {
	const keys, padding = 128, 96
	r := newRig(t, enginetest.Device(t), paged.Config{Blocks: 1}, attention.Causal)
	plan, err := r.attn.PlanLengths([]paged.Entry{{New: keys, Queries: 1}}, attention.Splits(4))
	require.NoError(t, err)
	values, out := r.tokens(count(keys)), r.tokens([]float32{nan})
	for _, low := range []float32{-1e9, -1e12, -3e20, -1e30, -math.MaxFloat32} {
		bias := enginetest.Tensor(t, r.dev, engine.F32, append(repeat(low, padding), repeat(0, keys-padding)...), 1, 1, keys)
		enginetest.Run(t, r.dev, func(rec *engine.Recording) {
			r.attn.Forward(rec, plan, attention.Args{Q: r.tokens([]float32{0}), K: values, V: values, Bias: bias, Out: out})
		})
		assert.InDeltaSlice(t, repeat((padding+keys-1)/2.0, r.dim), enginetest.Floats(t, out), 1e-4, "a bias of %g", low)
	}
}
