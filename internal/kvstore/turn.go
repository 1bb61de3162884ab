package kvstore

import "github.com/vkattn/vkattn/engine"

// TurnBytes is the scratch memory that Turn needs for each token.
func (s *Store) TurnBytes() int { return s.turnRows().RowBytes() }

func (s *Store) turnRows() Rows {
	return Rows{Type: engine.F32, Stride: s.format.Heads * s.format.KeyDim, Dim: s.format.KeyDim}
}

func (s *Store) turnSpecs(k Rows, rotary Rotary) (gatherSpec, scatterSpec) {
	write := s.scatterSpec(k, k, rotary)
	write.KeysOnly = true
	return gatherSpec{write.rowsSpec}, write
}

// Turn records the rotation of the keys in slots, and leaves their values as they are.
// The keys pass through scratch as plain f32, so every codec stores them as it does new ones.
func (s *Store) Turn(rec *engine.Recording, slots engine.Range, rotation Rotation, scratch engine.Range) {
	k := s.turnRows()
	k.Range = scratch
	read, write := s.turnSpecs(k, rotation.Rotary)
	// The kernels want rows of values bound too, and never touch them.
	move(rec, s, read, movement{slots: slots, lanes: s.octets(), k: k, v: k})
	move(rec, s, write, movement{slots: slots, lanes: write.Team, k: k, v: k, rotates: true, rotation: rotation})
}
