package job

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/safetensors"
)

// tokens is q, k or v.
type tokens struct {
	layout
	source *safetensors.Tensor
	dtype  engine.DType
	dim    int
	// A source such as qkv stacks several parts on the axis before the heads.
	part, parts int

	data []byte // [count, heads, dim], whatever the file's order
}

// inputType returns 0 for a type that attention does not take.
func inputType(t safetensors.DType) engine.DType {
	return map[safetensors.DType]engine.DType{safetensors.F32: engine.F32, safetensors.F16: engine.F16, safetensors.BF16: engine.BF16}[t]
}

func wrongInputType(t *safetensors.Tensor) error {
	return fmt.Errorf("%s is %v, want F32, F16 or BF16; convert it with .float() before saving", t.Name(), t)
}

// findTokens describes q, k or v, without its data. The first of its names is that letter.
func findTokens(file tensors, order Order, names ...string) (tokens, error) {
	present := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !file.Has(name) })
	if len(present) > 1 {
		return tokens{}, fmt.Errorf("the file has both %q and %q; keep one", present[0], present[1])
	}
	t := tokens{source: file.optional(names...), parts: 1}
	for _, stack := range []string{"kv", "qkv"} {
		if t.source == nil && file.Has(stack) && strings.Contains(stack, names[0]) {
			t.source, t.part, t.parts = file.optional(stack), strings.Index(stack, names[0]), len(stack)
		}
	}
	if t.source == nil {
		return t, fmt.Errorf("no tensor is named %q, %q or \"qkv\"; the file has %s", names[0], names[1], some(file.Names()))
	}
	t.dtype = inputType(t.source.Type())
	if t.dtype == 0 {
		return t, wrongInputType(t.source)
	}
	return t, t.setAxes(order)
}

func (t *tokens) setAxes(order Order) error {
	name, shape := t.source.Name(), t.source.Shape()
	if t.parts > 1 {
		axis := len(shape) - 3
		if axis != 1 && axis != 2 || shape[axis] != t.parts {
			return fmt.Errorf("%s is %v, want [tokens, %d, heads, head size] or [batch, seq, %[3]d, heads, head size]", name, t.source, t.parts)
		}
		shape = slices.Delete(shape, axis, axis+1)
	}
	if order == unbatched {
		shape = broadcast(shape)
	}
	switch {
	case len(shape) == 3:
		t.count, t.heads = shape[0], shape[1]
	case len(shape) != 4:
		return fmt.Errorf("%s is %v, want [tokens, heads, head size], [batch, heads, seq, head size] or [batch, seq, heads, head size]", name, t.source)
	case order == BSHD:
		t.layout = layout{count: shape[0] * shape[1], heads: shape[2], batched: true, batch: shape[0], length: shape[1]}
	default:
		t.layout = layout{count: shape[0] * shape[2], heads: shape[1], batched: true, batch: shape[0], length: shape[2], headsFirst: true}
	}
	t.dim = shape[len(shape)-1]
	if t.heads == 0 || t.dim == 0 {
		return fmt.Errorf("%s is %v, read as %s: heads and head size must be 1 or more", name, t.source, t.axes())
	}
	return nil
}

func (t *tokens) tokenBytes() int { return t.heads * t.dim * t.dtype.Size() }

// bytes returns count tokens from first on.
func (t *tokens) bytes(first, count int) []byte {
	return t.data[first*t.tokenBytes():][:count*t.tokenBytes()]
}

// vector decodes one head of a token.
func (t *tokens) vector(token, head int) []float32 {
	data, values := t.bytes(token, 1), make([]float32, t.dim)
	for d := range values {
		values[d] = element(t.dtype, data, head*t.dim+d)
	}
	return values
}

func (t *tokens) load() (err error) {
	if !t.headsFirst && t.parts == 1 {
		t.data, err = t.source.Bytes()
		return err
	}
	t.data = make([]byte, t.count*t.tokenBytes())
	reader, width := bufio.NewReaderSize(t.source.Reader(), 1<<16), t.dim*t.dtype.Size()
	for row := range t.count * t.parts * t.heads {
		token, part, head := row/t.heads/t.parts, row/t.heads%t.parts, row%t.heads
		if t.headsFirst {
			token, head = row/t.length/t.heads*t.length+row%t.length, row/t.length%t.heads
		}
		if part == t.part {
			_, err = io.ReadFull(reader, t.bytes(token, 1)[head*width:][:width])
		} else {
			_, err = reader.Discard(width)
		}
		if err != nil {
			return fmt.Errorf("reading %s: %w", t.source.Name(), err)
		}
	}
	return nil
}

// starts reads the running totals of packed tokens; totals may be nil. For a
// tensor with a batch axis it returns the leading 0 alone.
func (t *tokens) starts(totals *safetensors.Tensor) ([]int, error) {
	switch {
	case t.batched && totals != nil:
		return nil, fmt.Errorf("%s goes with packed tensors, which have no batch axis, but %s is %v", totals.Name(), t.source.Name(), t.source)
	case t.batched:
		return []int{0}, nil
	case totals == nil:
		return []int{0, t.count}, nil
	case totals.Type() != safetensors.I32 && totals.Type() != safetensors.I64 || len(totals.Shape()) != 1 || totals.Len() == 0:
		return nil, fmt.Errorf("%s is %v, want I32 or I64 of shape [batch + 1]", totals.Name(), totals)
	}
	values, err := totals.Ints()
	if err != nil {
		return nil, err
	}
	if values[0] != 0 {
		return nil, fmt.Errorf("%s starts at %d, want running totals from 0, not lengths", totals.Name(), values[0])
	}
	starts := make([]int, len(values))
	for i, total := range values {
		if i > 0 && total < values[i-1] {
			return nil, fmt.Errorf("%s falls from %d to %d at index %d, want running totals", totals.Name(), values[i-1], total, i)
		}
		starts[i] = int(total)
	}
	if last := values[len(values)-1]; last != int64(t.count) {
		return nil, fmt.Errorf("%s ends at %d, but %s has %d tokens", totals.Name(), last, t.source.Name(), t.count)
	}
	return starts, nil
}
