package kvstore

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

// BorrowPools makes s a view of an application's keys and values, which have one type
// and the shape [blocks, tokens, heads, dim], or under HND [blocks, heads, tokens, dim].
// Their vectors are not padded. Under NHD, blockSize may be any divisor of tokens.
func (s *Store) BorrowPools(keys, values *engine.Tensor, layout Layout, blockSize int) error {
	t, tokens, heads := keys.Type(), keys.Dim(1), keys.Dim(2)
	if layout == HND {
		tokens, heads = heads, tokens
	}
	f := Format{Codecs: codec.PairOf(t), Layout: layout, BlockSize: blockSize, Heads: heads, KeyDim: keys.Dim(3), ValueDim: values.Dim(3)}
	strides := func(dim int) (block, head, token int) {
		if layout == HND {
			return f.Heads * f.BlockSize * dim, f.BlockSize * dim, dim
		}
		return f.Heads * f.BlockSize * dim, dim, f.Heads * dim
	}
	g := f.Geometry()
	g.Aligned = wholeOctets(keys.Range(), t, f.KeyDim) && wholeOctets(values.Range(), t, f.ValueDim)
	g.KeyBlockStride, g.KeyHeadStride, g.KeyTokenStride = strides(f.KeyDim)
	g.ValueBlockStride, g.ValueHeadStride, g.ValueTokenStride = strides(f.ValueDim)
	if err := s.lay(keys.Device(), f, g, keys.Dim(0)*tokens/blockSize, kernel.BindingBytes(keys.Device())); err != nil {
		return err
	}
	for i := range s.pieces {
		p := &s.pieces[i]
		p.Keys = kernel.RowsView(keys.Range(), p.First, p.Blocks, g.KeyBlockStride*t.Size(), t.Size())
		p.Values = kernel.RowsView(values.Range(), p.First, p.Blocks, g.ValueBlockStride*t.Size(), t.Size())
	}
	return nil
}
