package kvstore

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
)

// BorrowDense makes s a view of a [2, batch, rows, heads, dim] tensor, in which
// a sequence's tokens are every stride-th row. Each sequence is one block.
func (s *Store) BorrowDense(t *engine.Tensor, stride int) error {
	batch, rows, heads, dim, size := t.Dim(1), t.Dim(2), t.Dim(3), t.Dim(4), t.Type().Size()
	f := Format{Codecs: codec.PairOf(t.Type()), Layout: NHD, BlockSize: kernel.CeilDiv(rows, stride), Heads: heads, KeyDim: dim, ValueDim: dim}
	blockStride := rows * heads * dim
	g := Geometry{
		Codecs: f.Codecs, Aligned: wholeOctets(t.Range(), t.Type(), dim),
		BlockSize: f.BlockSize, Heads: heads, KeyDim: dim, ValueDim: dim, DimStride: 1,
		KeyBlockStride: blockStride, KeyHeadStride: dim, KeyTokenStride: stride * heads * dim,
		ValueBlockStride: blockStride, ValueHeadStride: dim, ValueTokenStride: stride * heads * dim,
	}
	if err := s.lay(t.Device(), f, g, batch, kernel.BindingBytes(t.Device())); err != nil {
		return err
	}
	for i := range s.pieces {
		p := &s.pieces[i]
		p.Keys = kernel.RowsView(t.Range(), p.First, p.Blocks, blockStride*size, size)
		p.Values = kernel.RowsView(t.Range(), batch+p.First, p.Blocks, blockStride*size, size)
	}
	return nil
}

// BorrowScratch makes s a store in memory that lasts as long as rec's commands.
// The format has no scales.
func (s *Store) BorrowScratch(rec *engine.Recording, f Format, blocks int) error {
	g := f.Geometry()
	keyBytes, valueBytes := g.BlockBytes()
	if err := s.lay(rec.Device(), f, g, blocks, pieceLimit(rec.Device())); err != nil {
		return err
	}
	for i := range s.pieces {
		p := &s.pieces[i]
		p.Keys.Range = rec.Scratch(int64(p.Blocks) * keyBytes)
		p.Values.Range = rec.Scratch(int64(p.Blocks) * valueBytes)
	}
	return nil
}
