package attention_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

// A poolCase is a step over Pools. A nil list is a tensor that is not given.
type poolCase struct {
	config           attention.Config
	impl             string
	options          attention.Options
	entries          []paged.Entry
	splits, capacity int

	dtype                  engine.DType // of every float tensor but the results
	blockSize, rows, width int          // a width of 0 means no table
	spareBlocks            int
	headsFirst, misaligned bool
	padded, slopes, bias   bool
	positions              int // rows of Cos and Sin, or 0 for frequencies

	lengths, index, padding []int32
	spoil                   func(table [][]int32)
	seed                    uint64
}

// A poolRig is a poolCase on the device. Its pools lie between guards, and all that
// the step should not read holds NaN.
type poolRig struct {
	poolCase
	t      *testing.T
	dev    *engine.Device
	random *rand.Rand
	attn   *attention.Attention
	plan   *attention.Plan
	args   attention.Args

	host           reference.Pools
	guarded        [2]*engine.Tensor // keys and values
	memory         [2][]float32      // what those should hold
	problems       []reference.Problem
	fresh          [2][]float32
	queryAt, newAt []int // the first row of each sequence
}

func newPoolRig(t *testing.T, dev *engine.Device, c poolCase) *poolRig {
	t.Helper()
	c.dtype, c.rows = cmp.Or(c.dtype, engine.F16), cmp.Or(c.rows, len(c.entries))
	r := &poolRig{poolCase: c, t: t, dev: dev, random: rand.New(rand.NewPCG(c.seed, 7))}
	var err error
	r.attn, err = attention.Instantiate(dev, cmp.Or(c.impl, attention.Tuned), c.config, c.options)
	require.NoError(t, err)
	r.config = r.attn.Config()
	r.plan, err = r.attn.PlanLengths(c.entries, attention.Splits(c.splits), attention.Capacity(c.capacity))
	require.NoError(t, err)
	r.makePools()
	r.makeTokens()
	r.makeProblems()
	r.fillPools()
	return r
}

func (r *poolRig) draw(n int, amplitude float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = reference.Round(r.dtype, amplitude*(2*r.random.Float32()-1))
	}
	return values
}

// tensor returns a view that starts one element into its memory, if the case is misaligned.
func (r *poolRig) tensor(dtype engine.DType, values []float32, shape ...int) *engine.Tensor {
	if !r.misaligned {
		return enginetest.Tensor(r.t, r.dev, dtype, values, shape...)
	}
	whole := enginetest.Tensor(r.t, r.dev, dtype, append([]float32{0}, values...), 1+len(values))
	return must(must(whole.Slice(1, whole.Len())).Reshape(shape...))
}

func (r *poolRig) ints(values []int32, shape ...int) *engine.Tensor {
	if values == nil {
		return nil
	}
	t := r.tensor(engine.I32, make([]float32, len(values)), shape...)
	require.NoError(r.t, t.SetInts(r.t.Context(), values))
	return t
}

func (r *poolRig) makePools() {
	c, n := &r.config, len(r.entries)
	r.host = reference.Pools{
		Blocks: r.rows*max(r.width, 1) + r.spareBlocks, BlockSize: r.blockSize, Heads: c.KVHeads, KeyDim: c.HeadDim, ValueDim: c.ValueDim,
		HeadsFirst: r.headsFirst, Lengths: slices.Clone(r.lengths), Index: r.index, Padding: r.padding, Room: max(r.width, 1) * r.blockSize,
	}
	if r.capacity > 0 && r.lengths != nil {
		r.host.Room = min(r.host.Room, r.capacity)
	}
	p := &r.args.Pools
	*p = attention.Pools{
		HeadsFirst: r.headsFirst, Lengths: r.ints(r.lengths, n), Index: r.ints(r.index, n), Padding: r.ints(r.padding, n),
		Refused: r.ints(slices.Repeat([]int32{7}, n), n),
	}
	if r.width > 0 {
		var table []int32
		for _, block := range r.random.Perm(r.host.Blocks)[:r.rows*r.width] {
			table = append(table, int32(block))
		}
		r.host.Table = slices.Collect(slices.Chunk(table, r.width))
		if r.spoil != nil {
			r.spoil(r.host.Table)
		}
		p.Table = r.ints(table, r.rows, r.width)
	}
	r.host.Keys, p.Keys = r.makePool(0, c.HeadDim)
	r.host.Values, p.Values = r.makePool(1, c.ValueDim)
}

