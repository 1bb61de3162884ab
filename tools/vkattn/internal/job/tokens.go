package job

import (
	"bufio"
	"cmp"
	"fmt"
	"io"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/safetensors"
)

// tokens is q, k or v.
type tokens struct {
	source            *safetensors.Tensor
	dtype             engine.DType
	count, heads, dim int
	// headsFirst means that the file has [batch, heads, length, dim].
	headsFirst    bool
	batch, length int

	data []byte // [count, heads, dim], whatever the file's order
}

// inputType returns 0 for a type that attention does not take.
func inputType(t safetensors.DType) engine.DType {
	return map[safetensors.DType]engine.DType{safetensors.F32: engine.F32, safetensors.F16: engine.F16, safetensors.BF16: engine.BF16}[t]
}

func wrongInputType(t *safetensors.Tensor) error {
	return fmt.Errorf("%s is %v, want F32, F16 or BF16; convert it with .float() before saving", t.Name(), t)
}

// findTokens describes a tensor, without its data.
func findTokens(file *safetensors.File, name, alias string) (tokens, error) {
	source := cmp.Or(optional(file, name), optional(file, alias))
	switch {
	case source == nil:
		return tokens{}, fmt.Errorf("no tensor is named %q or %q; the file has %s", name, alias, some(file.Names()))
	case file.Has(name) && file.Has(alias):
		return tokens{}, fmt.Errorf("the file has both %q and %q; keep one", name, alias)
	case inputType(source.Type()) == 0:
		return tokens{}, wrongInputType(source)
	}
	t := tokens{source: source, dtype: inputType(source.Type())}
	switch shape := source.Shape(); len(shape) {
	case 3:
		t.count, t.heads, t.dim = shape[0], shape[1], shape[2]
	case 4:
		t.headsFirst, t.batch, t.heads, t.length, t.dim = true, shape[0], shape[1], shape[2], shape[3]
		t.count = t.batch * t.length
	default:
		return t, fmt.Errorf("%s is %v, want [tokens, heads, head size] or [batch, heads, seq, head size]", source.Name(), source)
	}
	if t.heads == 0 || t.dim == 0 {
		return t, fmt.Errorf("%s is %v, read as %s: heads and head size must be 1 or more", source.Name(), source, t.axes())
	}
	return t, nil
}

func (t *tokens) axes() string {
	if t.headsFirst {
		return "[batch, heads, seq, head size]"
	}
	return "[tokens, heads, head size]"
}

// rowShape returns the file's shape without the head size.
func (t *tokens) rowShape() []int {
	if t.headsFirst {
		return []int{t.batch, t.heads, t.length}
	}
	return []int{t.count, t.heads}
}

// fileRow returns the place of a token's head among the rows of rowShape.
func (t *tokens) fileRow(token, head int) int {
	if t.headsFirst {
		return (token/t.length*t.heads+head)*t.length + token%t.length
	}
	return token*t.heads + head
}

func (t *tokens) tokenBytes() int { return t.heads * t.dim * t.dtype.Size() }

// bytes returns count tokens from first on.
func (t *tokens) bytes(first, count int) []byte {
	return t.data[first*t.tokenBytes():][:count*t.tokenBytes()]
}

func (t *tokens) load() (err error) {
	if !t.headsFirst {
		t.data, err = t.source.Bytes()
		return err
	}
	t.data = make([]byte, t.source.Size())
	reader, width := bufio.NewReaderSize(t.source.Reader(), 1<<16), t.dim*t.dtype.Size()
	for row := range t.count * t.heads {
		token, head := row/t.length/t.heads*t.length+row%t.length, row/t.length%t.heads
		if _, err := io.ReadFull(reader, t.bytes(token, 1)[head*width:][:width]); err != nil {
			return fmt.Errorf("reading %s: %w", t.source.Name(), err)
		}
	}
	return nil
}

// starts reads the running totals of packed tokens; totals may be nil. For a
// tensor with a batch axis it returns the leading 0 alone.
func (t *tokens) starts(totals *safetensors.Tensor) ([]int, error) {
	switch {
	case t.headsFirst && totals != nil:
		return nil, fmt.Errorf("%s goes with packed tensors of three dimensions, but %s is %v", totals.Name(), t.source.Name(), t.source)
	case t.headsFirst:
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
