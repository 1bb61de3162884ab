package selfcheck

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/onhost"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/attention/internal/scratch"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/internal/tuning"
	"github.com/vkattn/vkattn/paged"
)

// staticScale is a sample's k_scale and v_scale.
const staticScale = 0x1p-4

// A sample is a small step on random values, whose tensors have the types and the
// alignment of a real call's, so that it runs the same pipelines.
type sample struct {
	dev      *engine.Device
	random   *rand.Rand
	call     forward.Call
	out      *engine.Tensor
	problems []*reference.Problem

	cache   *paged.Cache
	centres []float32
	tensors []*engine.Tensor
	err     error // of the first tensor that could not be made
}

// newSample returns a sample that must be closed, even with an error.
func newSample(ctx context.Context, like *forward.Stored, c *Chain) (*sample, error) {
	s := &sample{dev: like.Store.Device(), random: rand.New(rand.NewPCG(1, uint64(c.Kernel)))}
	s.call = forward.Call{Formula: tamed(like.Formula, c.Kernels.Spec.ALiBi), Plan: &forward.Plan{}, DenseStride: like.DenseStride}
	format := like.Store.Format()
	entries := entriesFor(c, like.Dense != nil || c.dealt && like.Pools.Table == nil)
	var batch *paged.Batch
	switch {
	case like.Plan.Batch != nil:
		batch = s.openBatch(format, entries)
	case like.Dense != nil:
		shape := like.Dense.Shape()
		shape[1] = len(entries)
		s.call.Dense = s.tensor(like.Dense.Type(), c.Kernels.Spec.Store.Aligned, shape...)
	case c.dealt:
		s.makePools(ctx, &like.Pools, c.Kernels.Spec.Store.Aligned, entries)
	}
	if s.err != nil {
		return s, s.err
	}
	plan := s.call.Plan
	plan.Reset(batch, len(entries), func(i int) paged.Entry { return entries[i] }, forward.PlanOptions{})
	s.call.Queries, s.call.Fresh = forward.Packing{Starts: plan.QueryStarts}, forward.Packing{Starts: plan.NewStarts}
	if last := len(entries) - 1; c.Kernels.Spec.Tree {
		plan.Trees = make([][]schedule.Node, len(entries))
		plan.Trees[last] = siblings(entries[last])
	}

	q := s.uploadQueries(ctx, &c.Kernels.Spec)
	s.uploadScores(ctx, &c.Kernels.Spec)
	keys, values := s.uploadTokens(ctx, c)
	if s.err != nil {
		return s, s.err
	}
	inputs, err := onhost.Download(ctx, &s.call, q)
	if err != nil {
		return s, err
	}
	static := float32(0)
	if format.Scales == kvstore.StaticScales {
		static = staticScale
	}
	for i := range entries {
		p, from, to := inputs.Problem(i), plan.NewStarts[i]*format.Heads, plan.NewStarts[i+1]*format.Heads
		p.K = reference.StoreKeys(format.Type(), keys[from*p.Dim:to*p.Dim], p.Dim, static, s.centres)
		p.V = reference.Store(format.Type().Values(), values[from*p.ValueDim:to*p.ValueDim], p.ValueDim, static)
		s.problems = append(s.problems, p)
	}
	return s, nil
}

// tamed returns f with ordinary values for all that is not compiled into a pipeline.
func tamed(f *forward.Formula, alibi bool) *forward.Formula {
	tame := *f
	tame.Scale, tame.Deterministic = float32(1/math.Sqrt(float64(f.Heads.KeyDim))), false
	if f.Softcap > 0 {
		tame.Softcap = 5
	}
	if f.HasWindow() {
		tame.Window = schedule.Reach{Behind: 100, Ahead: 100}
	}
	if alibi {
		tame.Slopes = slices.Repeat([]float32{0.01}, f.Heads.Query)
	}
	return &tame
}