func (r *poolRig) makePool(which, dim int) ([]float32, *engine.Tensor) {
	h := &r.host
	shape := []int{h.Blocks, h.BlockSize, h.Heads, dim}
	if r.headsFirst {
		shape[1], shape[2] = shape[2], shape[1]
	}
	block := h.BlockSize * h.Heads * dim
	guard, size := 8*min(block, 4096), h.Blocks*block
	if r.misaligned {
		guard++
	}
	r.memory[which] = slices.Repeat([]float32{nan}, size+2*guard)
	r.guarded[which] = enginetest.Tensor(r.t, r.dev, r.dtype, nil, size+2*guard)
	return r.memory[which][guard:][:size], must(must(r.guarded[which].Slice(guard, guard+size)).Reshape(shape...))
}

// layOut returns each sequence's first row, and the leading axes of a tensor.
func (r *poolRig) layOut(count func(paged.Entry) int) (starts, axes []int, rows int) {
	longest := 0
	for _, e := range r.entries {
		longest = max(longest, count(e))
	}
	for _, e := range r.entries {
		starts = append(starts, rows)
		rows += count(e)
		if r.padded {
			rows += longest + 1 - count(e)
		}
	}
	if r.padded {
		return starts, []int{len(r.entries), longest + 1}, rows
	}
	return starts, []int{rows}, rows
}

func (r *poolRig) makeTokens() {
	c := &r.config
	starts, axes, rows := r.layOut(func(e paged.Entry) int { return e.New })
	r.newAt, r.fresh = starts, [2][]float32{r.draw(rows*c.KVHeads*c.HeadDim, 1), r.draw(rows*c.KVHeads*c.ValueDim, 1)}
	r.args.K = r.tensor(r.dtype, r.fresh[0], append(axes, c.KVHeads, c.HeadDim)...)
	r.args.V = r.tensor(r.dtype, r.fresh[1], append(axes, c.KVHeads, c.ValueDim)...)
}

func (r *poolRig) makeProblems() {
	c, n, a := &r.config, len(r.entries), &r.args
	starts, axes, rows := r.layOut(func(e paged.Entry) int { return e.Queries })
	queries, slopes := r.draw(rows*c.QHeads*c.HeadDim, 6), r.draw(n*c.QHeads, 0.05)
	r.queryAt, a.Q = starts, r.tensor(r.dtype, queries, append(axes, c.QHeads, c.HeadDim)...)
	a.Out = r.tensor(engine.F32, make([]float32, rows*c.QHeads*c.ValueDim), append(axes, c.QHeads, c.ValueDim)...)
	a.LSE = r.tensor(engine.F32, make([]float32, rows*c.QHeads), append(axes, c.QHeads)...)
	shared := reference.Problem{
		QHeads: c.QHeads, KVHeads: c.KVHeads, Dim: c.HeadDim, ValueDim: c.ValueDim, Scale: float64(c.Scale), Softcap: float64(c.Softcap),
		Causal: c.Masking == attention.Causal, Window: c.Window, Behind: c.WindowBehind, Ahead: c.WindowAhead, Slopes: c.Slopes,
		Rope: reference.Rope{Freqs: reference.Freqs(c.RoPE.Theta, c.RoPE.Dim), Interleaved: c.Position == attention.RotateEveryOther},
	}
	if pairs := c.RoPE.Dim / 2; r.positions > 0 {
		shared.Rope.Cos, shared.Rope.Sin = r.draw(r.positions*pairs, 1), r.draw(r.positions*pairs, 1)
		a.Cos, a.Sin = r.tensor(r.dtype, shared.Rope.Cos, r.positions, pairs), r.tensor(r.dtype, shared.Rope.Sin, r.positions, pairs)
	}
	if t := c.Relative; t.Buckets > 0 {
		shared.Relative = reference.Relative{Table: r.draw(t.Buckets*c.QHeads, 2), Buckets: t.Buckets, MaxDistance: t.MaxDistance}
		a.RelativeBias = r.tensor(r.dtype, shared.Relative.Table, t.Buckets, c.QHeads)
	}
	if r.bias { // it covers fewer keys than the table
		r.host.Room--
		bias := r.draw(r.host.Room, 2)
		a.Bias, shared.Bias = r.tensor(r.dtype, bias, 1, 1, len(bias)), func(_, _, key int) float64 { return float64(bias[key]) }
	}
	if r.slopes {
		a.Slopes = r.tensor(engine.F32, slopes, n, c.QHeads)
	}
	for i, e := range r.entries {
		p := shared
		p.Q = queries[starts[i]*c.QHeads*c.HeadDim:][:e.Queries*c.QHeads*c.HeadDim]
		if r.slopes {
			p.Slopes = slopes[i*c.QHeads:]
		}
		r.problems = append(r.problems, p)
	}
}

