package network

import (
	"math"

	"github.com/vkattn/vkattn/deltanet"
	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/ops"
)

type deltaNet struct {
	in, out    *ops.Linear
	net        *deltanet.Net
	weights    deltanet.Args
	channels   int
	stateLayer int
}

func deltaConfig(d family.DeltaNet, epsilon float32) deltanet.Config {
	return deltanet.Config{
		KeyHeads: d.KeyHeads, ValueHeads: d.ValueHeads, KeyDim: d.KeyDim, ValueDim: d.ValueDim,
		Tiled: d.Converted, Taps: d.Taps, Epsilon: epsilon,
	}
}

// StateSizes returns [paged.Config.StateSizes] for the network. It is nil unless that has recurrent layers.
func (n *Network) StateSizes() (sizes []int) {
	for _, layer := range n.Decoder.Layers {
		if d, ok := layer.(family.DeltaNet); ok {
			sizes = append(sizes, deltaConfig(d, n.Epsilon).StateSize())
		}
	}
	return sizes
}

// deltaNet loads the next recurrent layer.
func (l *loader) deltaNet(d family.DeltaNet) *deltaNet {
	hidden, values := l.checkpoint.diagram.Hidden, d.ValueHeads*d.ValueDim
	n := &deltaNet{channels: 2*d.KeyHeads*d.KeyDim + values, stateLayer: l.stateLayers}
	l.stateLayers++
	n.in = l.linear(ops.Linear{Gains: l.gains(d.Norm)}, hidden,
		projection{d.QKV, n.channels}, projection{d.Gates, values}, projection{d.Betas, d.ValueHeads}, projection{d.Decays, d.ValueHeads})
	n.out = l.linear(ops.Linear{Residual: true}, values, projection{d.Out, hidden})

	filters := []int{n.channels, 1, d.Taps}
	if d.Converted {
		filters = []int{n.channels, d.Taps}
	}
	n.weights = deltanet.Args{
		Filters: l.upload(l.finiteFloats(d.Convolution+".weight", filters...), n.channels, d.Taps),
		Rates:   l.upload(l.decayRates(d), d.ValueHeads),
		Biases:  l.upload(l.finiteFloats(d.Biases, d.ValueHeads), d.ValueHeads),
		Gains:   l.upload(l.floats(d.HeadNorm+".weight", d.ValueDim), d.ValueDim),
	}

	config := deltaConfig(d, l.checkpoint.diagram.Epsilon)
	if l.err == nil && !l.sizing && l.deltaNets[config] == nil {
		l.deltaNets[config], l.err = deltanet.New(l.uploader.Device, config)
	}
	n.net = l.deltaNets[config]
	return n
}

func (l *loader) decayRates(d family.DeltaNet) []float32 {
	rates := l.finiteFloats(d.Rates, d.ValueHeads)
	for i, stored := range rates {
		if d.Converted {
			rates[i] = -stored
		} else {
			rates[i] = float32(min(math.Exp(float64(stored)), math.MaxFloat32))
		}
	}
	return rates
}

func (n *deltaNet) widths() widths {
	return widths{wide: n.in.Rows, mixed: n.out.Columns, q: n.channels}
}

func (n *deltaNet) record(f *forward) {
	args := n.weights
	args.Fused, args.Scratch, args.Out = f.rows(f.wide, n.in.Rows), f.rows(f.q, n.channels), f.rows(f.mixed, n.out.Columns)
	args.States = f.self.Cache().States(n.stateLayer)
	f.Apply(n.in, f.hidden, args.Fused)
	n.net.Forward(f.Rec, f.deltaPlan(n.net), args)
	f.Apply(n.out, args.Out, f.hidden)
}

// deltaPlan returns the plan that all layers of one net share.
func (f *forward) deltaPlan(net *deltanet.Net) *deltanet.Plan {
	if f.deltaPlans == nil {
		f.deltaPlans = map[*deltanet.Net]*deltanet.Plan{}
	}
	if f.deltaPlans[net] == nil {
		plan, err := net.Plan(f.self)
		f.Rec.Fail(err)
		f.deltaPlans[net] = plan
	}
	return f.deltaPlans[net]
}