// entriesFor returns sequences of several tiles with ragged ends, which all go to
// the chain's kernel. They are shorter where a token is large.
func entriesFor(c *Chain, dense bool) []paged.Entry {
	const mostKeys, leastKeys, mostElements = 333, 37, 1 << 19
	g := c.Kernels.Geometry
	affordable := mostElements / (g.Heads.KV * (g.Heads.KeyDim + g.Heads.ValueDim))
	keys, queries := min(max(affordable, leastKeys), mostKeys), 1
	if c.Kernel == geometry.Decode && c.Reduction == schedule.Wide { // so that none of its splits is empty
		keys = max(keys, min(schedule.SplitGrain*(g.Reduce.MostSplits()+1), 5*affordable))
	}
	if c.Kernel == geometry.Prefill {
		queries = max(kernel.CeilDiv(keys/2, g.Heads.Group()), min(g.AtomTokens+3, keys/2))
		for g.KernelFor(queries) != geometry.Prefill && queries < mostKeys {
			queries++
		}
	}
	if dense { // a sequence may be large, so there is only one
		return []paged.Entry{{New: min(keys, c.Kernels.Spec.Store.BlockSize), Queries: queries}}
	}
	return []paged.Entry{{New: keys, Queries: queries}, {New: queries, Queries: queries}}
}

// siblings returns a tree whose tokens see only themselves, or nil if the entry cannot be one.
func siblings(e paged.Entry) (tree []schedule.Node) {
	for token := 0; token < e.New && e.New == e.Queries; token++ {
		tree = append(tree, schedule.Node{Parent: -1, Enter: token, Leave: token + 1})
	}
	return tree
}

func (s *sample) openBatch(f kvstore.Format, entries []paged.Entry) (batch *paged.Batch) {
	config := paged.Config{
		Layers: 1, KVHeads: f.Heads, HeadDim: f.KeyDim, ValueDim: f.ValueDim,
		Type: f.Type(), Layout: paged.Layout(f.Layout), BlockSize: f.BlockSize,
	}
	for _, e := range entries {
		config.Blocks += kernel.CeilDiv(e.New, f.BlockSize)
	}
	if f.Scales == kvstore.StaticScales {
		config.Scales = paged.Scales{Keys: []float32{staticScale}, Values: []float32{staticScale}}
	}
	if f.Centred {
		s.centres = s.noise(f.Heads*f.KeyDim, 0.5)
		config.KeyCentres = [][]float32{s.centres}
	}
	if s.cache, s.err = paged.New(s.dev, config); s.err != nil {
		return nil
	}
	var extents []paged.Extent
	for _, e := range entries {
		extents = append(extents, s.cache.NewSequence().Tokens(e.New).Queries(e.Queries))
	}
	s.call.Layer = s.cache.Layer(0)
	batch, s.err = s.cache.Append(extents...)
	return batch
}

// makePools gives the sequences every other block, last first, if the call has a table.
func (s *sample) makePools(ctx context.Context, like *forward.Pools, aligned bool, entries []paged.Entry) {
	longest := 1
	for _, e := range entries {
		longest = max(longest, e.New)
	}
	width := kernel.CeilDiv(longest, like.BlockSize())
	blocks := make([]int32, len(entries)*width)
	for i := range blocks {
		blocks[i] = int32(len(blocks) - 1 - i%width*len(entries) - i/width)
	}
	pool := func(t *engine.Tensor) *engine.Tensor {
		shape := t.Shape()
		shape[0] = len(blocks)
		if !like.HeadsFirst {
			shape[1] = like.BlockSize()
		}
		return s.tensor(t.Type(), aligned, shape...)
	}
	s.call.Pools = forward.Pools{Keys: pool(like.Keys), Values: pool(like.Values), HeadsFirst: like.HeadsFirst}
	if like.Table == nil {
		return
	}
	s.call.Pools.Table = s.tensor(engine.I32, true, len(entries), width)
	if s.err == nil {
		s.err = s.call.Pools.Table.SetInts(ctx, blocks)
	}
}

