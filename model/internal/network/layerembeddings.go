package network

import (
	"math"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/ops"
)

// layerEmbeddings are [family.LayerEmbeddings] on a device. They run as a stack's first layer,
// which leaves the hidden state alone and fills f.vectors.
type layerEmbeddings struct {
	table        ops.Matrix
	projection   *ops.Linear
	sum          ops.NormSum
	count, width int
}

func (l *loader) layerEmbeddings(e *family.LayerEmbeddings) *layerEmbeddings {
	hidden, all := l.checkpoint.diagram.Hidden, e.Count*e.Width
	return &layerEmbeddings{
		table:      l.linear(ops.Linear{}, all, projection{family.Linear{Module: e.Table}, e.Rows}).Matrix,
		projection: l.linear(ops.Linear{}, hidden, projection{family.Linear{Module: e.Projection}, all}),
		sum: ops.NormSum{
			Gains: l.upload(l.normGains(e.Norm, e.Width), e.Width), Divisor: float32(math.Sqrt(float64(hidden))),
			Kept: float32(math.Sqrt(float64(e.Width) / 2)), Added: 1 / math.Sqrt2,
		},
		count: e.Count, width: e.Width,
	}
}

func (e *layerEmbeddings) widths() widths {
	return widths{wide: e.count * e.width, vectors: e.count * e.width}
}

func (e *layerEmbeddings) record(f *forward) {
	all := e.count * e.width
	f.LookUp(e.table, f.ids, f.rows(f.vectors, all))
	f.Apply(e.projection, f.hidden, f.rows(f.wide, all))
	f.AddNormalized(e.sum, e.byVector(f, f.wide), e.byVector(f, f.vectors))
}

// byVector returns an activation with a row for each token and layer.
func (e *layerEmbeddings) byVector(f *forward, activation *engine.Tensor) *engine.Tensor {
	return f.matrix(activation, f.tokens*e.count, e.width)
}

type layerEmbedding struct {
	all   *layerEmbeddings
	index int
	gate  *ops.Linear
	out   closing
}

func (l *loader) layerEmbedding(e family.LayerEmbedding, all *layerEmbeddings) *layerEmbedding {
	gate := ops.Linear{Activation: e.Activation, Multiplies: true}
	return &layerEmbedding{
		all: all, index: e.Index,
		gate: l.linear(gate, l.checkpoint.diagram.Hidden, projection{e.Gate, all.width}),
		out:  l.closing(e.Out, all.width, e.After),
	}
}

func (e *layerEmbedding) widths() widths {
	return widths{wide: e.all.width, mixed: e.out.spareWidth()}
}

func (e *layerEmbedding) record(f *forward) {
	own := make(ops.Indices, f.tokens)
	for token := range own {
		own[token] = int32(token*e.all.count + e.index)
	}
	gated, vectors := f.rows(f.wide, e.all.width), e.all.byVector(f, f.vectors)
	if f.Rec.Err() != nil {
		return
	}
	f.LookUp(ops.MatrixOf(vectors), f.Rec.Input(&own), gated)
	f.Apply(e.gate, f.hidden, gated)
	e.out.record(f, gated, f.mixed)
}
