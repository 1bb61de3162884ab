// Package ops records the kernels that a model needs besides attention: linear
// layers, table look-ups, norms and the choice of tokens.
package ops

import (
	"iter"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Dispatches are cut at multiples of these, which keeps every binding aligned.
const (
	rowGrain   = 128
	tokenGrain = 64
)

// embedWidth is how many octets of a row one workgroup looks up.
const embedWidth = 32

// A Pass is a recording with the activations that it works on. As in the
// recording, the first error sticks.
type Pass struct {
	Rec     *engine.Recording
	choose  func(operation) (Tiling, *engine.Pipeline, error)
	epsilon float32
	tensors []*engine.Tensor
	halves  engine.Range // for the inputs of matrix kernels
}

// NewPass starts an empty recording. Epsilon is that of its RMS norms.
func NewPass(c *Chooser, epsilon float32) *Pass {
	return &Pass{Rec: c.dev.Record(), choose: c.choose, epsilon: epsilon}
}

// Floats returns an f32 tensor that lives until the next Reset.
func (p *Pass) Floats(shape ...int) *engine.Tensor {
	t, err := p.Rec.Device().NewTensor(engine.F32, shape...)
	if p.Rec.Fail(err); err == nil {
		p.tensors = append(p.tensors, t)
	}
	return t
}

// View returns t in another shape.
func (p *Pass) View(t *engine.Tensor, shape ...int) *engine.Tensor {
	view, err := t.Reshape(shape...)
	p.Rec.Fail(err)
	return view
}

// Reset waits for the work in flight, empties the recording and frees the tensors of Floats.
func (p *Pass) Reset() {
	p.Rec.Reset()
	_ = CloseAll(p.tensors) // closing fails for no open tensor
	p.tensors, p.halves = p.tensors[:0], engine.Range{}
}

// Close frees the recording and its tensors.
func (p *Pass) Close() error {
	p.Reset()
	return p.Rec.Close()
}

// kernel returns the pipeline for o, and the tiling that it belongs to. The pipeline
// is nil if the recording has failed, or does now.
func (p *Pass) kernel(o operation) (Tiling, *engine.Pipeline) {
	if p.Rec.Err() != nil {
		return Tiling{}, nil
	}
	t, pipeline, err := p.choose(o)
	p.Rec.Fail(err)
	return t, pipeline
}

// runs cuts total into runs of at most most, or of grain if that is more, and
// yields the start and the length of each. They start at multiples of grain.
func runs(total int, most int64, grain int) iter.Seq2[int, int] {
	size := total
	if most < int64(total) {
		size = max(int(most)/grain, 1) * grain
	}
	return func(yield func(int, int) bool) {
		for first := 0; first < total && yield(first, min(size, total-first)); first += size {
		}
	}
}

// tokenRuns cuts tokens of up to width floats into runs that one dispatch can take.
func (p *Pass) tokenRuns(tokens, width int, workEach int64) iter.Seq2[int, int] {
	dev := p.Rec.Device()
	most := min(kernel.BindingBytes(dev)/int64(4*width), dev.WorkLimit()/workEach, int64(dev.Info().Limits.Groups[1]))
	return runs(tokens, most, tokenGrain)
}

// rowsOf returns the memory of count rows of t.
func rowsOf(t *engine.Tensor, first, count int) engine.Range {
	size := t.Bytes() / int64(t.Dim(0))
	return t.Range().Sub(int64(first)*size, int64(count)*size)
}

// floatWork is the work of moving n floats.
func floatWork(n int) int64 { return int64(n) * 4 * kernel.WorkPerByte }

// Apply records out = l(in), for [tokens, l.columns] and [tokens, l.outputs()].
func (p *Pass) Apply(l *Linear, in, out *engine.Tensor) {
	for piece := range p.pieces(l, in.Dim(0)) {
		p.apply(piece, in, out)
	}
}

// A piece is a part of a layer's matrix, with the kernel that multiplies it.
type piece struct {
	part
	layer    *Linear
	pipeline *engine.Pipeline
	tile     tile
}

// pieces yields those of a layer for about that many tokens, its gate's first. It stops if the recording fails.
func (p *Pass) pieces(l *Linear, tokens int) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		for _, layer := range [...]*Linear{l.Gate, l} {
			if layer == nil {
				continue
			}
			for part := range layer.parts() {
				p.Rec.Fail(checkCodec(part.codec, layer.Columns))
				o := productOf(layer, tokens)
				o.fusion.Codec = part.codec
				tiling, pipeline := p.kernel(o)
				if pipeline == nil || !yield(piece{part, layer, pipeline, o.tile(tiling)}) {
					return
				}
			}
		}
	}
}

