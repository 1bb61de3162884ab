package ops

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/internal/tuning"
)

// The errors that a self-check allows in results of about 1.
const (
	floatTolerance = 1e-4
	halfTolerance  = 1e-2
)

// sampleEpsilon is large enough for a norm that leaves it out to be noticed.
const sampleEpsilon = 1e-2

// selfCheck runs the very pipeline of an operation on a small case that is ragged on
// every axis. It returns tuning.ErrFailed unless that gives the reference's results.
func selfCheck(dev *engine.Device, o operation, t Tiling, pipeline *engine.Pipeline) error {
	choose := func(operation) (Tiling, *engine.Pipeline, error) { return t, pipeline, nil }
	s := newSample(context.Background(), &Pass{Rec: dev.Record(), choose: choose, epsilon: sampleEpsilon})
	s.tiling = t
	o.check(s)
	return errors.Join(s.Rec.Err(), s.Close())
}

// A sample is a pass over seeded data. Its recording keeps the first error, a wrong result too.
type sample struct {
	*Pass
	ctx    context.Context
	tiling Tiling
	random *rand.Rand
}

func newSample(ctx context.Context, p *Pass) *sample {
	return &sample{Pass: p, ctx: ctx, random: rand.New(rand.NewPCG(1, 2))}
}

func (s *sample) normals(deviation float64, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(deviation * s.random.NormFloat64())
	}
	return values
}

// tensor returns values as a tensor of that many rows, or nil for nil.
func (s *sample) tensor(values []float32, rows int) *engine.Tensor {
	if values == nil {
		return nil
	}
	t := s.Floats(rows, len(values)/rows)
	if s.Rec.Err() == nil {
		s.Rec.Fail(t.SetFloats(s.ctx, values))
	}
	return t
}

// weights returns whole blocks of c, as files hold them. A codec need have no encoder, so
// they are random bytes, drawn until the largest magnitude is between 1/16 and 2.
func (s *sample) weights(c codec.Codec, count int) []byte {
	const kinds = 256
	d := c.Definition()
	var blocks [][]byte
	block, values := make([]byte, d.BlockBytes), make([]float32, d.BlockElements)
	for len(blocks) < kinds {
		for i := range block {
			block[i] = byte(s.random.Uint32())
		}
		d.Weights.Widen(values, block)
		if largest := max(slices.Max(values), -slices.Min(values)); largest > 1.0/16 && largest < 2 {
			blocks = append(blocks, slices.Clone(block))
		}
	}
	data := make([]byte, 0, c.Bytes(count))
	for range count / d.BlockElements {
		data = append(data, blocks[s.random.IntN(kinds)]...)
	}
	return data
}

// upload returns a matrix whose rows repeat data. It lives as long as the pass's tensors.
func (s *sample) upload(c codec.Codec, rows, columns int, data []byte) Matrix {
	uploader := Uploader{Device: s.Rec.Device()}
	m, err := uploader.Matrix(s.ctx, c, rows, columns, func(first int, dst []byte) error {
		for at := c.Bytes(first*columns) % int64(len(data)); len(dst) > 0; at = 0 {
			dst = dst[copy(dst, data[at:]):]
		}
		return nil
	})
	s.Rec.Fail(err)
	s.tensors = append(s.tensors, m.Parts...)
	return m
}

// matrix returns a matrix of at least that many columns, and its values.
func (s *sample) matrix(c codec.Codec, rows, columns int) (Matrix, []float32, int) {
	columns = kernel.RoundUp(columns, c.Definition().BlockElements)
	data, values := s.weights(c, rows*columns), make([]float32, rows*columns)
	c.Definition().Weights.Widen(values, data)
	return s.upload(c, rows, columns, data), values, columns
}

// submit runs what was recorded, and reports whether all is well so far.
func (s *sample) submit() bool {
	s.Rec.Fail(s.Rec.Submit(s.ctx))
	return s.Rec.Err() == nil
}

// expect submits, and fails the recording unless out then holds want.
func (s *sample) expect(out *engine.Tensor, want []float64, tolerance float64) {
	if !s.submit() {
		return
	}
	got, err := out.Floats(s.ctx)
	s.Rec.Fail(err)
	for i := range got {
		miss := math.Abs(float64(got[i])-want[i]) / max(1, math.Abs(want[i]))
		if right := miss <= tolerance; !right { // NaN is not
			s.Rec.Fail(fmt.Errorf("%w: it gave %g for %.6g", tuning.ErrFailed, got[i], want[i]))
			return
		}
	}
}

var activations = map[Activation]func(float64) float64{ReLU: reference.ReLU, SiLU: reference.SiLU, GELUTanh: reference.GELUTanh}

// sampleClamp cuts into sums of about 1.
var sampleClamp = Clamp{Steepness: 1.7, Limit: 1.25}

