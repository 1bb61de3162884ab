package source

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

// A GGUF is the path of a GGUF file, or of any part of a split one.
type GGUF string

// Configs makes a config of the file's metadata.
func (g GGUF) Configs() (model, generation *hfconfig.Config, err error) {
	w, err := g.open()
	if err != nil {
		return nil, nil, err
	}
	return w.Config, nil, w.Close()
}

// Weights opens every part.
func (g GGUF) Weights() (Weights, error) {
	w, err := g.open()
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (g GGUF) open() (*ggufWeights, error) {
	file, err := gguf.Open(string(g))
	if err != nil {
		return nil, ofKind(err)
	}
	translation, err := family.Translate(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &ggufWeights{translation, file, translation.Tensors()}, nil
}

// ofKind gives an error of package gguf its kind among a model's errors.
func ofKind(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%w: %w", hfconfig.ErrUnsupported, err)
	}
	return fmt.Errorf("%w: %w", hfconfig.ErrFormat, err)
}

type ggufWeights struct {
	*family.Translation
	file    *gguf.File
	tensors map[string]*gguf.Tensor
}

func (w *ggufWeights) Names() []string { return slices.Collect(maps.Keys(w.tensors)) }

func (w *ggufWeights) Tensor(name string) (Tensor, error) {
	t := w.tensors[name]
	c, err := t.Codec()
	if err != nil {
		return nil, ofKind(fmt.Errorf("%s: %w", w.file.Path, err))
	}
	if headRows := w.InterleavedRows(name); headRows > 0 {
		return interleaved{ggufTensor{t, c}, headRows}, nil
	}
	return ggufTensor{t, c}, nil
}

func (w *ggufWeights) Close() error { return w.file.Close() }

type ggufTensor struct {
	*gguf.Tensor
	codec codec.Codec
}

func (t ggufTensor) Codec() codec.Codec { return t.codec }
func (t ggufTensor) Shape() []int       { return t.Tensor.Shape }
func (t ggufTensor) rowBytes() int64    { return t.codec.Bytes(columnsOf(t)) }

func (t ggufTensor) ReadRows(first int, data []byte) error {
	_, err := t.ReadAt(data, int64(first)*t.rowBytes())
	return err
}

// interleaved is a projection, or its bias, whose stored rows alternate between the two halves of each head.
type interleaved struct {
	ggufTensor
	headRows int
}

func (t interleaved) storedRow(row int) int {
	within, half := row%t.headRows, t.headRows/2
	return row - within + 2*(within%half) + within/half
}

func (t interleaved) ReadRows(first int, data []byte) error {
	for row := range slices.Chunk(data, int(t.rowBytes())) {
		if err := t.ggufTensor.ReadRows(t.storedRow(first), row); err != nil {
			return err
		}
		first++
	}
	return nil
}

func (t interleaved) Floats() ([]float32, error) {
	stored, err := t.ggufTensor.Floats()
	values := make([]float32, len(stored))
	for row := range values {
		values[row] = stored[t.storedRow(row)]
	}
	return values, err
}
