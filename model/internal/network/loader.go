package network

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/deltanet"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/hfconfig"
	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/model/internal/source"
)

// compareBytes is how much of each of two matrices is compared at a time.
const compareBytes = 1 << 20

// A loader moves a checkpoint's weights to a device. Its first error sticks, and
// makes later calls do nothing.
type loader struct {
	Options
	ctx        context.Context
	checkpoint *checkpoint
	uploader   ops.Uploader
	err        error
	// sizing makes it find and count every tensor, and allocate none.
	sizing bool

	bytes, total int64 // on the device so far, and in the end
	elements     int64 // of the matrices

	tensors []*engine.Tensor // all that it made
	sums    tensorSums

	stateLayers int // so far
	// What layers share.
	tables         []loadedTable
	relativeBiases map[string]*engine.Tensor
	deltaNets      map[deltanet.Config]*deltanet.Net
	attentions     map[attentionKind]*attention.Attention
}

type loadedTable struct {
	module string
	stored source.Tensor
	matrix ops.Matrix
}

func (l *loader) find(name string, shape ...int) (t source.Tensor) {
	if l.err == nil {
		t, l.err = l.checkpoint.find(name, shape...)
	}
	return t
}

// floats reads a small tensor as f32.
func (l *loader) floats(name string, shape ...int) (values []float32) {
	t := l.find(name, shape...)
	if l.err == nil {
		values, l.err = t.Floats()
		l.sums.setFloats(name, values)
	}
	return values
}

// finiteFloats is floats for biases, whose damage might never reach the logits:
// attention takes a bias that is not a number for a mask, and caches saturate.
func (l *loader) finiteFloats(name string, shape ...int) []float32 {
	values := l.floats(name, shape...)
	at := slices.IndexFunc(values, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) })
	if at >= 0 {
		l.err = fmt.Errorf("%w: tensor %s holds %v, so the weights are probably damaged", hfconfig.ErrFormat, name, values[at])
	}
	return values
}

func (l *loader) upload(values []float32, shape ...int) (t *engine.Tensor) {
	l.bytes += 4 * int64(len(values))
	if l.sizing {
		return nil
	}
	if l.err == nil {
		t, l.err = l.uploader.Device.NewTensor(engine.F32, shape...)
	}
	if l.err == nil {
		l.tensors = append(l.tensors, t)
		l.err = t.SetFloats(l.ctx, values)
	}
	return t
}

// gains loads the weights of a norm of the hidden state.
func (l *loader) gains(module string) *engine.Tensor {
	hidden := l.checkpoint.diagram.Hidden
	return l.upload(l.normGains(module, hidden), hidden)
}

func (l *loader) relativeBias(bias family.RelativeBias, heads int) *engine.Tensor {
	if _, loaded := l.relativeBiases[bias.Module]; bias.Module != "" && !loaded {
		l.relativeBiases[bias.Module] = l.upload(l.finiteFloats(bias.Module+".weight", bias.Buckets, heads), bias.Buckets, heads)
	}
	return l.relativeBiases[bias.Module]
}

// table loads a table, or shares the memory of an equal one that is tied to it.
// Tied modules that are stored with different values stay apart, as in transformers.
func (l *loader) table(table family.Table) ops.Matrix {
	d, module := l.checkpoint.diagram, l.checkpoint.choose(table)
	stored := l.find(module+".weight", d.Vocabulary, d.Hidden)
	for _, other := range l.tables {
		if other.module == module || slices.Contains(table, other.module) && l.equal(stored, other.stored) {
			return other.matrix
		}
	}
	matrix := l.linear(ops.Linear{}, d.Hidden, projection{family.Linear{Module: module}, d.Vocabulary}).Matrix
	l.tables = append(l.tables, loadedTable{module, stored, matrix})
	return matrix
}

// equal reports whether two matrices of one shape have the same type and bits.
func (l *loader) equal(a, b source.Tensor) bool {
	if l.err != nil || a.Codec() != b.Codec() {
		return false
	}
	rows, rowBytes := a.Shape()[0], int(a.Codec().Bytes(a.Shape()[1]))
	atOnce := max(compareBytes/rowBytes, 1)
	ofA, ofB := make([]byte, atOnce*rowBytes), make([]byte, atOnce*rowBytes)
	for first := 0; first < rows; first += atOnce {
		size := min(atOnce, rows-first) * rowBytes
		l.err = cmp.Or(l.ctx.Err(), a.ReadRows(first, ofA[:size]), b.ReadRows(first, ofB[:size]))
		if l.err != nil || !bytes.Equal(ofA[:size], ofB[:size]) {
			return false
		}
	}
	return true
}