// layer returns a linear layer with a fusion, and the reference of each of its experts, or of itself.
// Inputs of the returned deviation bring its sums to about 1.
func (s *sample) layer(f fusionSpec, experts, rows, columns int) (l *Linear, want []reference.Linear, deviation float64) {
	matrix, weights, columns := s.matrix(f.Codec, max(experts, 1)*rows, columns)
	common := reference.Linear{Epsilon: sampleEpsilon, Activation: activations[f.Activation], Gated: f.Gated, Residual: f.Residual}
	if f.Activation == ClampedSiLU {
		common.Activation, common.BehindGate = reference.ClampedSwiGLU(float64(sampleClamp.Steepness), float64(sampleClamp.Limit))
	}
	if f.Multiply && f.Activation == ClampedSiLU {
		common.Activation = common.BehindGate
	}
	deviation = 1 / math.Sqrt(float64(columns))
	if f.Norm {
		common.Gains, deviation = s.normals(deviation, columns), 0.3
	}
	var biases []float32
	for ofExpert := range slices.Chunk(weights, rows*columns) {
		common.Weights = ofExpert
		if f.Bias {
			common.Biases = s.normals(1, rows)
		}
		want, biases = append(want, common), append(biases, common.Biases...)
	}
	return &Linear{
		Matrix: matrix, Gains: s.tensor(common.Gains, 1), Biases: s.tensor(biases, 1),
		Activation: f.Activation, Clamp: sampleClamp, Gated: f.Gated, Residual: f.Residual, Experts: experts,
	}, want, deviation
}

// check takes two workgroups along each axis, and three passes of the main loop.
// Of two experts, the last token takes the first, and the others the second.
func (o product) check(s *sample) {
	f, t := o.fusion, o.tile(s.tiling)
	experts, tokens := 0, t.tokens+1
	if f.Routed {
		experts, tokens = 2, tokens+1
	}
	columns := 2*t.step + 8
	if o.load(s.tiling).quantized() {
		columns = 2*t.step + codec.PackElements
	}
	l, want, deviation := s.layer(f, experts, t.rows+6, columns)
	if s.Rec.Err() != nil {
		return
	}
	x, before := s.normals(deviation, tokens*l.Columns), s.normals(1, tokens*l.Outputs())
	if f.Codec.Quantized() {
		snapToBytes(x, want[0].Gains)
	}
	var results []float64
	for token := range tokens {
		layer := want[len(want)-1]
		if token == tokens-1 {
			layer = want[0]
		}
		results = append(results, layer.Apply(x[token*l.Columns:][:l.Columns], before[token*l.Outputs():][:l.Outputs()])...)
	}
	if f.Multiply {
		for i := range results {
			results[i] *= float64(before[i])
		}
	}

	in, out := s.tensor(x, tokens), s.tensor(before, tokens)
	_, pipeline := s.kernel(o)
	if pipeline == nil {
		return
	}
	for part := range l.parts() {
		c, last := piece{part, l, pipeline, t}, uint32(tokens-1)
		if f.Routed {
			list := records(s, []abi.Party{{Expert: 1, Count: last}, {}, {First: last, Count: 1}})
			s.applyExperts(c, parties{list.Range(), list.Dim(0), tokens - 1}, in, out)
		} else {
			s.apply(c, in, out)
		}
	}
	tolerance := floatTolerance
	if s.tiling.loadOf(o.tokens) == OnMatrices {
		tolerance = halfTolerance
	}
	s.expect(out, results, tolerance)
}

// snapToBytes changes inputs so that, with their gains, they lose nothing when each pack is rounded
// to bytes. A kernel that rounds so can then be held to the tolerance of one that does not.
func snapToBytes(inputs, gains []float32) {
	if gains == nil {
		gains = slices.Repeat([]float32{1}, codec.PackElements)
	}
	for first := 0; first < len(inputs); first += codec.PackElements {
		pack, ofPack := inputs[first:][:codec.PackElements], gains[first%len(gains):]
		var step float64
		for i, x := range pack {
			step = max(step, math.Abs(float64(x*ofPack[i]))/math.MaxInt8)
		}
		for i, x := range pack {
			pack[i] = float32(math.Round(float64(x*ofPack[i])/step) * step / float64(ofPack[i]))
		}
	}
}

func (o lookUp) check(s *sample) {
	table, values, columns := s.matrix(o.codec, 5, 8*embedWidth+8)
	entries := Indices{4, 0, 2}
	var want []float64
	for _, row := range entries {
		for _, x := range values[int(row)*columns:][:columns] {
			want = append(want, float64(x))
		}
	}
	out := s.tensor(s.normals(1, len(want)), len(entries))
	s.LookUp(table, s.Rec.Input(&entries), out)
	s.expect(out, want, 0)
}
