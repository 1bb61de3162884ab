package kvstore

import (
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Rows locates each token's vectors, head after head, in a user's tensor.
type Rows struct {
	Range  engine.Range
	Type   engine.DType
	Stride int // elements from one token to the next
	Offset int // elements from the start of a token's row to its first head
	Dim    int
}

// RowsOf checks that t, called name in errors, is an f32, f16 or bf16 tensor on
// dev, shaped [tokens, heads, dim] or [tokens, heads*dim].
func RowsOf(dev *engine.Device, name string, t *engine.Tensor, tokens, heads, dim int) (Rows, error) {
	if err := CheckFloats(dev, name, t); err != nil {
		return Rows{}, err
	}
	split := t.Rank() == 3 && t.Dim(1) == heads && t.Dim(2) == dim
	flat := t.Rank() == 2 && t.Dim(1) == heads*dim
	if !split && !flat || t.Dim(0) != tokens {
		return Rows{}, fmt.Errorf("%w: %s is %v, want shape [%d %d %d] or [%d %d]",
			engine.ErrInvalid, name, t, tokens, heads, dim, tokens, heads*dim)
	}
	return Rows{Range: t.Range(), Type: t.Type(), Stride: heads * dim, Dim: dim}, nil
}

// CheckTensor checks that t, called name in errors, is present, open and on dev.
func CheckTensor(dev *engine.Device, name string, t *engine.Tensor) error {
	switch {
	case t == nil:
		return fmt.Errorf("%w: %s is missing", engine.ErrInvalid, name)
	case t.Device() != dev:
		return fmt.Errorf("%w: %s", engine.ErrWrongDevice, name)
	case t.Err() != nil:
		return fmt.Errorf("%s: %w", name, t.Err())
	}
	return nil
}

// CheckFloats is CheckTensor for a tensor that must be f32, f16 or bf16.
func CheckFloats(dev *engine.Device, name string, t *engine.Tensor) error {
	if err := CheckTensor(dev, name, t); err != nil {
		return err
	}
	if !IsRowType(t.Type()) {
		return fmt.Errorf("%w: %s is %v, want f32, f16 or bf16", engine.ErrInvalid, name, t)
	}
	return nil
}

// IsRowType reports whether queries, keys, values and outputs may have the type t.
func IsRowType(t engine.DType) bool { return t == engine.F32 || t == engine.F16 || t == engine.BF16 }

// Aligned reports whether kernels can move r an octet at a time.
func (r Rows) Aligned() bool {
	return wholeOctets(r.Range, r.Type, r.Dim|r.Stride|r.Offset)
}

// wholeOctets reports whether memory starts on a 16-byte boundary and elements
// is a multiple of an octet.
func wholeOctets(memory engine.Range, t engine.DType, elements int) bool {
	return elements%Octet == 0 && int(kernel.ViewOf(memory, t.Size()).Skip)*t.Size()%16 == 0
}

// RowBytes is the distance from one token to the next.
func (r Rows) RowBytes() int { return r.Stride * r.Type.Size() }

// View returns count tokens from first on, starting at their first head.
func (r Rows) View(first, count int) kernel.View {
	view := kernel.RowsView(r.Range, first, count, r.RowBytes(), r.Type.Size())
	view.Skip += uint32(r.Offset)
	return view
}