// linear completes a layer with the weights of projections from that many columns.
func (l *loader) linear(layer ops.Linear, columns int, projections ...projection) *ops.Linear {
	f, stored := fusion{projections, layer.Gated}, l.matrices(columns, projections)
	if l.err == nil && layer.Gated && stored[0].Codec() != stored[1].Codec() { // their rows cannot alternate
		layer.Gated = false
		gate := l.linear(layer, columns, projections[0])
		return l.linear(ops.Linear{Gains: layer.Gains, Gate: gate}, columns, projections[1])
	}
	layer.Matrix = l.matrix(f, stored)
	layer.Biases = l.biases(f)
	return &layer
}

// matrices finds the weights of projections, in the codecs that the device will hold.
func (l *loader) matrices(columns int, projections []projection) []source.Tensor {
	stored := make([]source.Tensor, len(projections))
	for i, p := range projections {
		stored[i] = l.find(p.Module+".weight", cmp.Or(p.Fused.Total, p.rows), columns)
		if l.err == nil && p.Fused.Total != 0 {
			stored[i] = source.Rows(stored[i], p.Fused, p.rows)
		}
		switch {
		case l.err != nil || l.Quantize == 0:
		case slices.Contains(l.checkpoint.diagram.Output, p.Module):
			stored[i] = source.Quantize(stored[i], codec.Q8_0)
		default:
			stored[i] = source.Quantize(stored[i], l.Quantize)
		}
	}
	return stored
}

// matrix loads the weights of a fusion. Neighbours of one codec share their memory, and so their dispatches.
func (l *loader) matrix(f fusion, stored []source.Tensor) ops.Matrix {
	if l.err != nil {
		return ops.Matrix{}
	}
	c, columns := stored[0].Codec(), stored[0].Shape()[1]
	if other := slices.IndexFunc(stored, func(t source.Tensor) bool { return t.Codec() != c }); other > 0 {
		first, rest := fusion{projections: f.projections[:other]}, fusion{projections: f.projections[other:]}
		return ops.Stack(l.matrix(first, stored[:other]), l.matrix(rest, stored[other:]))
	}
	l.elements += int64(f.rows()) * int64(columns)
	if l.sizing {
		l.bytes += int64(f.rows()) * c.RowBytes(columns)
		return ops.Matrix{Codec: c, Rows: f.rows(), Columns: columns}
	}

	rowBytes := int(c.Bytes(columns))
	var m ops.Matrix
	m, l.err = l.uploader.Matrix(l.ctx, c, f.rows(), columns, func(row int, data []byte) error {
		err := f.read(stored, row, rowBytes, data)
		for s := range f.stretches(row, rowBytes, data) {
			p := f.projections[s.index]
			l.sums.addRows(p.Module, p.Fused.First+s.first, rowBytes, s.data)
		}
		l.report() // of the rows before these, which have arrived
		l.bytes += int64(len(data)/rowBytes) * c.RowBytes(columns)
		return err
	})
	l.tensors = append(l.tensors, m.Parts...)
	return m
}

func (l *loader) report() {
	if l.Progress != nil {
		l.Progress(l.bytes, l.total)
	}
}

// biases loads those of a fusion, with zeros for a projection that has none.
// It returns nil if none has any.
func (l *loader) biases(f fusion) *engine.Tensor {
	if !slices.ContainsFunc(f.projections, func(p projection) bool { return p.Bias }) {
		return nil
	}
	stored := make([][]float32, len(f.projections))
	for i, p := range f.projections {
		if p.Bias {
			stored[i] = l.finiteFloats(p.Module+".bias", cmp.Or(p.Fused.Total, p.rows))
		}
	}
	biases := make([]float32, f.rows())
	for row := range biases {
		index, at, _ := f.locate(row)
		if stored[index] != nil {
			biases[row] = stored[index][f.projections[index].Fused.Row(at)]
		}
	}
	return l.upload(biases, len(biases))
}

// An attentionKind is what sets one layer's attention apart. Layers of one kind share their plans.
type attentionKind struct {
	heads    family.Heads
	scale    float32
	masking  attention.Masking
	window   int
	position attention.Position
	rope     attention.RoPE
	relative attention.RelativeBias
}

func (l *loader) attention(k attentionKind) *attention.Attention {
	if l.err == nil && !l.sizing && l.attentions[k] == nil {
		l.attentions[k], l.err = attention.New(l.uploader.Device, attention.Config{
			QHeads: k.heads.Query, KVHeads: k.heads.KV, HeadDim: k.heads.Dim, Scale: k.scale, Precision: l.Precision,
			Masking: k.masking, Window: k.window, Position: k.position, RoPE: k.rope, Relative: k.relative,
		})
	}
	return l.attentions[k]
}