// problem returns a sequence over what the host's pools hold now, and the keys that it has seen.
func (r *poolRig) problem(i int) (p reference.Problem, seen int, sound bool) {
	p, seen = r.problems[i], r.entries[i].Seen+r.host.Length(i)
	for query := range p.Queries() {
		switch r.config.RoPE.Queries {
		case attention.FromSeen:
			p.Turns = append(p.Turns, seen+query)
		case attention.AtSeen:
			p.Turns = append(p.Turns, seen)
		case attention.ByPosition:
		}
	}
	sound = r.host.Read(&p, i, seen, r.entries[i].New)
	return p, seen, sound
}

// fillPools draws the keys and values that the sequences have seen, but not their padding.
func (r *poolRig) fillPools() {
	for i := range r.entries {
		p, seen, sound := r.problem(i)
		for token := p.Padding; sound && token < seen; token++ {
			for head := range p.KVHeads {
				key, value := r.host.Vectors(i, token, head)
				copy(key, r.draw(len(key), 1))
				copy(value, r.draw(len(value), 1))
			}
		}
	}
	for which, t := range r.guarded {
		require.NoError(r.t, t.SetFloats(r.t.Context(), r.memory[which]))
	}
}

func (r *poolRig) record(rec *engine.Recording) {
	rec.Fill(r.args.Out.Range(), math.MaxUint32)
	r.attn.Forward(rec, r.plan, r.args)
}

// run runs the step and checks it. It returns which sequences were refused.
func (r *poolRig) run() []int32 {
	r.t.Helper()
	enginetest.Run(r.t, r.dev, r.record)
	return r.check()
}

func (r *poolRig) check() (refused []int32) {
	r.t.Helper()
	require.NoError(r.t, r.attn.Warning())
	r.checkPools()
	out, lse := enginetest.Floats(r.t, r.args.Out), enginetest.Floats(r.t, r.args.LSE)
	tolerance := r.attn.Tolerance(r.dtype, r.dtype)
	refused = make([]int32, len(r.entries))
	for i := range r.entries {
		p, _, sound := r.problem(i)
		if !sound {
			refused[i] = 1
		}
		for n := range p.Queries() * p.QHeads {
			want, at := p.Attend(n/p.QHeads, n%p.QHeads), r.queryAt[i]*p.QHeads+n
			require.LessOrEqual(r.t, want.Error(out[at*p.ValueDim:], 0), tolerance, "sequence %d, row %d", i, n)
			if float64(lse[at]) != want.LSE {
				require.InDelta(r.t, want.LSE, lse[at], 2*tolerance*max(1, min(math.Abs(want.LSE), 1e3)), "sequence %d, row %d", i, n)
			}
		}
	}
	require.Equal(r.t, refused, must(r.args.Pools.Refused.Ints(r.t.Context())), "refused")
	return refused
}

// checkPools wants the new tokens in their places, and all else, the guards too, as it was.
// Rotated keys may round either way, so the host then takes the device's.
func (r *poolRig) checkPools() {
	r.t.Helper()
	for i, e := range r.entries {
		p, seen, sound := r.problem(i)
		for n := 0; sound && n < e.New*p.KVHeads; n++ {
			position, at := seen+n/p.KVHeads, r.newAt[i]*p.KVHeads+n
			key, value := r.host.Vectors(i, position, n%p.KVHeads)
			for d, x := range p.Rope.Rotate(r.fresh[0][at*p.Dim:][:p.Dim], position) {
				key[d] = float32(x)
			}
			copy(value, r.fresh[1][at*p.ValueDim:])
		}
	}
	for which, t := range r.guarded {
		got, slack := enginetest.Floats(r.t, t), 0.0
		if which == 0 && r.config.RoPE.Dim > 0 {
			slack = 4*codec.Codec(r.dtype).RoundingError() + 1e-6
		}
		for at, want := range r.memory[which] {
			if miss := math.Abs(float64(got[at] - want)); miss > slack || math.IsNaN(float64(got[at])) != math.IsNaN(float64(want)) {
				r.t.Fatalf("pool %d has %v at element %d, guard included; want %v", which, got[at], at, want)
			}
		}
		copy(r.memory[which], got)
	}
}
