package model

import (
	"context"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model/hub"
	"github.com/vkattn/vkattn/model/internal/ops"
)

// A loader moves weights from safetensors files to a device. Its first error
// sticks, and makes later calls do nothing.
type loader struct {
	ctx      context.Context
	dev      *engine.Device
	files    []*safetensors.File
	tensors  []*engine.Tensor // all that it made
	uploader ops.Uploader
	err      error
}

// A piece names the rows that one projection gives to a fused matrix.
type piece struct {
	name string // without ".weight" or ".bias"
	rows int
}

func (l *loader) open(dir string) {
	var paths []string
	paths, l.err = hub.WeightFiles(dir)
	for _, path := range paths {
		file, err := safetensors.Open(path)
		if err != nil {
			l.err = fmt.Errorf("%w: %w", ErrFormat, err)
			return
		}
		l.files = append(l.files, file)
	}
}

func (l *loader) close() {
	for _, file := range l.files {
		_ = file.Close() // it was only read
	}
}

func (l *loader) fileOf(name string) int {
	return slices.IndexFunc(l.files, func(f *safetensors.File) bool { return f.Has(name) })
}

func (l *loader) has(name string) bool { return l.fileOf(name) >= 0 }

// find returns a tensor of that shape and its type, unless the loader fails.
func (l *loader) find(name string, shape ...int) (*safetensors.Tensor, codec.Codec) {
	if l.err == nil && !l.has(name) {
		l.err = fmt.Errorf("%w: the weights have no tensor %s", ErrFormat, name)
	}
	if l.err != nil {
		return nil, 0
	}
	var t *safetensors.Tensor
	if t, l.err = l.files[l.fileOf(name)].Tensor(name); l.err != nil {
		return nil, 0
	}
	dtype := map[safetensors.DType]codec.Codec{safetensors.F32: codec.F32, safetensors.F16: codec.F16, safetensors.BF16: codec.BF16}[t.Type()]
	if dtype == 0 {
		l.err = fmt.Errorf("%w: tensor %s is %s, want F32, F16 or BF16", ErrUnsupported, name, t.Type())
	} else if !slices.Equal(t.Shape(), shape) {
		l.err = fmt.Errorf("%w: tensor %s has the shape %v, and config.json implies %v", ErrFormat, name, t.Shape(), shape)
	}
	return t, dtype
}

func (l *loader) allocate(t engine.DType, shape ...int) (tensor *engine.Tensor) {
	if l.err == nil {
		if tensor, l.err = l.dev.NewTensor(t, shape...); l.err == nil {
			l.tensors = append(l.tensors, tensor)
		}
	}
	return tensor
}

// floats reads a small tensor as f32.
func (l *loader) floats(name string, shape ...int) (values []float32) {
	if t, _ := l.find(name, shape...); l.err == nil {
		values, l.err = t.Floats()
	}
	return values
}

func (l *loader) upload(values []float32, shape ...int) *engine.Tensor {
	t := l.allocate(engine.F32, shape...)
	if l.err == nil {
		l.err = t.SetFloats(l.ctx, values)
	}
	return t
}

func (l *loader) vector(name string, size int) *engine.Tensor {
	return l.upload(l.floats(name, size), size)
}

// locate returns the piece and the row in it that make a row of a fused matrix,
// and how many rows follow on from there. Alternating pieces give a row in turn.
func locate(pieces []piece, alternate bool, row int) (index, at, run int) {
	if alternate {
		return row % len(pieces), row / len(pieces), 1
	}
	for row >= pieces[index].rows {
		row -= pieces[index].rows
		index++
	}
	return index, row, pieces[index].rows - row
}

// matrix loads the weights of pieces as one matrix, in their stored type.
func (l *loader) matrix(columns int, alternate bool, pieces ...piece) ops.Matrix {
	m := ops.Matrix{Columns: columns}
	var sources []*safetensors.Tensor
	var dtype codec.Codec
	for _, p := range pieces {
		source, t := l.find(p.name+".weight", p.rows, columns)
		if l.err == nil && dtype != 0 && t != dtype {
			l.err = fmt.Errorf("%w: %s is %s and %s is %s, want one type for both", ErrUnsupported, pieces[0].name, dtype, p.name, t)
		}
		sources, dtype, m.Rows = append(sources, source), t, m.Rows+p.rows
	}
	if l.err != nil {
		return m
	}
	rowBytes := int(dtype.Bytes(columns))
	read := func(row int, data []byte) error {
		for len(data) > 0 {
			index, at, run := locate(pieces, alternate, row)
			run = min(run, len(data)/rowBytes)
			if _, err := sources[index].Reader().ReadAt(data[:run*rowBytes], int64(at)*int64(rowBytes)); err != nil {
				return fmt.Errorf("reading %s: %w", sources[index].Name(), err)
			}
			row, data = row+run, data[run*rowBytes:]
		}
		return nil
	}
	m, l.err = l.uploader.Matrix(l.ctx, dtype, m.Rows, columns, read)
	l.tensors = append(l.tensors, m.Parts...)
	return m
}

// fuse loads the matrix of a linear whose other fields are set, and its biases if it has any.
func (l *loader) fuse(fused ops.Linear, columns int, biased bool, pieces ...piece) *ops.Linear {
	fused.Matrix = l.matrix(columns, fused.Gated, pieces...)
	if !biased {
		return &fused
	}
	var sources [][]float32
	for _, p := range pieces {
		sources = append(sources, l.floats(p.name+".bias", p.rows))
	}
	if l.err == nil {
		biases := make([]float32, fused.Rows)
		for row := range biases {
			index, at, _ := locate(pieces, fused.Gated, row)
			biases[row] = sources[index][at]
		}
		fused.Biases = l.upload(biases, fused.Rows)
	}
	return &fused
}