// tensor makes a tensor that lasts until close, or returns nil after an error.
func (s *sample) tensor(dtype engine.DType, aligned bool, shape ...int) (t *engine.Tensor) {
	skip, n := 1, 1
	if aligned {
		skip = 0
	}
	for _, size := range shape {
		n *= size
	}
	if s.err == nil {
		t, s.err = s.dev.NewTensor(dtype, skip+n)
	}
	if s.err == nil {
		s.tensors = append(s.tensors, t)
		t, s.err = t.Slice(skip, skip+n)
	}
	if s.err == nil {
		t, s.err = t.Reshape(shape...)
	}
	return t
}

// upload makes a tensor of values, and rounds those as it holds them.
func (s *sample) upload(ctx context.Context, dtype engine.DType, aligned bool, values []float32) *engine.Tensor {
	for i, x := range values {
		values[i] = reference.Round(dtype, x)
	}
	t := s.tensor(dtype, aligned, len(values))
	if s.err == nil {
		s.err = t.SetFloats(ctx, values)
	}
	return t
}

func (s *sample) noise(n int, amplitude float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = amplitude * (2*s.random.Float32() - 1)
	}
	return values
}

func rowsOf(t *engine.Tensor, dtype engine.DType, heads, dim int) kvstore.Rows {
	return kvstore.Rows{Range: forward.RangeOf(t), Type: dtype, Stride: heads * dim, Dim: dim}
}

// uploadQueries also makes the outputs.
func (s *sample) uploadQueries(ctx context.Context, spec *forward.Spec) *engine.Tensor {
	c, h := &s.call, &s.call.Formula.Heads
	rows := c.Queries.Rows() * h.Query
	q := s.upload(ctx, spec.QueryType, spec.QueryAligned, s.noise(rows*h.KeyDim, 4))
	s.out = s.tensor(spec.Result.Type, spec.Result.Aligned, rows*h.ValueDim)
	c.Q, c.Out = rowsOf(q, spec.QueryType, h.Query, h.KeyDim), rowsOf(s.out, spec.Result.Type, h.Query, h.ValueDim)
	if spec.Result.LSE {
		c.LSE = s.tensor(engine.F32, true, rows)
	}
	return q
}

func (s *sample) uploadScores(ctx context.Context, spec *forward.Spec) {
	c, heads := &s.call, s.call.Formula.Heads.Query
	keys := c.Plan.MostNew
	scores := c.Queries.Rows() * keys
	if spec.Result.SinkType != 0 {
		c.Sinks = s.upload(ctx, spec.Result.SinkType, true, s.noise(heads, 4))
	}
	if spec.RelativeType != 0 {
		c.RelativeBias = s.upload(ctx, spec.RelativeType, true, s.noise(c.Formula.Relative.Buckets*heads, 2))
	}
	if spec.BiasType != 0 {
		c.Bias = forward.Scores{Tensor: s.upload(ctx, spec.BiasType, true, s.noise(scores, 2)), Row: keys, Keys: keys}
	}
	if spec.Mask {
		c.Mask = forward.Scores{Tensor: s.tensor(engine.U8, true, scores), Row: keys, Keys: keys}
		shown := make([]byte, scores)
		for i := range shown {
			shown[i] = byte(s.random.IntN(4))
		}
		if s.err == nil {
			s.err = c.Mask.Tensor.Upload(ctx, shown)
		}
	}
}

