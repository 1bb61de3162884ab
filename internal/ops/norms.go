package ops

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
)

// softCapWidth is how many logits one workgroup bounds.
const softCapWidth = 128

// NormalizeHeads records the RMS normalization of the first heads of qkv. Heads counts those
// of queries, and then perhaps of keys and of values. Gains has a head's for each count.
func (p *Pass) NormalizeHeads(qkv, gains *engine.Tensor, heads ...int) {
	p.adjustHeads(qkv, gains, heads, 1)
}

// ScaleHeads is [Pass.NormalizeHeads] with the gains alone.
func (p *Pass) ScaleHeads(qkv, gains *engine.Tensor, heads ...int) {
	p.adjustHeads(qkv, gains, heads, 0)
}

func (p *Pass) adjustHeads(qkv, gains *engine.Tensor, heads []int, normalizes int) {
	_, pipeline := p.kernel(headNorm{})
	if pipeline == nil {
		return
	}
	var counts [3]int
	copy(counts[:], heads)
	queries, keys, values := counts[0], counts[1], counts[2]
	stride := qkv.Dim(1)
	for first, tokens := range p.tokenRuns(qkv.Dim(0), stride, floatWork(2*stride)) {
		p.Rec.Dispatch(pipeline, engine.Grid{X: queries + keys + values, Y: tokens, Work: floatWork(2*stride) * int64(tokens)},
			engine.Bind("Values", rowsOf(qkv, first, tokens)), engine.Bind("Gains", gains.Range()),
			count("dim", gains.Len()/len(heads)), count("stride", stride), count("firstKeyHead", queries), count("firstValueHead", queries+keys),
			count("normalizes", normalizes), engine.Float("epsilon", p.epsilon))
	}
}

// A NormSum is out = Kept * out + Added * RMSNorm(in / Divisor), for each row.
type NormSum struct {
	Gains       *engine.Tensor // a multiple of 4 of them
	Kept, Added float32        // if Kept is 0, out may hold anything before
	Divisor     float32        // it matters only beside the norm's epsilon; 0 means 1
}

// AddNormalized records a [NormSum], for two tensors of [rows, len(Gains)].
func (p *Pass) AddNormalized(s NormSum, in, out *engine.Tensor) {
	_, pipeline := p.kernel(addNorm{})
	if pipeline == nil {
		return
	}
	width, epsilon := s.Gains.Len(), p.epsilon
	if s.Divisor != 0 {
		epsilon *= s.Divisor * s.Divisor
	}
	for first, rows := range p.tokenRuns(in.Dim(0), width, floatWork(3*width)) {
		p.Rec.Dispatch(pipeline, engine.Grid{X: 1, Y: rows, Work: floatWork(3*width) * int64(rows)},
			engine.Bind("Inputs", rowsOf(in, first, rows)), engine.Bind("Gains", s.Gains.Range()), engine.Bind("Results", rowsOf(out, first, rows)),
			count("quads", width/4), engine.Float("kept", s.Kept), engine.Float("added", s.Added), engine.Float("epsilon", epsilon))
	}
}

// SoftCap records logits = limit * tanh(logits / limit). Those that are not finite stay so.
func (p *Pass) SoftCap(logits *engine.Tensor, limit float32) {
	_, pipeline := p.kernel(softCap{})
	if pipeline == nil {
		return
	}
	columns := logits.Dim(1)
	for first, rows := range p.tokenRuns(logits.Dim(0), columns, floatWork(2*columns)) {
		p.Rec.Dispatch(pipeline, engine.Grid{X: kernel.CeilDiv(columns, softCapWidth), Y: rows, Work: floatWork(2*columns) * int64(rows)},
			engine.Bind("Values", rowsOf(logits, first, rows)), count("columns", columns), engine.Float("cap", limit))
	}
}

type (
	headNorm struct{}
	addNorm  struct{}
	softCap  struct{}
)

type softCapSpec struct {
	Width int `glsl:"WIDTH"`
}

func (softCapSpec) Module() kernel.Module { return kernel.Module{Name: "soft_cap"} }

func (s softCapSpec) pipeline(d *engine.Device) (*engine.Pipeline, error) {
	return kernel.Pipeline(d, s)
}

func (headNorm) spec(t Tiling) spec { return t.oneTeam("head_norm") }
func (softCap) spec(Tiling) spec    { return softCapSpec{softCapWidth} }

// A decode step has a single row, so a GPU needs many lanes on it.
func (addNorm) spec(t Tiling) spec {
	if t.forCPU {
		return t.oneTeam("add_norm")
	}
	return lanesSpec{"add_norm", t.subgroup(), max(gpuWidth, t.lanes), t.lanes, 1}
}

func (headNorm) check(s *sample) {
	const tokens = 2
	dim := 2*s.tiling.lanes + 4
	gains := s.normals(1, 3*dim)
	// Two queries, a key, a value, and a head that is left alone.
	gainsOfHead := [][]float32{gains[:dim], gains[:dim], gains[dim : 2*dim], gains[2*dim:], nil}
	before := s.normals(0.3, tokens*len(gainsOfHead)*dim)
	var want []float64
	for head := range tokens * len(gainsOfHead) {
		want = append(want, reference.RMSNorm(before[head*dim:][:dim], gainsOfHead[head%len(gainsOfHead)], sampleEpsilon)...)
	}
	qkv := s.tensor(before, tokens)
	s.NormalizeHeads(qkv, s.tensor(gains, 1), 2, 1, 1)
	s.expect(qkv, want, floatTolerance)
}

func (addNorm) check(s *sample) {
	const rows, width, kept, added = 2, 8*gpuWidth + 8, 0.5, 1.5
	gains, in, before := s.normals(1, width), s.normals(0.3, rows*width), s.normals(1, rows*width)
	var want []float64
	for row := range rows {
		for _, x := range reference.RMSNorm(in[row*width:][:width], gains, sampleEpsilon) {
			want = append(want, kept*float64(before[len(want)])+added*x)
		}
	}
	out := s.tensor(before, rows)
	s.AddNormalized(NormSum{Gains: s.tensor(gains, 1), Kept: kept, Added: added}, s.tensor(in, rows), out)
	s.expect(out, want, floatTolerance)
}

func (softCap) check(s *sample) {
	const rows, limit = 2, 30
	before := append(s.normals(limit, rows*softCapWidth+2), 0, 1e-3, 1e30, -1e30)
	var want []float64
	for _, x := range before {
		want = append(want, reference.SoftCap(float64(x), limit))
	}
	logits := s.tensor(before, rows)
	s.SoftCap(logits, limit)
	s.expect(logits, want, floatTolerance)
}
