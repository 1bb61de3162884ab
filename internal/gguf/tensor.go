package gguf

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/vkattn/vkattn/internal/codec"
)

// A Type is the number that a file gives a form of weights.
type Type uint32

// typeNames has every type that files have had. Those that kernels read have a codec of the same name.
var typeNames = map[Type]string{
	0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 4: "Q4_2", 5: "Q4_3", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1",
	10: "Q2_K", 11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 15: "Q8_K",
	16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS",
	24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M", 30: "BF16",
	31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8", 34: "TQ1_0", 35: "TQ2_0", 36: "IQ4_NL_4_4", 37: "IQ4_NL_4_8", 38: "IQ4_NL_8_8",
	39: "MXFP4", 40: "NVFP4", 41: "Q1_0", 42: "Q2_0", 43: "F8_E4M3",
}

func (t Type) String() string {
	if typeNames[t] == "" {
		return fmt.Sprintf("type %d", uint32(t))
	}
	return typeNames[t]
}

// codec returns zero unless kernels read the type.
func (t Type) codec() codec.Codec {
	c := codec.Named(typeNames[t])
	if !c.HoldsWeights() {
		return 0
	}
	return c
}

// substitute names the usual file of about the same size whose types all work.
func (t Type) substitute() string {
	for prefix, file := range map[string]string{
		"IQ1": "Q2_K", "IQ2": "Q2_K", "TQ": "Q2_K", "Q1": "Q2_K", "Q2": "Q2_K", "IQ3": "Q3_K_M", "Q8": "Q8_0", "F8": "Q8_0",
	} {
		if strings.HasPrefix(t.String(), prefix) {
			return file
		}
	}
	return "Q4_K_M"
}

// A Tensor is stored values, which are read only when asked for.
type Tensor struct {
	Name  string
	Type  Type
	Shape []int // slowest dimension first, which is the reverse of the file's order

	offset uint64 // from the end of the header's padding
	data   *io.SectionReader
}

// locate checks that the tensor lies within its file, whose data begins at start.
// Of a type without a codec only the beginning is known.
func (t *Tensor) locate(file io.ReaderAt, size, start, alignment int64) error {
	var bytes int64
	if c := t.Type.codec(); c != 0 {
		block := c.Definition().BlockElements
		if t.columns()%block != 0 {
			return fmt.Errorf("tensor %.80q has rows of %d, and %v has blocks of %d: the file is damaged", t.Name, t.columns(), t.Type, block)
		}
		bytes = c.Bytes(t.Len())
	}
	if t.offset > uint64(size) || start+int64(t.offset)+bytes > size {
		return fmt.Errorf("tensor %.80q, of %d bytes at offset %d, reaches beyond the file's %d bytes: it is cut short or damaged",
			t.Name, bytes, t.offset, size)
	}
	if int64(t.offset)%alignment != 0 {
		return fmt.Errorf("tensor %.80q has the offset %d, want a multiple of %d: the file is damaged", t.Name, t.offset, alignment)
	}
	t.data = io.NewSectionReader(file, start+int64(t.offset), bytes)
	return nil
}

func (t *Tensor) columns() int {
	if len(t.Shape) == 0 {
		return 1
	}
	return t.Shape[len(t.Shape)-1]
}

// Len returns the number of elements.
func (t *Tensor) Len() int {
	n := 1
	for _, size := range t.Shape {
		n *= size
	}
	return n
}

// Codec returns the codec of the tensor's type, or an [errors.ErrUnsupported] that suggests another type.
func (t *Tensor) Codec() (codec.Codec, error) {
	c := t.Type.codec()
	if c == 0 {
		return 0, unsupported("tensor %.80q is %v, which no kernel reads; get the model as %s", t.Name, t.Type, t.Type.substitute())
	}
	return c, nil
}

// ReadAt fills data with the tensor's bytes from an offset on.
func (t *Tensor) ReadAt(data []byte, offset int64) (int, error) {
	n, err := t.data.ReadAt(data, offset)
	if errors.Is(err, io.EOF) && n < len(data) {
		err = io.ErrUnexpectedEOF // the file has shrunk since it was opened
	}
	if n < len(data) {
		return n, fmt.Errorf("reading %s: %w", t.Name, err)
	}
	return n, nil
}

// Floats reads all of a tensor, which the caller has found to be small.
func (t *Tensor) Floats() ([]float32, error) {
	c, err := t.Codec()
	if err != nil {
		return nil, err
	}
	data := make([]byte, t.data.Size())
	if _, err := t.ReadAt(data, 0); err != nil {
		return nil, err
	}
	values := make([]float32, t.Len())
	c.Definition().Weights.Widen(values, data)
	return values, nil
}
