package source

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/hfconfig"
	"github.com/vkattn/vkattn/internal/safetensors"
)

// A folder keeps an MXFP4 tensor as two, with these endings. It is presented as one, under the first name.
const (
	BlocksEnding = "_blocks"
	scalesEnding = "_scales"
)

// codeBytes hold the 32 codes of a block.
const codeBytes = 16

// holdsScales reports whether a tensor is part of another.
func (s *shards) holdsScales(name string) bool {
	stem, ends := strings.CutSuffix(name, scalesEnding)
	return ends && s.fileOf[stem+BlocksEnding] != nil
}

func (s *shards) mxfp4(blocks *safetensors.Tensor) (Tensor, error) {
	name := strings.TrimSuffix(blocks.Name(), BlocksEnding) + scalesEnding
	if s.fileOf[name] == nil {
		return nil, fmt.Errorf("%w: the weights have %s, and no tensor %s", hfconfig.ErrFormat, blocks.Name(), name)
	}
	scales, err := s.fileOf[name].Tensor(name)
	if err != nil {
		return nil, err
	}
	shape := slices.Clone(scales.Shape())
	if blocks.Type() != safetensors.U8 || scales.Type() != safetensors.U8 || len(shape) == 0 ||
		!slices.Equal(blocks.Shape(), append(slices.Clone(shape), codeBytes)) {
		return nil, fmt.Errorf("%w: %s is %s %v and its scales are %s %v, want U8 and %d bytes for each scale",
			hfconfig.ErrFormat, blocks.Name(), blocks.Type(), blocks.Shape(), scales.Type(), shape, codeBytes)
	}
	shape[len(shape)-1] *= 2 * codeBytes
	return mxfp4{blocks, scales, shape}, nil
}

type mxfp4 struct {
	blocks, scales *safetensors.Tensor
	shape          []int
}

func (mxfp4) Codec() codec.Codec           { return codec.MXFP4 }
func (t mxfp4) Shape() []int               { return t.shape }
func (t mxfp4) Floats() ([]float32, error) { return widened(t) }

// ReadRows gives GGUF's blocks. Those start with the scale, and a byte has codes i and i + 16 rather than two neighbours.
func (t mxfp4) ReadRows(first int, data []byte) error {
	count, start := len(data)/(1+codeBytes), int64(first)*int64(columnsOf(t)/(2*codeBytes))
	codes, scales := make([]byte, count*codeBytes), make([]byte, count)
	_, codesErr := t.blocks.Reader().ReadAt(codes, start*codeBytes)
	_, scalesErr := t.scales.Reader().ReadAt(scales, start)
	if err := cmp.Or(codesErr, scalesErr); err != nil {
		return fmt.Errorf("reading %s: %w", t.blocks.Name(), err)
	}
	for i, scale := range scales {
		from, block := codes[i*codeBytes:][:codeBytes], data[i*(1+codeBytes):][:1+codeBytes]
		block[0] = scale
		for j := range codeBytes / 2 {
			low, high := from[j], from[codeBytes/2+j]
			block[1+2*j], block[2+2*j] = low&0x0f|high<<4, low>>4|high&0xf0
		}
	}
	return nil
}
