package network

import (
	"math"

	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/ops"
)

// An alongside is a feed-forward layer with [family.Alongside] experts.
type alongside struct {
	up, down                        *ops.Linear
	experts                         *ops.Mixture
	denseNorm, expertsNorm, sumNorm ops.NormSum
}

func (l *loader) alongside(n family.FeedForward) *alongside {
	hidden, beside := l.checkpoint.diagram.Hidden, n.Alongside
	up := ops.Linear{Gains: l.gains(n.Norm), Activation: n.Activation, Gated: true}
	a := &alongside{
		up:          l.linear(up, hidden, projection{n.Gate, n.Inner}, projection{n.Up, n.Inner}),
		down:        l.linear(ops.Linear{}, n.Inner, projection{n.Down, hidden}),
		experts:     l.mixture(family.FeedForward{Norm: beside.Norm, Activation: n.Activation, Experts: beside.Experts}).Mixture,
		denseNorm:   ops.NormSum{Gains: l.gains(beside.AfterDense), Added: 1},
		expertsNorm: ops.NormSum{Gains: l.gains(beside.AfterExperts), Kept: 1, Added: 1},
		sumNorm:     *l.postNorm(n.After),
	}

	gains, count := l.finiteFloats(beside.RouterGains, hidden), beside.Experts.Count
	for i := range gains {
		gains[i] /= float32(math.Sqrt(float64(hidden)))
	}
	a.experts.Router.Gains = l.upload(gains, hidden)
	a.experts.Scales = l.upload(l.finiteFloats(beside.Scales, count), count)
	a.experts.Residual = false
	return a
}

func (a *alongside) widths() widths {
	return widths{wide: max(a.down.Columns, a.experts.Room()), mixed: a.down.Rows, q: a.down.Rows}
}

func (a *alongside) record(f *forward) {
	inner, result, sum := f.rows(f.wide, a.down.Columns), f.rows(f.mixed, a.down.Rows), f.rows(f.q, a.down.Rows)
	f.Apply(a.up, f.hidden, inner)
	f.Apply(a.down, inner, result)
	f.AddNormalized(a.denseNorm, result, sum)
	f.Mix(a.experts, f.hidden, result, f.wide)
	f.AddNormalized(a.expertsNorm, result, sum)
	f.AddNormalized(a.sumNorm, sum, f.hidden)
}
