// Package codec describes the forms in which keys, values and weights are stored.
// A codec is one file here, one include in glsl/codecs and a line in list.go;
// CONTRIBUTING.md says how to add one.
package codec

import (
	"fmt"
	"strings"
)

// A Codec is the number of a storage format. Kernels are specialized by it and
// saved sequences hold it, so it never changes. Zero is none.
//
// The public API names a cache's codec by the engine.DType of the same number, so
// those have numbers below 16, and not 6 to 8, which are integer tensors. Codecs
// that hold only weights count from 16.
type Codec uint8

// A Definition is all that Go knows of a codec.
type Definition struct {
	Name    string // in lower case; kernels know the codec by it in upper case
	Include string // glsl/codecs/INCLUDE.glsl has its functions, whose names start with it

	// A block is the fewest elements that are stored together.
	BlockElements, BlockBytes int

	Cache   *Cache   // nil unless it can hold keys and values
	Weights *Weights // nil unless it can hold a matrix of weights
}

// Cache is the reference for a codec of keys and values. Each element has a code
// of its own, of 32, 16, 8 or 4 bits, and scales are stored apart from the codes.
type Cache struct {
	// Round returns the value of the code that x is stored as. With Fit, it rounds the scale and the offset.
	Round func(x float32) float32
	// Error is the most that Round changes a number by, as a share of that number or,
	// with Fit, about how far a whole vector moves, as a share of its length.
	Error float64
	// Scale returns what a vector is multiplied by before it is rounded, given its
	// largest magnitude, which is positive and finite. Only floats with scales have it.
	Scale func(amax float32) float32
	// Fit, which only integers have, replaces a transformed vector in fixed point by its
	// codes. Each stands for itself times the scale, plus the offset.
	Fit func(x []float32) (scale, offset float32)
}

// Weights describes a codec of matrices, whose blocks hold their own scales.
type Weights struct {
	// Widen is the reference: it decodes whole blocks, as files hold them.
	Widen func(dst []float32, blocks []byte)
	// Repack, if set, puts the blocks of one row in the order that the include reads
	// them, such as codes apart from scales for aligned loads.
	Repack func(row, blocks []byte)
	// PackedBytes, if set, is what Repack makes of a block, rather than BlockBytes.
	PackedBytes int
	// Quantize, if set, rounds values to whole blocks, as files hold them.
	Quantize func(blocks []byte, values []float32)
}

// All returns the codecs, in the order of their numbers.
func All() []Codec {
	var all []Codec
	for number, definition := range list {
		if definition != nil {
			all = append(all, Codec(number))
		}
	}
	return all
}

// Where returns the codecs that pass a test, such as [Codec.HoldsCache].
func Where(test func(Codec) bool) []Codec {
	var passed []Codec
	for _, c := range All() {
		if test(c) {
			passed = append(passed, c)
		}
	}
	return passed
}

// Names lists the codecs that pass a test for a message, as "a, b or c".
func Names(test func(Codec) bool) string {
	var names []string
	for _, c := range Where(test) {
		names = append(names, c.String())
	}
	last := len(names) - 1
	if last < 1 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

// Named returns the codec of that name, in either case, or zero.
func Named(name string) Codec {
	for _, c := range All() {
		if strings.EqualFold(name, c.String()) {
			return c
		}
	}
	return 0
}

var undefined Definition

// Definition returns the codec's definition, which is zero if there is no such
// codec. Do not change it.
func (c Codec) Definition() *Definition {
	if list[c] == nil {
		return &undefined
	}
	return list[c]
}

func (c Codec) String() string {
	if name := c.Definition().Name; name != "" {
		return name
	}
	return fmt.Sprintf("codec %d", uint8(c))
}

// HoldsCache reports whether keys and values can be stored in c.
func (c Codec) HoldsCache() bool { return c.Definition().Cache != nil }

// HoldsWeights reports whether a matrix can be stored in c.
func (c Codec) HoldsWeights() bool { return c.Definition().Weights != nil }

// Scaled reports whether a cache in c keeps scales beside its codes.
func (c Codec) Scaled() bool { return c.IsScaledFloat() || c.IsInteger() }

// IsScaledFloat reports whether a cache in c holds floats beside scales, which may be static.
func (c Codec) IsScaledFloat() bool { return c.HoldsCache() && c.Definition().Cache.Scale != nil }

// IsInteger reports whether a cache in c holds whole numbers, fitted to each vector's Hadamard transform.
func (c Codec) IsInteger() bool { return c.HoldsCache() && c.Definition().Cache.Fit != nil }

// RoundingError returns the Error of a codec that holds a cache, and else 0.
func (c Codec) RoundingError() float64 {
	if !c.HoldsCache() {
		return 0
	}
	return c.Definition().Cache.Error
}

// Bytes returns the size of that many elements, which are whole blocks.
func (c Codec) Bytes(elements int) int64 {
	d := c.Definition()
	return int64(elements/d.BlockElements) * int64(d.BlockBytes)
}

// Bits returns the width of a code, for a codec that holds a cache. It is 0 for no codec.
func (c Codec) Bits() int {
	d := c.Definition()
	return 8 * d.BlockBytes / max(d.BlockElements, 1)
}

// QuadBytes is the size of a quad: the widest load of a kernel.
const QuadBytes = 16

// RowBytes returns the size of a row of weights on a device, where every row
// starts on a quad.
func (c Codec) RowBytes(columns int) int64 {
	return (c.packedBytes(columns) + QuadBytes - 1) / QuadBytes * QuadBytes
}

func (c Codec) packedBytes(columns int) int64 {
	d := c.Definition()
	if d.Weights == nil || d.Weights.PackedBytes == 0 {
		return c.Bytes(columns)
	}
	return int64(columns/d.BlockElements) * int64(d.Weights.PackedBytes)
}

// Quantized reports whether c holds weights as packs of small codes with scales.
func (c Codec) Quantized() bool { return c.HoldsWeights() && c.Definition().BlockElements > 1 }

// Quantizes reports whether weights can be rounded to c on the host.
func (c Codec) Quantizes() bool { return c.HoldsWeights() && c.Definition().Weights.Quantize != nil }

// NeedsPacking reports whether [Codec.PackRows] is more than a copy.
func (c Codec) NeedsPacking(columns int) bool {
	return c.Definition().Weights.Repack != nil || c.RowBytes(columns) != c.Bytes(columns)
}

// PackRows turns rows of weights as files hold them into rows as kernels read
// them. dst has room for RowBytes of each, and does not overlap src.
func (c Codec) PackRows(dst, src []byte, columns int) {
	size, repack := c.Bytes(columns), c.Definition().Weights.Repack
	for ; len(src) > 0; dst, src = dst[c.RowBytes(columns):], src[size:] {
		if repack != nil {
			repack(dst[:c.packedBytes(columns)], src[:size])
		} else {
			copy(dst, src[:size])
		}
	}
}
