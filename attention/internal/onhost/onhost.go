// Package onhost computes a call of attention in internal/reference, from the
// tensors that it reads back from the device.
package onhost

import (
	"context"
	"errors"
	"slices"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/reference"
)

// Inputs are the values of a call's queries and score tensors.
type Inputs struct {
	call                                   *forward.Call
	queries, bias, relative, sinks, slopes []float32
	cos, sin                               []float32
	mask                                   []byte
}

// Download reads a call's inputs. Its queries are in the tensor q.
func Download(ctx context.Context, c *forward.Call, q *engine.Tensor) (in *Inputs, err error) {
	in = &Inputs{call: c, slopes: c.Formula.Slopes}
	tensors := map[*[]float32]*engine.Tensor{
		&in.queries: q, &in.bias: c.Bias.Tensor, &in.relative: c.RelativeBias, &in.sinks: c.Sinks, &in.slopes: c.Slopes.Tensor,
		&in.cos: c.Cos, &in.sin: c.Sin,
	}
	for values, t := range tensors {
		if t != nil && err == nil {
			*values, err = t.Floats(ctx)
		}
	}
	if c.Mask.Tensor == nil || err != nil {
		return in, err
	}
	in.mask = make([]byte, c.Mask.Tensor.Len())
	return in, c.Mask.Tensor.Download(ctx, in.mask)
}

// Rope returns a call's rotary embedding.
func Rope(c *forward.Call) reference.Rope {
	f := c.Formula
	rope := reference.Rope{Freqs: reference.Freqs(f.Theta, f.Rotary.Dim), Interleaved: f.Rotary.Interleaved}
	for pair, freq := range c.InvFreqs {
		rope.Freqs[pair] = float64(freq)
	}
	return rope
}

// Problem returns one sequence of the call, without its keys and values.
func (in *Inputs) Problem(sequence int) *reference.Problem {
	c, f := in.call, in.call.Formula
	q, row := c.Plan.Sequence(sequence), c.Queries.Row(sequence)
	p := &reference.Problem{
		QHeads: f.Heads.Query, KVHeads: f.Heads.KV, Dim: f.Heads.KeyDim, ValueDim: f.Heads.ValueDim,
		Scale: float64(f.Scale), Softcap: float64(f.Softcap), Causal: f.Causal, Behind: f.Window.Behind, Ahead: f.Window.Ahead,
		Slopes: in.slopes[sequence*c.Slopes.Sequence:], Sinks: in.sinks, Rope: Rope(c),
		Relative: reference.Relative{
			Table: in.relative, Buckets: f.Relative.Buckets, MaxDistance: f.Relative.MaxDistance, Bidirectional: f.Relative.Bidirectional,
		},
	}
	p.Rope.Offset = c.Plan.Offset(sequence)
	p.Rope.Cos, p.Rope.Sin, p.Turns = in.cos, in.sin, turns(f.QueryTurn, q.Seen, q.Queries)
	for query := range q.Queries {
		p.Q = append(p.Q, in.queries[(row+query)*c.Q.Stride:][:p.QHeads*p.Dim]...)
	}
	entry := func(s *forward.Scores, head, query, key int) int {
		return (row+query)*s.Row + sequence*s.Sequence + query*s.Query + head*s.Head + key
	}
	if c.Mask.Tensor != nil {
		p.Mask = func(query, key int) bool { return in.mask[entry(&c.Mask, 0, query, key)] != 0 }
	}
	if c.Bias.Tensor != nil {
		p.Bias = func(head, query, key int) float64 { return float64(in.bias[entry(&c.Bias, head, query, key)]) }
	}
	for _, n := range q.Tree {
		p.Parents, p.Positions = append(p.Parents, n.Parent), append(p.Positions, q.Seen+n.Offset)
	}
	return p
}

// turns returns the position by which each query turns, or nil for its own.
func turns(turn forward.Turn, seen, queries int) (positions []int) {
	for query := range queries {
		switch turn {
		case forward.FromSeen:
			positions = append(positions, seen+query)
		case forward.AtSeen:
			positions = append(positions, seen)
		case forward.ByPosition:
		}
	}
	return positions
}

// Record records a step on the host that attends to what the cache then holds,
// and uploads the results. q and out are the tensors of the call's Q and Out.
func Record(rec *engine.Recording, s forward.Stored, q, out *engine.Tensor) {
	s.InvFreqs = slices.Clone(s.InvFreqs)
	rec.Host(func(ctx context.Context) error { return attend(ctx, &s, q, out) })
}

func attend(ctx context.Context, s *forward.Stored, q, out *engine.Tensor) error {
	sequences, err := s.Where.Sequences()
	if err != nil {
		return err
	}
	in, err := Download(ctx, &s.Call, q)
	if err != nil {
		return err
	}
	pools, err := downloadPools(ctx, &s.Call)
	if err != nil {
		return err
	}
	// The outputs are read too, so that their padding is written back as it was.
	var lse []float32
	outputs, err := out.Floats(ctx)
	if err == nil && s.LSE != nil {
		lse, err = s.LSE.Floats(ctx)
	}
	if err != nil {
		return err
	}
	for i := range sequences {
		p := in.Problem(i)
		if pools != nil {
			readPools(pools, &s.Call, p, i)
		} else if err := readCache(ctx, s, p, i, &sequences[i]); err != nil {
			return err
		}
		for n := range p.Queries() * p.QHeads {
			if err := ctx.Err(); err != nil {
				return err
			}
			result, at := p.Attend(n/p.QHeads, n%p.QHeads), sequences[i].Row*p.QHeads+n
			for d, x := range result.Out {
				outputs[at*p.ValueDim+d] = float32(x)
			}
			if lse != nil {
				lse[at] = float32(result.LSE)
			}
		}
	}
	if err := out.SetFloats(ctx, outputs); err != nil || lse == nil {
		return err
	}
	return s.LSE.SetFloats(ctx, lse)
}

// readCache sets the problem's K and V. Keys that no query can see stay zero.
func readCache(ctx context.Context, s *forward.Stored, p *reference.Problem, index int, q *schedule.Sequence) error {
	begin, end, _, err := s.Where.Visible(s.Formula.Reach(), index, q)
	if err != nil || q.Queries == 0 {
		return err
	}
	k := kvstore.Rows{Type: engine.F32, Dim: p.Dim, Stride: p.KVHeads * p.Dim}
	v := kvstore.Rows{Type: engine.F32, Dim: p.ValueDim, Stride: p.KVHeads * p.ValueDim}
	keys, values := make([]byte, q.Keys()*k.RowBytes()), make([]byte, q.Keys()*v.RowBytes())
	p.K, p.V = kernel.As[float32](keys), kernel.As[float32](values)
	if begin == end {
		return nil
	}
	keys, values = keys[begin*k.RowBytes():end*k.RowBytes()], values[begin*v.RowBytes():end*v.RowBytes()]
	slots := make([]byte, 4*(end-begin))
	s.Where.Table(q).FillSlots(kernel.As[int32](slots), begin)

	rec := s.Store.Device().Record()
	list := rec.Scratch(int64(len(slots)))
	k.Range, v.Range = rec.Scratch(int64(len(keys))), rec.Scratch(int64(len(values)))
	rec.Upload(list, slots)
	s.Store.Gather(rec, list, k, v)
	rec.Download(keys, k.Range)
	rec.Download(values, v.Range)
	return errors.Join(rec.Submit(ctx), rec.Close())
}
