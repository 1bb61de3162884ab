package trial

import (
	"context"
	"math"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

func nans(n int) []float32 { return slices.Repeat([]float32{float32(math.NaN())}, n) }

func product(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// tensor makes a tensor that lasts until Close. After an error, which stays in
// t.err, it returns nil.
func (t *Trial) tensor(dtype engine.DType, shape ...int) *engine.Tensor {
	skip, n := 0, product(shape)
	if t.c.Misaligned {
		skip = 1
	}
	var tensor *engine.Tensor
	if t.err == nil {
		tensor, t.err = t.dev.NewTensor(dtype, skip+n)
	}
	if t.err == nil {
		t.tensors = append(t.tensors, tensor)
		tensor, t.err = tensor.Slice(skip, skip+n)
	}
	if t.err == nil {
		tensor, t.err = tensor.Reshape(shape...)
	}
	return tensor
}

func (t *Trial) upload(ctx context.Context, dtype engine.DType, values []float32, shape ...int) *engine.Tensor {
	tensor := t.tensor(dtype, shape...)
	if t.err == nil {
		t.err = tensor.SetFloats(ctx, values)
	}
	return tensor
}

func queriesOf(e paged.Entry) int { return e.Queries }
func newOf(e paged.Entry) int     { return e.New }

func (t *Trial) most(count func(paged.Entry) int) int {
	most := 0
	for _, e := range t.c.Sequences {
		most = max(most, count(e))
	}
	return most
}

func (t *Trial) longestKeys() int { return t.most(func(e paged.Entry) int { return e.Seen + e.New }) }

// layOut returns the row at which each sequence starts, and the leading axes of
// a tensor of such rows.
func (t *Trial) layOut(count func(paged.Entry) int) (starts, axes []int) {
	rows, padded := 0, t.most(count)+1
	for _, e := range t.c.Sequences {
		starts = append(starts, rows)
		if rows += count(e); t.c.Padded {
			rows += padded - count(e)
		}
	}
	if t.c.Padded {
		return starts, []int{len(starts), padded}
	}
	return starts, []int{rows}
}

// uploadRows uploads a tensor whose rows each join one token of every part.
func (t *Trial) uploadRows(ctx context.Context, count func(paged.Entry) int, heads, dim int, parts func(sequence int) [][]float32) *engine.Tensor {
	starts, axes := t.layOut(count)
	values := nans(product(axes) * heads * dim)
	for i, e := range t.c.Sequences {
		at := starts[i] * heads * dim
		for token := range count(e) {
			for _, part := range parts(i) {
				width := len(part) / count(e)
				at += copy(values[at:], part[token*width:][:width])
			}
		}
	}
	return t.upload(ctx, t.c.Input, values, append(axes, heads, dim)...)
}

func (t *Trial) uploadTokens(ctx context.Context) {
	c, a := &t.c.Config, &t.Args
	if t.c.Fused {
		heads, dim := c.QHeads+2*c.KVHeads, c.HeadDim
		if c.ValueDim != dim {
			heads, dim = 1, (c.QHeads+c.KVHeads)*dim+c.KVHeads*c.ValueDim
		}
		a.QKV = t.uploadRows(ctx, newOf, heads, dim, func(i int) [][]float32 { return [][]float32{t.problems[i].Q, t.fresh[i][0], t.fresh[i][1]} })
	} else {
		a.Q = t.uploadRows(ctx, queriesOf, c.QHeads, c.HeadDim, func(i int) [][]float32 { return [][]float32{t.problems[i].Q} })
		a.K = t.uploadRows(ctx, newOf, c.KVHeads, c.HeadDim, func(i int) [][]float32 { return t.fresh[i][:1] })
		a.V = t.uploadRows(ctx, newOf, c.KVHeads, c.ValueDim, func(i int) [][]float32 { return t.fresh[i][1:] })
	}
	_, axes := t.layOut(queriesOf)
	a.Out = t.tensor(t.c.Output, append(axes, c.QHeads, c.ValueDim)...)
	if t.c.LSE {
		a.LSE = t.tensor(engine.F32, append(axes, c.QHeads)...)
	}
}

func (t *Trial) uploadScoreTensors(ctx context.Context) {
	if len(t.problems) == 0 {
		return
	}
	c, first := &t.c.Config, t.problems[0]
	if first.Sinks != nil {
		t.Args.Sinks = t.upload(ctx, t.c.Input, first.Sinks, c.QHeads)
	}
	if first.Relative.Table != nil {
		t.Args.RelativeBias = t.upload(ctx, t.c.Input, first.Relative.Table, c.Relative.Buckets, c.QHeads)
	}
	if rope, pairs := &first.Rope, c.RoPE.Dim/2; t.c.Angles {
		t.Args.Cos = t.upload(ctx, t.c.Input, rope.Cos, len(rope.Cos)/pairs, pairs)
		t.Args.Sin = t.upload(ctx, t.c.Input, rope.Sin, len(rope.Sin)/pairs, pairs)
	}
	if t.c.Slopes {
		var slopes []float32
		for _, p := range t.problems {
			slopes = append(slopes, p.Slopes...)
		}
		t.Args.Slopes = t.upload(ctx, engine.F32, slopes, len(t.problems), c.QHeads)
	}
	if t.c.Mask != Absent {
		t.uploadMask(ctx)
	}
	if t.c.Bias != Absent {
		t.uploadBias(ctx)
	}
}

func (t *Trial) uploadMask(ctx context.Context) {
	starts, axes := t.layOut(queriesOf)
	sequences, queries, keys := len(starts), t.most(queriesOf)+1, t.longestKeys()+1
	shape, row := []int{product(axes), keys}, func(sequence, query int) int { return starts[sequence] + query }
	switch {
	case t.c.Config.Masking == attention.Symmetric:
		shape, row = []int{sequences, keys}, func(sequence, _ int) int { return sequence }
	case t.c.Mask == BySequence:
		shape, row = []int{sequences, queries, keys}, func(sequence, query int) int { return sequence*queries + query }
	case t.c.Mask == Broadcast:
		shape, row = []int{1, 1, keys}, func(int, int) int { return 0 }
	}
	mask := make([]byte, product(shape))
	for i := range mask {
		mask[i] = byte(t.random.IntN(3) * 127)
	}
	if t.Args.Mask = t.tensor(engine.U8, shape...); t.err == nil {
		t.err = t.Args.Mask.Upload(ctx, mask)
	}
	for i, p := range t.problems {
		p.Mask = func(query, key int) bool { return mask[row(i, query)*keys+key] != 0 }
	}
}

func (t *Trial) uploadBias(ctx context.Context) {
	starts, axes := t.layOut(queriesOf)
	sequences, heads, queries, keys := len(starts), t.c.Config.QHeads, t.most(queriesOf)+1, t.longestKeys()+1
	rows := product(axes)
	shape, row := []int{heads, rows, keys}, func(sequence, head, query int) int { return head*rows + starts[sequence] + query }
	switch t.c.Bias {
	case BySequence:
		shape, row = []int{sequences, heads, queries, keys}, func(sequence, head, query int) int { return (sequence*heads+head)*queries + query }
	case Broadcast:
		shape, row = []int{1, 1, queries, keys}, func(_, _, query int) int { return query }
	default:
	}
	// An f16 upload would saturate minus infinity.
	dtype := t.c.Input
	bias := t.draw(product(shape), scoreSpread, dtype)
	for i := range bias {
		if t.random.IntN(8) == 0 && dtype != engine.F16 {
			bias[i] = float32(math.Inf(-1))
		}
	}
	t.Args.Bias = t.upload(ctx, dtype, bias, shape...)
	for i, p := range t.problems {
		p.Bias = func(head, query, key int) float64 { return float64(bias[row(i, head, query)*keys+key]) }
	}
}
