package ops

import (
	"context"
	"errors"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// uploadBytes is how much of a matrix is in host memory at a time.
const uploadBytes = 2 << 20

// An Activation is the function that follows a linear layer.
type Activation uint8

// They have the same numbers in linear.glsl.
const (
	Identity Activation = iota
	ReLU
	SiLU
	GELUTanh
)

// A Matrix is a row-major table of weights, in parts that a device can bind.
type Matrix struct {
	Parts         []*engine.Tensor
	Rows, Columns int
}

// A Linear is a matrix with what is fused around it.
type Linear struct {
	Matrix
	Gains      *engine.Tensor // if set, the input is RMS-normalized first
	Biases     *engine.Tensor // may be nil
	Activation Activation
	Gated      bool // rows alternate: a gate, then what it multiplies
	Residual   bool // the result is added to the output
}

// Outputs returns how many values the layer gives for a token.
func (l *Linear) Outputs() int {
	if l.Gated {
		return l.Rows / 2
	}
	return l.Rows
}

// A RowReader fills data with whole rows of a matrix, starting at row first.
type RowReader func(first int, data []byte) error

// An Uploader moves matrices to a device, through one small buffer.
type Uploader struct {
	Device *engine.Device
	buffer []byte
}

// Matrix uploads what read gives. The caller closes the parts.
func (u *Uploader) Matrix(ctx context.Context, t engine.DType, rows, columns int, read RowReader) (Matrix, error) {
	m := Matrix{Rows: rows, Columns: columns}
	for first, n := range runs(rows, partRows(u.Device, t, columns), rowGrain) {
		part, err := u.Device.NewTensor(t, n, columns)
		if err == nil {
			m.Parts = append(m.Parts, part)
			err = u.fill(ctx, part, first, read)
		}
		if err != nil {
			return Matrix{}, errors.Join(err, CloseAll(m.Parts))
		}
	}
	return m, nil
}

func (u *Uploader) fill(ctx context.Context, part *engine.Tensor, partStart int, read RowReader) error {
	rowBytes := part.Bytes() / int64(part.Dim(0))
	for first, n := range runs(part.Dim(0), uploadBytes/rowBytes, 1) {
		size := n * int(rowBytes)
		if len(u.buffer) < size {
			u.buffer = make([]byte, max(size, uploadBytes))
		}
		view, err := part.Slice(first, first+n)
		if err != nil {
			return err
		}
		if err := read(partStart+first, u.buffer[:size]); err != nil {
			return err
		}
		if err := view.Upload(ctx, u.buffer[:size]); err != nil {
			return err
		}
	}
	return nil
}

// partRows returns how many rows of a matrix the device can bind at once.
func partRows(dev *engine.Device, t engine.DType, columns int) int64 {
	return min(kernel.BindingBytes(dev), dev.Info().Limits.AllocationBytes) / int64(columns*t.Size())
}

// CloseAll closes every tensor.
func CloseAll(tensors []*engine.Tensor) (err error) {
	for _, t := range tensors {
		err = errors.Join(err, t.Close())
	}
	return err
}
