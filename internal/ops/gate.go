package ops

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
)

// gateWidth is how many quads one workgroup gates.
const gateWidth = 128

// GateBySigmoid records values *= sigmoid(gates), for two tensors of one shape whose rows are whole quads.
func (p *Pass) GateBySigmoid(values, gates *engine.Tensor) {
	_, pipeline := p.kernel(sigmoidGate{})
	if pipeline == nil {
		return
	}
	width := values.Dim(1)
	for first, rows := range p.tokenRuns(values.Dim(0), width, floatWork(3*width)) {
		p.Rec.Dispatch(pipeline, engine.Grid{X: kernel.CeilDiv(width/4, gateWidth), Y: rows, Work: floatWork(3*width) * int64(rows)},
			engine.Bind("Values", rowsOf(values, first, rows)), engine.Bind("Gates", rowsOf(gates, first, rows)), count("quads", width/4))
	}
}

type sigmoidGate struct{}

type sigmoidGateSpec struct {
	Width int `glsl:"WIDTH"`
}

func (sigmoidGateSpec) Module() kernel.Module { return kernel.Module{Name: "sigmoid_gate"} }

func (s sigmoidGateSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) {
	return kernel.Pipeline(d, s)
}

func (sigmoidGate) spec(Tiling) spec { return sigmoidGateSpec{gateWidth} }

func (sigmoidGate) check(s *sample) {
	const rows, width = 2, 4*gateWidth + 8
	before, gates := s.normals(1, rows*width), append(s.normals(3, rows*width-2), 1e30, -1e30)
	want := make([]float64, len(before))
	for i, x := range before {
		want[i] = float64(x) * reference.Logistic(float64(gates[i]))
	}
	values := s.tensor(before, rows)
	s.GateBySigmoid(values, s.tensor(gates, rows))
	s.expect(values, want, floatTolerance)
}