// uploadTokens returns the keys, rotated, and the values. The keys are chosen so
// that, once rotated, they lie next to numbers that every float type holds: the
// device and the host then round them alike.
func (s *sample) uploadTokens(ctx context.Context, chain *Chain) (rotated, values []float32) {
	c, h, rope := &s.call, &s.call.Formula.Heads, onhost.Rope(&s.call)
	var positions []int // of each vector
	for i := range c.Plan.Len() {
		q := c.Plan.Sequence(i)
		for token := range q.New {
			if q.Tree != nil {
				token = q.Tree[token].Offset
			}
			positions = append(positions, slices.Repeat([]int{token}, h.KV)...)
		}
	}
	turn := func(vectors []float32, direction int) (turned []float32) {
		for i, position := range positions {
			for _, x := range rope.Rotate(vectors[i*h.KeyDim:][:h.KeyDim], direction*position) {
				turned = append(turned, float32(x))
			}
		}
		return turned
	}
	wanted := make([]float32, len(positions)*h.KeyDim)
	for i := range wanted {
		wanted[i] = []float32{-0.75, -0.625, -0.5, 0.5, 0.625, 0.75}[s.random.IntN(6)]
	}
	keys, values := turn(wanted, -1), s.noise(len(positions)*h.ValueDim, 1)
	for i := range values { // neighbouring vectors then need different scales
		values[i] /= float32(int(1) << (i / h.ValueDim % 3))
	}
	c.K = rowsOf(s.upload(ctx, chain.keyType, chain.rowsAligned, keys), chain.keyType, h.KV, h.KeyDim)
	c.V = rowsOf(s.upload(ctx, chain.valueType, true, values), chain.valueType, h.KV, h.ValueDim)
	return turn(keys, 1), values
}

// adoptKeys follows a run. The device's RoPE differs from the host's in the last bits, and
// integer keys may then get other codes. So the problems take the device's, if those are close.
func (s *sample) adoptKeys(ctx context.Context) error {
	store, batch := kvstore.Layer(s.call.Layer).Store(), s.call.Plan.Batch
	if batch == nil || s.call.Formula.Rotary.Dim == 0 || !store.Format().Codecs.Keys.IsInteger() {
		return nil
	}
	for i, p := range s.problems {
		first, blocks := batch.Table(0, i)
		slots := make([]int32, p.Keys())
		kvstore.Table{First: first, Blocks: blocks, BlockSize: store.Format().BlockSize}.FillSlots(slots, 0)
		keys, _, err := store.Download(ctx, slots)
		if err != nil {
			return err
		}
		if !reference.RoundedAlike(store.Format().Type().Keys(), keys, p.K, p.Dim) {
			return fmt.Errorf("%w: the cache does not hold the keys that it was given", tuning.ErrFailed)
		}
		p.K = keys
	}
	return nil
}

// run runs the step with that many splits, over outputs that hold NaN.
func (s *sample) run(ctx context.Context, k forward.Kernels, splits int) (out, lse []float32, err error) {
	for _, t := range []*engine.Tensor{s.out, s.call.LSE} {
		if t != nil && err == nil {
			err = t.SetFloats(ctx, slices.Repeat([]float32{float32(math.NaN())}, t.Len()))
		}
	}
	pool, rec := &scratch.Pool{Device: s.dev}, s.dev.Record()
	defer pool.Reset()
	rec.Fail(err)
	s.call.Plan.Splits = [geometry.Kernels]int{splits, splits}
	rec.Fail(record(rec, &s.call, k, pool))
	err = errors.Join(rec.Submit(ctx), rec.Close())
	if err == nil {
		out, err = s.out.Floats(ctx)
	}
	if err == nil && s.call.LSE != nil {
		lse, err = s.call.LSE.Floats(ctx)
	}
	return out, lse, err
}

func record(rec *engine.Recording, c *forward.Call, k forward.Kernels, pool *scratch.Pool) error {
	stored, err := forward.Store(rec, c)
	if err != nil {
		return err
	}
	scheduled, err := forward.Schedule(&stored, k)
	if err != nil {
		return err
	}
	return forward.Dispatch(&scheduled, pool)
}

func (s *sample) close() error {
	var errs []error
	for _, t := range s.tensors {
		errs = append(errs, t.Close())
	}
	if s.cache != nil {
		errs = append(errs, s.cache.Close())
	}
	return errors.Join(errs...)
}
