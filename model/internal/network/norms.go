package network

import (
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/ops"
)

// normGains reads what a norm of that many values multiplies them by.
func (l *loader) normGains(module string, size int) []float32 {
	gains := l.floats(module+".weight", size)
	if offset := l.checkpoint.diagram.NormOffset; offset != 0 {
		for i := range gains {
			gains[i] += offset
		}
	}
	return gains
}

// A closing is the last linear of a layer, and how its result joins the hidden state.
type closing struct {
	*ops.Linear
	norm *ops.NormSum // nil if the linear adds its result itself
}

func (l *loader) closing(last family.Linear, columns int, after family.PostNorm) closing {
	c := closing{norm: l.postNorm(after)}
	c.Linear = l.linear(ops.Linear{Residual: c.norm == nil}, columns, projection{last, l.checkpoint.diagram.Hidden})
	return c
}

func (l *loader) postNorm(after family.PostNorm) *ops.NormSum {
	if after.Module == "" {
		return nil
	}
	sum := &ops.NormSum{Gains: l.gains(after.Module), Kept: 1, Added: 1}
	if after.Scalar != "" {
		for _, scalar := range l.finiteFloats(after.Scalar, 1) {
			sum.Kept, sum.Added = scalar, scalar
		}
	}
	return sum
}

// spareWidth is how many values of a token record needs in its spare activation.
func (c closing) spareWidth() int {
	if c.norm == nil {
		return 0
	}
	return c.Rows
}

func (c closing) record(f *forward, in, spare *engine.Tensor) {
	if c.norm == nil {
		f.Apply(c.Linear, in, f.hidden)
		return
	}
	result := f.rows(spare, c.Rows)
	f.Apply(c.Linear, in, result)
	f.AddNormalized(*c.norm, result, f.hidden)
}

// headGains are what happens to the heads of a fused QKV before attention.
type headGains struct {
	gains      *engine.Tensor
	heads      []int // as [ops.Pass.NormalizeHeads] counts them; nil if nothing happens
	normalizes bool
}

func (l *loader) headGains(a family.SelfAttention) headGains {
	dim := a.Heads.Dim
	ones := slices.Repeat([]float32{1}, dim)
	h, gains := headGains{heads: []int{a.Heads.Query}, normalizes: a.QNorm != ""}, ones
	if h.normalizes {
		gains = l.normGains(a.QNorm, dim)
	}
	if a.KNorm != "" {
		h.heads, gains = append(h.heads, a.Heads.KV), append(gains, l.normGains(a.KNorm, dim)...)
	}
	if a.VNorm {
		h.heads, gains = append(h.heads, a.Heads.KV), append(gains, ones...)
	}

	amplified := a.RoPE != nil && a.RoPE.Amplitude != 1 && a.RoPE.Dim() < dim
	if l.err != nil || !amplified && !h.normalizes {
		return headGains{}
	}
	if amplified { // only the rotated part of a score grows, so attention's scale cannot do it
		for i := range a.RoPE.Dim() {
			gains[i] *= float32(a.RoPE.Amplitude * a.RoPE.Amplitude)
		}
	}
	h.gains = l.upload(gains, len(gains))
	return h
}

func (h headGains) record(f *forward, qkv *engine.Tensor) {
	switch {
	case h.normalizes:
		f.NormalizeHeads(qkv, h.gains, h.heads...)
	case h.heads != nil:
		f.ScaleHeads(qkv, h.gains, h.heads...)
	}
}