func (p *Pass) apply(c piece, in, out *engine.Tensor) {
	dev, l := p.Rec.Device(), c.layer
	mostRows := int64(dev.Info().Limits.Groups[1]) * int64(c.tile.rows)
	inputs, tokenQuads := p.inputsOf(c, in)
	if p.Rec.Err() != nil {
		return
	}
	tokenBytes := int64(tokenQuads) * codec.QuadBytes
	for firstToken, tokens := range p.tokenRuns(in.Dim(0), max(4*tokenQuads, l.Outputs()), 2*rowGrain*int64(l.Columns)) {
		o := operands{
			tokens: tokens, tokenQuads: tokenQuads,
			inputs: inputs.Sub(int64(firstToken)*tokenBytes, int64(tokens)*tokenBytes), results: rowsOf(out, firstToken, tokens),
		}
		for firstRow, rows := range runs(c.tensor.Dim(0), min(dev.WorkLimit()/p.rowWork(c, tokens), mostRows), rowGrain) {
			o.firstRow, o.rows = firstRow, rows
			if tokens == 1 { // so that the parts of a matrix run side by side
				rowsEach := l.Rows / l.Outputs()
				o.written = o.results.Sub(int64(4*(c.firstRow+firstRow)/rowsEach), int64(4*rows/rowsEach))
			}
			p.multiply(c, p.grid(c, tokens, rows, 1), o)
		}
	}
}

// inputsOf returns in as a piece's kernel reads it, and the quads from one token to the next.
func (p *Pass) inputsOf(c piece, in *engine.Tensor) (inputs engine.Range, tokenQuads int) {
	if s, ok := c.tile.spec.(matrixSpec); ok {
		return p.narrowed(s, c.layer, in), narrowedQuads(c.layer.Columns)
	}
	return in.Range(), c.layer.Columns / 4
}

// rowWork is the work of one row for that many tokens.
func (p *Pass) rowWork(c piece, tokens int) int64 {
	speed := int64(1)
	if _, ok := c.tile.spec.(matrixSpec); ok {
		speed = kernel.Profile(p.Rec.Device()).Matrices.Speed()
	}
	return int64(c.layer.Columns)*int64(tokens)/speed + c.rowBytes()*kernel.WorkPerByte
}

// grid covers a number of products of that size.
func (p *Pass) grid(c piece, tokens, rows, products int) engine.Grid {
	return engine.Grid{
		X: kernel.CeilDiv(tokens, c.tile.tokens), Y: kernel.CeilDiv(rows, c.tile.rows), Z: products,
		Work: p.rowWork(c, tokens) * int64(rows) * int64(products),
	}
}

// operands are what one dispatch of a piece works on.
type operands struct {
	firstRow, rows           int // within the piece
	tokens, tokenQuads       int
	inputs, results, written engine.Range // written may narrow results
	// These are only for experts, as in glsl/model/linear.glsl.
	parties             engine.Range
	firstParty, readers int
}

func (p *Pass) multiply(c piece, grid engine.Grid, o operands) {
	l := c.layer
	p.Rec.Dispatch(c.pipeline, grid,
		engine.Bind("Weights", rowsOf(c.tensor, o.firstRow, o.rows)),
		engine.Bind("Inputs", o.inputs), engine.Bind("Results", o.results), kernel.Touches("Results", o.written),
		kernel.Optional("Gains", l.Gains.Range()), kernel.Optional("Biases", l.Biases.Range()), kernel.Optional("Parties", o.parties),
		count("octets", l.Columns/8), c.rowQuads(), count("rows", o.rows), count("firstRow", c.firstRow+o.firstRow),
		count("tokens", o.tokens), count("tokenQuads", o.tokenQuads), count("outputs", l.Outputs()), engine.Float("epsilon", p.epsilon),
		engine.Float("steepness", l.Clamp.Steepness), engine.Float("limit", l.Clamp.Limit),
		count("expertRows", l.expertRows()), count("firstParty", o.firstParty), count("readers", o.readers))
}

// Indices are read anew at each submission, as an [engine.Source].
type Indices []int32

// Size returns the bytes that Fill writes.
func (s *Indices) Size() int { return 4 * len(*s) }

// Fill copies the indices to dst.
func (s *Indices) Fill(dst []byte) error {
	copy(kernel.As[int32](dst), *s)
	return nil
}

// LookUp records out[i] = table[entries[i]].
func (p *Pass) LookUp(table Matrix, entries engine.Range, out *engine.Tensor) {
	p.LookUpScaled(table, entries, 1, out)
}

// LookUpScaled records out[i] = scale * table[entries[i]].
func (p *Pass) LookUpScaled(table Matrix, entries engine.Range, scale float32, out *engine.Tensor) {
	work := floatWork(2 * table.Columns)
	for part := range table.parts() {
		p.Rec.Fail(checkCodec(part.codec, table.Columns))
		_, pipeline := p.kernel(lookUp{part.codec})
		if pipeline == nil {
			return
		}
		for first, tokens := range p.tokenRuns(out.Dim(0), table.Columns, work) {
			for firstRow, rows := range runs(part.tensor.Dim(0), partRows(p.Rec.Device(), part.codec, table.Columns), rowGrain) {
				p.Rec.Dispatch(pipeline, engine.Grid{X: kernel.CeilDiv(table.Columns/8, embedWidth), Y: tokens, Work: work * int64(tokens)},
					engine.Bind("Weights", rowsOf(part.tensor, firstRow, rows)), engine.Bind("Entries", entries),
					engine.Bind("Results", rowsOf(out, first, tokens)),
					count("octets", table.Columns/8), part.rowQuads(), count("rows", rows), count("firstRow", part.firstRow+firstRow), count("firstEntry", first),
					engine.Float("scale", scale))
			}
		}
	}
}

func count(name string, n int) engine.Arg { return engine.Uint(name, uint32(n)) }
