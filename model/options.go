package model

import (
	"fmt"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
)

// Options adjust [Load]. The zero value is ready to use. It is plain data.
type Options struct {
	// Precision, if it is [attention.Half], lets a GPU multiply prompts in f16 on its cooperative
	// matrices, and round the inputs of quantized weights to 8 bits for its integer dot products.
	// Otherwise the arithmetic is f32.
	Precision attention.Precision
	// Quantize rounds f32, f16 and bf16 matrices as they load. The output layer, which suffers
	// most, gets [Q8_0] in either case. A matrix whose rows are no multiple of 32 stays as it is.
	Quantize Quantization

	// Generator describes the generator that the weights must leave room for. Without Blocks
	// or Bytes, its cache counts as one block.
	Generator GeneratorConfig
	// Overcommit skips the check of memory, for the model and its generators. They then
	// get no warning and no [*MemoryError], and go on until the driver refuses.
	Overcommit bool

	Progress Progress // may be nil
}

// Progress hears how many bytes of the weights are on the device, on the goroutine of [Load].
// In the first call done is 0, and in the last it is total.
type Progress interface {
	Loaded(done, total int64)
}

// ProgressFunc makes a function a [Progress].
type ProgressFunc func(done, total int64)

// Loaded calls f.
func (f ProgressFunc) Loaded(done, total int64) { f(done, total) }

// A Quantization is a type that weights can be rounded to as they load. Zero leaves them as they are.
type Quantization uint8

// The quantizations, whose blocks are those of GGUF.
const (
	Q8_0 = Quantization(codec.Q8_0) // 8.5 bits a weight
	Q4_0 = Quantization(codec.Q4_0) // 4.5 bits a weight
)

// ParseQuantization reads "q8_0" or "q4_0", in either case.
func ParseQuantization(name string) (Quantization, error) {
	c := codec.Named(name)
	if !c.Quantizes() {
		return 0, fmt.Errorf("%w: weights cannot be quantized to %q, want %s", engine.ErrInvalid, name, codec.Names(codec.Codec.Quantizes))
	}
	return Quantization(c), nil
}

// String returns the name in lower case, or "none" for zero.
func (q Quantization) String() string {
	if q == 0 {
		return "none"
	}
	return codec.Codec(q).String()
}
