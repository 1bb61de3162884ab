package ops

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

// uploadBytes is how much of a matrix is in host memory at a time.
const uploadBytes = 2 << 20

// An Activation is the function that follows a linear layer.
type Activation = abi.Activation

// The activations.
const (
	Identity = abi.Identity
	ReLU     = abi.ReLU
	SiLU     = abi.SiLU
	GELUTanh = abi.GELUTanh

	ClampedSiLU = abi.ClampedSiLU
)

// A Clamp has the numbers of [ClampedSiLU], whose gate is x * logistic(Steepness * x).
type Clamp struct{ Steepness, Limit float32 }

// A Matrix is a row-major table of weights, in parts that a device can bind. A
// part's first axis counts its rows.
type Matrix struct {
	Codec         codec.Codec // of a [Stack], that of its first rows
	Parts         []*engine.Tensor
	Rows, Columns int

	codecs []codec.Codec // of each part of a Stack
}

// Stack returns the rows of matrices that have the same columns, in any codecs, as
// one matrix. It shares their parts, and cannot be [Linear.Gated].
func Stack(matrices ...Matrix) Matrix {
	stack := Matrix{Codec: matrices[0].Codec, Columns: matrices[0].Columns}
	for _, m := range matrices {
		for part := range m.parts() {
			stack.Parts, stack.codecs = append(stack.Parts, part.tensor), append(stack.codecs, part.codec)
		}
		stack.Rows += m.Rows
	}
	return stack
}

// A part is some rows of a matrix, in one tensor and one codec.
type part struct {
	tensor   *engine.Tensor
	codec    codec.Codec
	firstRow int
}

func (m Matrix) parts() iter.Seq[part] {
	return func(yield func(part) bool) {
		p := part{codec: m.Codec}
		for i, tensor := range m.Parts {
			p.tensor = tensor
			if m.codecs != nil {
				p.codec = m.codecs[i]
			}
			if !yield(p) {
				return
			}
			p.firstRow += tensor.Dim(0)
		}
	}
}

func (p part) rowBytes() int64 { return p.tensor.Bytes() / int64(p.tensor.Dim(0)) }

func (p part) rowQuads() engine.Arg { return count("rowQuads", int(p.rowBytes()/codec.QuadBytes)) }

// MatrixOf returns an f32, f16 or bf16 tensor of rank 2 as a matrix.
func MatrixOf(t *engine.Tensor) Matrix {
	return Matrix{Codec: codec.Codec(t.Type()), Parts: []*engine.Tensor{t}, Rows: t.Dim(0), Columns: t.Dim(1)}
}

func (m Matrix) rowBytes() int64 { return m.Codec.RowBytes(m.Columns) }

// checkCodec checks that kernels can read rows of that many columns in c.
func checkCodec(c codec.Codec, columns int) error {
	if !c.HoldsWeights() {
		return fmt.Errorf("%w: weights in %v, want %s", engine.ErrUnsupported, c, codec.Names(codec.Codec.HoldsWeights))
	}
	if unit := max(c.Definition().BlockElements, 8); columns%unit != 0 {
		return fmt.Errorf("%w: a row of %d weights in %v, want a multiple of %d", engine.ErrUnsupported, columns, c, unit)
	}
	return nil
}

// A Linear is a matrix with what is fused around it.
type Linear struct {
	Matrix
	Gains      *engine.Tensor // if set, the input is RMS-normalized first
	Biases     *engine.Tensor // may be nil
	Activation Activation
	Clamp      Clamp
	Gated      bool // rows alternate: a gate, then what it multiplies
	Residual   bool // the result is added to the output
	// Gate, if set, is a layer over the same input, whose results multiply these. It
	// stands in for Gated where the codecs differ. Neither layer may be Residual.
	Gate *Linear
	// Multiplies means that the activated results multiply what the output holds. It is not for ClampedSiLU.
	Multiplies bool
	// Experts, unless it is zero, says how many layers' rows and biases follow each other. They serve a [Mixture].
	Experts int
}

// expertRows returns the rows that one token is multiplied with.
func (l *Linear) expertRows() int { return l.Rows / max(l.Experts, 1) }

// Outputs returns how many values the layer gives for a token.
func (l *Linear) Outputs() int {
	if l.Gated {
		return l.expertRows() / 2
	}
	return l.expertRows()
}

// A RowReader fills data with whole rows of a matrix, as files hold them,
// starting at row first.
type RowReader func(first int, data []byte) error

// An Uploader moves matrices to a device, through small buffers.
type Uploader struct {
	Device       *engine.Device
	read, packed []byte
}

// Matrix uploads what read gives. The caller closes the parts.
func (u *Uploader) Matrix(ctx context.Context, c codec.Codec, rows, columns int, read RowReader) (Matrix, error) {
	if err := checkCodec(c, columns); err != nil {
		return Matrix{}, err
	}
	m := Matrix{Codec: c, Rows: rows, Columns: columns}
	for first, n := range runs(rows, partRows(u.Device, c, columns), rowGrain) {
		part, err := u.Device.NewTensor(engine.U8, n, int(m.rowBytes()))
		if err == nil {
			m.Parts = append(m.Parts, part)
			err = u.fill(ctx, m, part, first, read)
		}
		if err != nil {
			return Matrix{}, errors.Join(err, CloseAll(m.Parts))
		}
	}
	return m, nil
}

func (u *Uploader) fill(ctx context.Context, m Matrix, part *engine.Tensor, partStart int, read RowReader) error {
	for first, n := range runs(part.Dim(0), uploadBytes/m.rowBytes(), 1) {
		view, err := part.Slice(first, first+n)
		if err != nil {
			return err
		}
		u.read = resized(u.read, m.Codec.Bytes(n*m.Columns))
		if err := read(partStart+first, u.read); err != nil {
			return err
		}
		rows := u.read
		if m.Codec.NeedsPacking(m.Columns) {
			u.packed = resized(u.packed, view.Bytes())
			m.Codec.PackRows(u.packed, u.read, m.Columns)
			rows = u.packed
		}
		if err := view.Upload(ctx, rows); err != nil {
			return err
		}
	}
	return nil
}

func resized(buffer []byte, size int64) []byte { return slices.Grow(buffer[:0], int(size))[:size] }

// partRows returns how many rows of a matrix the device can bind at once.
func partRows(dev *engine.Device, c codec.Codec, columns int) int64 {
	return min(kernel.BindingBytes(dev), dev.Info().Limits.AllocationBytes) / c.RowBytes(columns)
}

// CloseAll closes every tensor.
func CloseAll(tensors []*engine.Tensor) (err error) {
	for _, t := range tensors {
		err = errors.Join(err, t.Close())
	}
	return err
}
