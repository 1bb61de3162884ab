// Package forward records one layer of attention from arguments that are already
// checked. It goes one way: Store writes the new tokens, Schedule lays out the
// launches, and Dispatch records them.
//
// What depends on the sequences' lengths reaches the device as inputs of the
// recording, which are filled anew at each run. Where only the device knows the
// lengths, small kernels find the same things: locate, angles and deal.
package forward

import (
	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/paged"
)

// A Formula is an attention.Config, worked out. It never changes.
type Formula struct {
	Heads          geometry.Heads
	Scale, Softcap float32
	Causal         bool
	Window         schedule.Reach // whether or not it is Causal
	Slopes         []float32
	Rotary         kvstore.Rotary
	Theta          float64
	Freqs          []float64 // the default RoPE frequencies
	QueryTurn      Turn
	Relative       Relative

	Deterministic bool
	// Half allows matrices to round every type to f16.
	Half bool
}

// Relative describes T5's table of position biases.
type Relative struct {
	Buckets, MaxDistance int
	Bidirectional        bool
	// BucketOf has the bucket of each key position minus query position, from -MaxDistance on.
	BucketOf []int32
}

// Reach returns the bounds on what a query sees.
func (f *Formula) Reach() schedule.Reach {
	r := f.Window
	if f.Causal {
		r.Ahead = 1
	}
	return r
}

// HasWindow reports whether a window bounds either side.
func (f *Formula) HasWindow() bool { return min(f.Window.Behind, f.Window.Ahead) < schedule.Unlimited }

// A Call is attention.Args, checked against a formula and a plan.
type Call struct {
	Formula *Formula
	Plan    *Plan

	// The cache is Layer if the plan has a batch, else Dense or Pools if one is set.
	Layer       paged.Layer
	Dense       *engine.Tensor
	DenseStride int
	Pools       Pools

	Q, K, V, Out   kvstore.Rows
	Queries, Fresh Packing // of the queries, and of the new keys and values

	// These may be absent.
	LSE, Sinks, RelativeBias *engine.Tensor
	Cos, Sin                 *engine.Tensor
	Mask, Bias, Slopes       Scores
	InvFreqs                 []float32
}

// Scores is a mask, a bias or slopes, with the strides that locate the entry for a query's
// first key. Zero broadcasts; a tensor goes either by row, or by sequence and query.
type Scores struct {
	Tensor                     *engine.Tensor
	Row, Sequence, Query, Head int
	Keys                       int // the length of the last axis
}

// A Packing says in which row of a tensor each sequence starts.
type Packing struct {
	Starts []int // of the packed form, and then its total
	Padded int   // rows for each sequence, or 0 if packed
}

// Row returns the first row of a sequence.
func (p Packing) Row(sequence int) int {
	if p.Padded > 0 {
		return sequence * p.Padded
	}
	return p.Starts[sequence]
}

// Sequences returns how many sequences there are.
func (p Packing) Sequences() int { return len(p.Starts) - 1 }

// Rows returns the rows of the tensor, padding included.
func (p Packing) Rows() int { return p.Row(p.Sequences()) }

// Tokens returns the rows that are in use.
func (p Packing) Tokens() int { return p.Starts[p.Sequences()] }

// RangeOf returns a tensor's memory, or the zero Range for an absent one.
func RangeOf(t *engine.Tensor) engine.Range {
	if t == nil {
		return engine.Range{}
	}
	return t.Range()
}

// typeOf returns zero for an absent tensor.
func typeOf(t *engine.Tensor) engine.DType {
	if t == nil {
		return 0
	}
	return t.Type()
}
