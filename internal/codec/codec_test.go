package codec_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
)

func TestListedCodecsKeepTheRules(t *testing.T) {
	for _, c := range codec.All() {
		t.Run(c.String(), func(t *testing.T) {
			d := c.Definition()
			assert.Regexp(t, `^[a-z][a-z0-9_]*$`, d.Name)
			assert.Equal(t, c, codec.Named(strings.ToUpper(d.Name)), "its name is taken")
			assert.FileExists(t, "../../glsl/codecs/"+d.Include+".glsl")
			assert.True(t, c.HoldsCache() || c.HoldsWeights())
			assert.Equal(t, c.HoldsCache(), c < 16, "only the codecs of caches have numbers below 16")
			assert.NotContains(t, []engine.DType{engine.I32, engine.U32, engine.U8}, engine.DType(c))
			if c.HoldsCache() {
				assert.Contains(t, []int{4, 8, 16, 32}, c.Bits())
				assert.Equal(t, 8*d.BlockBytes, c.Bits()*d.BlockElements, "a cache's block holds only codes")
				assert.True(t, c.Bits() < 32 || c == codec.F32, "attention reads 32-bit codes as f32")
				parsed, err := engine.ParseDType(d.Name)
				assert.NoError(t, err)
				assert.EqualValues(t, c, parsed)
			}
		})
	}
}

func TestRowsOfBlocksStartOnQuads(t *testing.T) {
	reversing := codec.Add(t, 200, codec.Definition{
		BlockElements: 4, BlockBytes: 3,
		Weights: &codec.Weights{Repack: func(row, blocks []byte) {
			copy(row, blocks)
			slices.Reverse(row)
		}},
	})
	plain := codec.Add(t, 201, codec.Definition{BlockElements: 4, BlockBytes: 3, Weights: &codec.Weights{}})
	twoRows, padding := []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, make([]byte, 10)
	for c, want := range map[codec.Codec][]byte{
		reversing: slices.Concat([]byte{6, 5, 4, 3, 2, 1}, padding, []byte{12, 11, 10, 9, 8, 7}, padding),
		plain:     slices.Concat(twoRows[:6], padding, twoRows[6:], padding),
	} {
		assert.True(t, c.NeedsPacking(8))
		packed := make([]byte, 2*c.RowBytes(8))
		c.PackRows(packed, twoRows, 8)
		assert.Equal(t, want, packed)
	}
	assert.True(t, reversing.NeedsPacking(64))
	assert.False(t, plain.NeedsPacking(64))
}
