// Package kvstore owns the device memory of one layer's keys and values, and
// records the kernels that move tokens in and out of it. It knows slots, not
// sequences: slot s is token s%BlockSize of block s/BlockSize.
//
// Callers check slots before a kernel sees them. Goroutines may share a Store
// for recording.
package kvstore

import (
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Limits of a Format.
const (
	MaxDim       = 576
	MaxHeads     = 512
	MaxBlockSize = 1024
)

// Octet is the number of elements that kernels load at once. Stored vectors
// are padded with zeros to whole octets.
const Octet = 8

// Layout is the order of head, token (n) and dimension within a block.
type Layout uint8

// The layouts.
const (
	HND Layout = iota
	NHD
	HDN
)

// ScaleMode says which scales a store keeps.
type ScaleMode = abi.ScaleMode

// The scale modes.
const (
	NoScales      = abi.NoScales
	DynamicScales = abi.DynamicScales
	StaticScales  = abi.StaticScales
)

// scaleBytes is the size of a key scale and a value scale.
const scaleBytes = 8

// A Format says how a block holds its tokens. Scales is NoScales exactly when
// neither codec has any.
type Format struct {
	Codecs    codec.Pair
	Layout    Layout
	Scales    ScaleMode
	Centred   bool // integer keys are held less a centre for each head
	BlockSize int
	Heads     int
	KeyDim    int
	ValueDim  int
}

// Type returns the name of the codecs in the public API.
func (f Format) Type() engine.DType { return engine.DType(f.Codecs.Number()) }

// Check names the first field that is out of range.
func (f Format) Check() error {
	switch {
	case !f.Codecs.All(codec.Codec.HoldsCache):
		return fmt.Errorf("%w: cache type is %v, want %s", engine.ErrInvalid, f.Type(), codec.Names(codec.Codec.HoldsCache))
	case f.Layout > HDN:
		return fmt.Errorf("%w: unknown cache layout %d", engine.ErrInvalid, f.Layout)
	case f.Scales == StaticScales && !f.Codecs.All(codec.Codec.IsScaledFloat):
		return fmt.Errorf("%w: static scales go with a cache of %s, and this one is %v",
			engine.ErrInvalid, codec.Names(codec.Codec.IsScaledFloat), f.Codecs)
	case f.Codecs.Any(codec.Codec.Scaled) != (f.Scales != NoScales):
		return fmt.Errorf("%w: scales go with a cache of %s, and this one is %v", engine.ErrInvalid, codec.Names(codec.Codec.Scaled), f.Codecs)
	}
	for _, size := range []struct {
		name         string
		value, limit int
	}{
		{"block size", f.BlockSize, MaxBlockSize},
		{"KV head count", f.Heads, MaxHeads},
		{"head size", f.KeyDim, MaxDim},
		{"value head size", f.ValueDim, MaxDim},
	} {
		if err := CheckSize(size.name, size.value, size.limit); err != nil {
			return err
		}
	}
	return nil
}

// CheckSize returns ErrInvalid for a value below 1 and ErrLimit for one above limit.
func CheckSize(name string, value, limit int) error {
	kind := engine.ErrInvalid
	if value > limit {
		kind = engine.ErrLimit
	} else if value >= 1 {
		return nil
	}
	return fmt.Errorf("%w: %s is %d, want 1 to %d", kind, name, value, limit)
}

// RecordBytes is the size of one token, in a block or as a packed record. A
// record holds, head after head: the key and the value, each padded as it is
// stored, then with dynamic scales the two words that decode them.
func (f Format) RecordBytes() int {
	bytes := f.Codecs.Bits(padded(f.Codecs.Keys, f.KeyDim), padded(f.Codecs.Values, f.ValueDim)) / 8
	if f.Scales == DynamicScales {
		bytes += scaleBytes
	}
	return f.Heads * bytes
}

// BlockBytes is the size of one block, scales included.
func (f Format) BlockBytes() int64 { return int64(f.BlockSize) * int64(f.RecordBytes()) }

// centreBytes is the size of the centres, which start each piece's scales: f32, in whole octets.
func (f Format) centreBytes() int64 {
	if !f.Centred {
		return 0
	}
	return int64(4 * f.Heads * kernel.RoundUp(f.KeyDim, Octet))
}

// padded returns the elements of a stored vector: whole octets, and whole units
// of the transfer kernel.
func padded(c codec.Codec, dim int) int {
	return kernel.RoundUp(dim, max(Octet, 8*abi.UnitBytes/c.Bits()))
}

// tensor describes a tensor of blocks whose vectors have dim elements. Codes that
// are not of a tensor's type are held as bytes, a row of them for each block.
func (f Format) tensor(c codec.Codec, blocks, dim int) (engine.DType, []int) {
	t, width := engine.DType(c), padded(c, dim)
	switch {
	case !t.IsFloat():
		return engine.U8, []int{blocks, int(c.Bytes(f.Heads * f.BlockSize * width))}
	case f.Layout == NHD:
		return t, []int{blocks, f.BlockSize, f.Heads, width}
	case f.Layout == HDN:
		return t, []int{blocks, f.Heads, width, f.BlockSize}
	default:
		return t, []int{blocks, f.Heads, f.BlockSize, width}
	}
}

// strides returns the elements between blocks, heads, tokens and dimensions.
func (f Format) strides(c codec.Codec, dim int) (block, head, token, element int) {
	width := padded(c, dim)
	block = f.Heads * f.BlockSize * width
	switch f.Layout {
	case NHD:
		return block, width, f.Heads * width, 1
	case HDN:
		return block, width * f.BlockSize, 1, f.BlockSize
	default:
		return block, width * f.BlockSize, width, 1
	}
}

// Geometry is a store as glsl/cache/store.glsl sees it.
type Geometry struct {
	Codecs           codec.Pair
	KeyHadamard      int       `glsl:"KEY_HADAMARD"`
	ValueHadamard    int       `glsl:"VALUE_HADAMARD"`
	Centred          bool      `glsl:"CENTRED"`
	Scales           ScaleMode `glsl:"SCALES"`
	Aligned          bool      `glsl:"STORE_ALIGNED"`
	BlockSize        int       `glsl:"BLOCK_SIZE"`
	Heads            int       `glsl:"KV_HEADS"`
	KeyDim           int       `glsl:"KEY_DIM"`
	ValueDim         int       `glsl:"VALUE_DIM"`
	KeyBlockStride   int       `glsl:"KEY_BLOCK_STRIDE"`
	KeyHeadStride    int       `glsl:"KEY_HEAD_STRIDE"`
	KeyTokenStride   int       `glsl:"KEY_TOKEN_STRIDE"`
	ValueBlockStride int       `glsl:"VALUE_BLOCK_STRIDE"`
	ValueHeadStride  int       `glsl:"VALUE_HEAD_STRIDE"`
	ValueTokenStride int       `glsl:"VALUE_TOKEN_STRIDE"`
	DimStride        int       `glsl:"DIM_STRIDE"`
}

// BlockBytes returns the size of a block's keys and of its values.
func (g Geometry) BlockBytes() (keys, values int64) {
	return g.Codecs.Keys.Bytes(g.KeyBlockStride), g.Codecs.Values.Bytes(g.ValueBlockStride)
}

// Geometry returns the specialization constants of a store of this format.
func (f Format) Geometry() Geometry {
	g := Geometry{
		Codecs: f.Codecs, Scales: f.Scales, Centred: f.Centred, Aligned: f.Layout != HDN,
		BlockSize: f.BlockSize, Heads: f.Heads, KeyDim: f.KeyDim, ValueDim: f.ValueDim,
		KeyHadamard: f.Codecs.Keys.Hadamard(f.KeyDim) / Octet, ValueHadamard: f.Codecs.Values.Hadamard(f.ValueDim) / Octet,
	}
	g.KeyBlockStride, g.KeyHeadStride, g.KeyTokenStride, g.DimStride = f.strides(f.Codecs.Keys, f.KeyDim)
	g.ValueBlockStride, g.ValueHeadStride, g.ValueTokenStride, _ = f.strides(f.Codecs.Values, f.ValueDim)
	return g
}
