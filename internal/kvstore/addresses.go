package kvstore

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// pieceAddress is Piece in glsl/attention/keys.glsl.
type pieceAddress struct {
	keys, values, scales uint64
	keySkip, valueSkip   uint32
}

const pieceAddressBytes = 32

// An AddressTable is an engine.Source of the device addresses of a store's pieces.
type AddressTable struct{ pieces []pieceAddress }

// Set makes t the table of s, which is on a device with addresses.
func (t *AddressTable) Set(s *Store) {
	t.pieces = t.pieces[:0]
	for _, p := range s.pieces {
		t.pieces = append(t.pieces, pieceAddress{p.Keys.Range.Address(), p.Values.Range.Address(), p.Scales.Address(), p.Keys.Skip, p.Values.Skip})
	}
}

// Size implements engine.Source.
func (t *AddressTable) Size() int { return pieceAddressBytes * len(t.pieces) }

// Fill implements engine.Source.
func (t *AddressTable) Fill(dst []byte) error {
	copy(kernel.As[pieceAddress](dst), t.pieces)
	return nil
}

// AppendAddressArgs is Piece.AppendArgs for a kernel that reads every piece
// through table, the uploaded AddressTable.
func (s *Store) AppendAddressArgs(args []engine.Arg, table engine.Range) []engine.Arg {
	for _, p := range s.pieces {
		args = append(args, engine.Reads(p.Keys.Range), engine.Reads(p.Values.Range))
		if s.format.Scales != NoScales {
			args = append(args, engine.Reads(p.Scales))
		}
	}
	return append(args, engine.Bind("Pieces", table), engine.Uint("keySkip", 0), engine.Uint("valueSkip", 0),
		engine.Uint("firstBlock", 0), engine.Uint("pieceBlocks", uint32(s.pieceBlocks)))
}
