package kvstore

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

// An AddressTable is an engine.Source of the device addresses of a store's pieces.
type AddressTable struct{ pieces []abi.Piece }

// Set makes t the table of s, which is on a device with addresses.
func (t *AddressTable) Set(s *Store) {
	t.pieces = t.pieces[:0]
	for _, p := range s.pieces {
		t.pieces = append(t.pieces, abi.Piece{
			Keys: p.Keys.Range.Address(), Values: p.Values.Range.Address(), Scales: p.Scales.Address(),
			KeySkip: p.Keys.Skip, ValueSkip: p.Values.Skip,
		})
	}
}

// Size implements engine.Source.
func (t *AddressTable) Size() int { return 4 * abi.Words[abi.Piece]() * len(t.pieces) }

// Fill implements engine.Source.
func (t *AddressTable) Fill(dst []byte) error {
	copy(kernel.As[abi.Piece](dst), t.pieces)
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
