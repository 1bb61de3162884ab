package job

import (
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/safetensors"
)

// A scoreTensor is a mask or a bias: a row of keys for each query and head.
type scoreTensor struct {
	dtype           engine.DType
	heads, rowBytes int
	data            []byte
	// The strides of the axes, in rows; 0 broadcasts. A tensor goes either by
	// packed token, or by sequence and query.
	sequence, head, query, token int
}

// scoreRow returns the entries of one query and head.
func (j *Job) scoreRow(t *scoreTensor, sequence, query, head int) []byte {
	row := sequence*t.sequence + head*t.head + query*t.query + (j.queryStarts[sequence]+query)*t.token
	return t.data[row*t.rowBytes:][:t.rowBytes]
}

// tokenBytes returns what one query takes on the device, and 0 for an absent tensor.
func (t *scoreTensor) tokenBytes() int {
	if t == nil {
		return 0
	}
	return t.heads * t.rowBytes
}

func (j *Job) readMask(file *safetensors.File) (err error) {
	t := optional(file, "mask")
	switch {
	case t == nil:
		return nil
	case j.causal():
		j.warnf("a causal run ignores mask; pass --causal=false to apply it")
		return nil
	case t.Type() != safetensors.Bool && t.Type() != safetensors.U8:
		return fmt.Errorf("mask is %v, want BOOL or U8; convert it with .bool(), or name it bias if it is to be added", t)
	}
	j.mask, err = j.readScores(t, engine.U8, 1, []int{j.q.count, j.longest}, "tokens_q, longest_k")
	return err
}

func (j *Job) readBias(file *safetensors.File) (err error) {
	t := optional(file, "bias")
	if t == nil {
		return nil
	}
	if inputType(t.Type()) == 0 {
		return wrongInputType(t)
	}
	j.bias, err = j.readScores(t, inputType(t.Type()), j.q.heads, []int{j.q.heads, j.q.count, j.longest}, "q_heads, tokens_q, longest_k")
	return err
}

// readScores takes [heads, tokens, keys] and, beside tensors with a batch axis,
// [batch, heads, queries, keys]. As in PyTorch, axes before the keys may be 1
// or absent. It returns nil if there are no scores to change.
func (j *Job) readScores(source *safetensors.Tensor, dtype engine.DType, heads int, packed []int, axes string) (*scoreTensor, error) {
	shape := source.Shape()
	shape = append(slices.Repeat([]int{1}, max(4-len(shape), 0)), shape...)
	fits := func(want ...int) bool {
		return slices.EqualFunc(shape, want, func(size, want int) bool { return size == want || size == 1 }) && shape[3] == j.longest
	}
	stride := func(axis, rows int) int {
		if shape[axis] == 1 {
			return 0
		}
		return rows
	}
	t := &scoreTensor{dtype: dtype, heads: shape[1], rowBytes: j.longest * dtype.Size(), head: stride(1, shape[2])}
	switch {
	case fits(1, heads, j.q.count, j.longest):
		t.token = stride(2, 1)
	case j.q.headsFirst && fits(j.q.batch, heads, j.q.length, j.longest):
		t.sequence, t.query = stride(0, shape[1]*shape[2]), stride(2, 1)
	case j.q.headsFirst:
		return nil, fmt.Errorf("%s is %v, want shape %v (batch, heads, queries, keys); any but the last may be 1",
			source.Name(), source, []int{j.q.batch, heads, j.q.length, j.longest})
	default:
		return nil, fmt.Errorf("%s is %v, want shape %v (%s)", source.Name(), source, packed, axes)
	}
	if j.q.count == 0 || j.longest == 0 {
		return nil, nil
	}
	var err error
	t.data, err = source.Bytes()
	return t, err
}
