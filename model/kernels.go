package model

import (
	"iter"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Dispatches are cut at multiples of these, which keeps every binding aligned.
const (
	rowGrain   = 128
	tokenGrain = 64
)

// argmaxSlice is how many logits one workgroup searches.
const argmaxSlice = 2048

// An activation has the same number in linear.glsl.
type activation uint8

const (
	identity activation = iota
	relu
	silu
	geluTanh
)

// A matrix is a row-major table of weights, in parts that a device can bind.
type matrix struct {
	parts         []*engine.Tensor
	rows, columns int
}

// A linear is a matrix with what is fused around it.
type linear struct {
	matrix
	gains      *engine.Tensor // if set, the input is RMS-normalized first
	biases     *engine.Tensor // may be nil
	activation activation
	gated      bool // rows alternate: a gate, then what it multiplies
	residual   bool // the result is added to the output
}

func (l *linear) outputs() int {
	if l.gated {
		return l.rows / 2
	}
	return l.rows
}

type fusionSpec struct {
	Type       engine.DType `glsl:"TYPE"`
	Norm       bool         `glsl:"NORM"`
	Bias       bool         `glsl:"BIAS"`
	Activation activation   `glsl:"ACTIVATION"`
	Gated      bool         `glsl:"GATED"`
	Residual   bool         `glsl:"RESIDUAL"`
}

type lanesSpec struct {
	name     string
	subgroup int
	Width    int `glsl:"WIDTH"`
	Team     int `glsl:"TEAM"`
	Rows     int `glsl:"ROWS"`
}

type matvecSpec struct {
	lanesSpec
	fusionSpec
	Tokens int `glsl:"TOKENS"`
	Run    int `glsl:"RUN"`
	texels bool
}

func (s matvecSpec) Module() kernel.Module {
	return kernel.Module{Name: s.name, Lanes: s.subgroup, Texels: s.texels}
}

type matmulSpec struct {
	fusionSpec
	Width int `glsl:"WIDTH"`
	Tile  int `glsl:"TILE"`
	Depth int `glsl:"DEPTH"`
}

type matrixSpec struct {
	lanesSpec
	fusionSpec
	kernel.MatrixTile
	Span  int `glsl:"SPAN"`
	Depth int `glsl:"DEPTH"`
}

func (s matrixSpec) Module() kernel.Module {
	return kernel.Module{Name: s.name, Lanes: s.subgroup, OnlySubgroups: true}
}

type embedSpec struct {
	Type engine.DType `glsl:"TYPE"`
}

func (s lanesSpec) Module() kernel.Module { return kernel.Module{Name: s.name, Lanes: s.subgroup} }
func (matmulSpec) Module() kernel.Module  { return kernel.Module{Name: "matmul"} }
func (embedSpec) Module() kernel.Module   { return kernel.Module{Name: "embed"} }

// A pass is a recording with the activations that it works on. As in the
// recording, the first error sticks.
type pass struct {
	rec     *engine.Recording
	tiling  tiling
	epsilon float32
	tensors []*engine.Tensor
}

// floats returns an f32 tensor that lives until the next reset.
func (p *pass) floats(shape ...int) *engine.Tensor {
	t, err := p.rec.Device().NewTensor(engine.F32, shape...)
	if p.rec.Fail(err); err == nil {
		p.tensors = append(p.tensors, t)
	}
	return t
}

func (p *pass) view(t *engine.Tensor, shape ...int) *engine.Tensor {
	view, err := t.Reshape(shape...)
	p.rec.Fail(err)
	return view
}

func (p *pass) reset() {
	p.rec.Reset()
	_ = closeAll(p.tensors) // closing fails for no open tensor
	p.tensors = p.tensors[:0]
}

func (p *pass) close() error {
	p.reset()
	return p.rec.Close()
}

// pipeline returns nil if the recording has failed, or does now.
func pipeline[S kernel.Spec](p *pass, spec S) *engine.Pipeline {
	if p.rec.Err() != nil {
		return nil
	}
	pipeline, err := kernel.Pipeline(p.rec.Device(), spec)
	p.rec.Fail(err)
	return pipeline
}

// oneTeam returns a kernel whose workgroups are a single team.
func (p *pass) oneTeam(name string) *engine.Pipeline {
	return pipeline(p, lanesSpec{name, p.tiling.subgroup(), p.tiling.lanes, p.tiling.lanes, 1})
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
func (p *pass) tokenRuns(tokens, width int, workEach int64) iter.Seq2[int, int] {
	dev := p.rec.Device()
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

func (p *pass) linearPipeline(fusion fusionSpec, t tile) *engine.Pipeline {
	if t.matrix.M > 0 {
		return pipeline(p, matrixSpec{lanesSpec{"matmul_matrix", p.tiling.subgroup(), t.width, t.team, 1}, fusion, t.matrix, t.span, t.depth})
	}
	if t.depth > 0 {
		return pipeline(p, matmulSpec{fusion, t.width, t.tokens, t.depth})
	}
	return pipeline(p, matvecSpec{lanesSpec{"matvec", p.tiling.subgroup(), t.width, t.team, t.span + 1}, fusion, t.tokens, t.run, p.tiling.texels})
}

// apply records out = l(in), for [tokens, l.columns] and [tokens, l.outputs()].
func (p *pass) apply(l *linear, in, out *engine.Tensor) {
	if p.rec.Err() != nil {
		return
	}
	dev := p.rec.Device()
	t := p.tiling.tile(p.tiling.lanes, in.Dim(0), l.columns)
	fusion := fusionSpec{l.parts[0].Type(), l.gains != nil, l.biases != nil, l.activation, l.gated, l.residual}
	pipeline, mostRows := p.linearPipeline(fusion, t), int64(dev.Info().Limits.Groups[1])*int64(t.rows())
	for firstToken, tokens := range p.tokenRuns(in.Dim(0), max(l.columns, l.outputs()), 2*rowGrain*int64(l.columns)) {
		rowWork := int64(l.columns) * int64(tokens+l.parts[0].Type().Size()*kernel.WorkPerByte)
		partStart := 0
		for _, part := range l.parts {
			for firstRow, rows := range runs(part.Dim(0), min(dev.WorkLimit()/rowWork, mostRows), rowGrain) {
				p.rec.Dispatch(pipeline,
					engine.Grid{X: kernel.CeilDiv(tokens, t.tokens), Y: kernel.CeilDiv(rows, t.rows()), Work: rowWork * int64(rows)},
					engine.Bind("Weights", rowsOf(part, firstRow, rows)),
					engine.Bind("Inputs", rowsOf(in, firstToken, tokens)), engine.Bind("Results", rowsOf(out, firstToken, tokens)),
					kernel.Optional("Gains", l.gains.Range()), kernel.Optional("Biases", l.biases.Range()),
					count("octets", l.columns/8), count("rows", rows), count("firstRow", partStart+firstRow),
					count("tokens", tokens), count("outputs", l.outputs()), engine.Float("epsilon", p.epsilon))
			}
			partStart += part.Dim(0)
		}
	}
}

// lookUp records out[i] = table[entries[i]].
func (p *pass) lookUp(table matrix, entries engine.Range, out *engine.Tensor) {
	pipeline := pipeline(p, embedSpec{table.parts[0].Type()})
	work := floatWork(2 * table.columns)
	for first, tokens := range p.tokenRuns(out.Dim(0), table.columns, work) {
		partStart := 0
		for _, part := range table.parts {
			for firstRow, rows := range runs(part.Dim(0), partRows(part.Device(), part.Type(), table.columns), rowGrain) {
				p.rec.Dispatch(pipeline, engine.Grid{X: kernel.CeilDiv(table.columns/8, 32), Y: tokens, Work: work * int64(tokens)},
					engine.Bind("Table", rowsOf(part, firstRow, rows)), engine.Bind("Entries", entries),
					engine.Bind("Results", rowsOf(out, first, tokens)),
					count("octets", table.columns/8), count("rows", rows), count("firstRow", partStart+firstRow), count("firstEntry", first))
			}
			partStart += part.Dim(0)
		}
	}
}

// partRows returns how many rows of a matrix the device can bind at once.
func partRows(dev *engine.Device, t engine.DType, columns int) int64 {
	return min(kernel.BindingBytes(dev), dev.Info().Limits.AllocationBytes) / int64(columns*t.Size())
}

// normalizeHeads records the RMS normalization of the query and key heads of
// qkv. Gains holds those of a query, then those of a key.
func (p *pass) normalizeHeads(qkv, gains *engine.Tensor, queryHeads, keyHeads int) {
	pipeline := p.oneTeam("head_norm")
	if pipeline == nil {
		return
	}
	stride := qkv.Dim(1)
	for first, tokens := range p.tokenRuns(qkv.Dim(0), stride, floatWork(2*stride)) {
		p.rec.Dispatch(pipeline, engine.Grid{X: queryHeads + keyHeads, Y: tokens, Work: floatWork(2*stride) * int64(tokens)},
			engine.Bind("Values", rowsOf(qkv, first, tokens)), engine.Bind("Gains", gains.Range()),
			count("dim", gains.Len()/2), count("queryHeads", queryHeads), count("stride", stride), engine.Float("epsilon", p.epsilon))
	}
}

// A winner is the largest logit of one slice. Its id is -1 if none is a number.
type winner struct{ logit, id float32 }

// argmax records the search of logits, and returns the winners of each row's
// slices, which a submission fills.
func (p *pass) argmax(logits *engine.Tensor) []winner {
	pipeline := p.oneTeam("argmax")
	if pipeline == nil {
		return nil
	}
	columns := logits.Dim(1)
	slices := kernel.CeilDiv(columns, argmaxSlice)
	winners := make([]byte, 8*slices*logits.Dim(0))
	memory := p.rec.Scratch(int64(len(winners)))
	for first, rows := range p.tokenRuns(logits.Dim(0), columns, floatWork(columns)) {
		p.rec.Dispatch(pipeline, engine.Grid{X: slices, Y: rows, Work: floatWork(columns) * int64(rows)},
			engine.Bind("Logits", rowsOf(logits, first, rows)), engine.Bind("Winners", memory),
			count("columns", columns), count("slice", argmaxSlice), count("firstRow", first))
	}
	p.rec.Download(winners, memory.Sub(0, int64(len(winners))))
	return kernel.As[winner](winners)
}

func count(name string, n int) engine.Arg { return engine.Uint(name, uint32(n)) }
