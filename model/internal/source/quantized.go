package source

import (
	"slices"
	"sync"

	"github.com/vkattn/vkattn/internal/codec"
)

// Quantize returns a matrix that is rounded to c as it is read. One that is quantized
// already, or whose rows are not whole blocks of c, stays as it is.
func Quantize(t Tensor, c codec.Codec) Tensor {
	columns := t.Shape()[1]
	if t.Codec().Quantized() || columns%c.Definition().BlockElements != 0 {
		return t
	}
	q := &quantized{Tensor: t, codec: c}
	q.rows.New = func() any { return &rowBuffer{make([]byte, t.Codec().Bytes(columns)), make([]float32, columns)} }
	return q
}

type quantized struct {
	Tensor
	codec codec.Codec
	rows  sync.Pool // of *rowBuffer
}

type rowBuffer struct {
	stored []byte
	values []float32
}

func (q *quantized) Codec() codec.Codec { return q.codec }

func (q *quantized) ReadRows(first int, data []byte) error {
	buffer := q.rows.Get().(*rowBuffer)
	defer q.rows.Put(buffer)
	for row := range slices.Chunk(data, int(q.codec.Bytes(len(buffer.values)))) {
		if err := q.Tensor.ReadRows(first, buffer.stored); err != nil {
			return err
		}
		q.Tensor.Codec().Definition().Weights.Widen(buffer.values, buffer.stored)
		q.codec.Definition().Weights.Quantize(row, buffer.values)
		first++
	}
	return nil
}
