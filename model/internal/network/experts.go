package network

import (
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/hfconfig"
	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/model/internal/source"
)

// A mixture is a feed-forward layer that has experts.
type mixture struct{ *ops.Mixture }

func (m mixture) widths() widths    { return widths{wide: m.Room()} }
func (m mixture) record(f *forward) { f.Mix(m.Mixture, f.hidden, f.hidden, f.wide) }

func (l *loader) mixture(n family.FeedForward) mixture {
	e, hidden := n.Experts, l.checkpoint.diagram.Hidden
	up := ops.Linear{Gains: l.gains(n.Norm), Activation: n.Activation, Clamp: ops.Clamp{Steepness: e.Steepness, Limit: e.Limit}, Gated: true}
	m := &ops.Mixture{Router: l.router(e), Chosen: e.Chosen, Normalize: e.Normalize, Residual: true}
	m.Router.Gains = up.Gains
	m.Up, m.Down = l.experts(e, up)
	if e.SharedGate != "" {
		m.SharedUp = l.linear(up, hidden, projection{n.Gate, n.Inner}, projection{n.Up, n.Inner})
		m.SharedDown = l.linear(ops.Linear{}, n.Inner, projection{n.Down, hidden})
	}
	return mixture{m}
}

// router is never quantized as it loads: it is small, and an error in it changes the experts.
func (l *loader) router(e *family.Experts) *ops.Linear {
	hidden := l.checkpoint.diagram.Hidden
	f, stored := fusion{projections: []projection{{e.Router, e.Count}}}, []source.Tensor{l.find(e.Router.Module+".weight", e.Count, hidden)}
	if e.SharedGate != "" {
		name, shape := e.SharedGate+".weight", []int{1, hidden}
		if l.checkpoint.rank(name) == 1 { // as in GGUF
			shape = shape[1:]
		}
		f.projections = append(f.projections, projection{family.Linear{Module: e.SharedGate}, 1})
		stored = append(stored, l.joined(l.find(name, shape...)))
	}
	return &ops.Linear{Matrix: l.matrix(f, stored), Biases: l.biases(f)}
}

// stacked is one projection of all experts, one after the other.
type stacked struct {
	module  string
	weights source.Tensor
	biases  []float32 // may be nil
}

// experts completes the first layer of the experts, and loads the second.
func (l *loader) experts(e *family.Experts, first ops.Linear) (up, down *ops.Linear) {
	gates, ups := l.gatesAndUps(e)
	downs := l.stacked(e, "down_proj", l.checkpoint.diagram.Hidden, e.Inner)
	if l.err != nil {
		return &first, &ops.Linear{}
	}
	if gates.weights.Codec() == ups.weights.Codec() {
		up = l.expertsLinear(e, first, gates, ups)
	} else { // their rows cannot alternate
		first.Gated = false
		first.Gate = l.expertsLinear(e, first, gates)
		up = l.expertsLinear(e, first, ups)
	}
	return up, l.expertsLinear(e, ops.Linear{}, downs)
}

// expertsLinear completes a layer with the rows of projections in turn.
func (l *loader) expertsLinear(e *family.Experts, layer ops.Linear, parts ...stacked) *ops.Linear {
	f := fusion{alternate: len(parts) > 1}
	var stored []source.Tensor
	for _, p := range parts {
		if l.Quantize != 0 {
			p.weights = source.Quantize(p.weights, l.Quantize)
		}
		f.projections = append(f.projections, projection{family.Linear{Module: p.module}, p.weights.Shape()[0]})
		stored = append(stored, p.weights)
	}
	layer.Matrix, layer.Experts = l.matrix(f, stored), e.Count
	if e.Bias {
		biases := make([]float32, f.rows())
		for row := range biases {
			index, at, _ := f.locate(row)
			biases[row] = parts[index].biases[at]
		}
		layer.Biases = l.upload(biases, len(biases))
	}
	return &layer
}

// gatesAndUps finds the two apart, or in gate_up_proj.
func (l *loader) gatesAndUps(e *family.Experts) (gates, ups stacked) {
	hidden := l.checkpoint.diagram.Hidden
	if _, fused := l.checkpoint.firstOf(wholeNames(e.Module + ".gate_up_proj")...); !fused {
		return l.stacked(e, "gate_proj", e.Inner, hidden), l.stacked(e, "up_proj", e.Inner, hidden)
	}
	both := l.stacked(e, "gate_up_proj", 2*e.Inner, hidden)
	if l.err != nil {
		return gates, ups
	}
	run := e.Inner
	if e.Interleaved {
		run = 1
	}
	gates.module, ups.module = e.Module+".gate_proj", e.Module+".up_proj"
	gates.weights, ups.weights = source.Unzip(both.weights, run)
	for pair := range slices.Chunk(both.biases, 2*run) {
		gates.biases, ups.biases = append(gates.biases, pair[:run]...), append(ups.biases, pair[run:]...)
	}
	return gates, ups
}

// wholeNames are those under which files keep a projection of all experts: GGUF, transformers, and MXFP4 checkpoints.
func wholeNames(module string) []string {
	return []string{module + ".weight", module, module + source.BlocksEnding}
}

// stacked finds a projection that has so many rows and columns in each expert.
func (l *loader) stacked(e *family.Experts, name string, rows, columns int) stacked {
	s := stacked{module: e.Module + "." + name}
	ofExpert := func(i int) string { return fmt.Sprintf("%s.%d.%s.weight", e.Module, i, name) }
	switch found, _ := l.checkpoint.firstOf(append(wholeNames(s.module), ofExpert(0))...); {
	case found == ofExpert(0):
		each := make([]source.Tensor, e.Count)
		for i := range each {
			each[i] = l.find(ofExpert(i), rows, columns)
			if l.err == nil && each[i].Codec() != each[0].Codec() {
				l.err = fmt.Errorf("%w: tensor %s is %v, and the first expert's is %v", hfconfig.ErrUnsupported, ofExpert(i), each[i].Codec(), each[0].Codec())
			}
		}
		s.weights = l.joined(each...)
	case found == s.module && e.Transposed:
		if t := l.find(found, e.Count, columns, rows); l.err == nil {
			s.weights = source.Join(source.Transpose(t))
		}
	default:
		s.weights = l.joined(l.find(found, e.Count, rows, columns))
	}
	if e.Bias {
		found, _ := l.checkpoint.firstOf(s.module+".bias", s.module+"_bias")
		s.biases = l.finiteFloats(found, e.Count, rows)
	}
	return s
}

func (l *loader) joined(tensors ...source.Tensor) source.Tensor {
	if l.err != nil {
		return nil
	}
	return source.Join(tensors...)
}

// firstOf returns the first of the names that is stored, or else the first of all.
func (c *checkpoint) firstOf(names ...string) (name string, found bool) {
	for _, name := range names {
		if _, found := c.resolve(name); found {
			return name, true
		}
	}
	return names[0], false
}

// rank returns how many axes a tensor has, or 0 if it cannot be read.
func (c *checkpoint) rank(name string) int {
	stored, found := c.resolve(name)
	if !found {
		return 0
	}
	t, err := c.Tensor(stored)
	if err != nil {
		return 0
	}
	return len(t.Shape())
}
