package kvstore

import "github.com/vkattn/vkattn/engine"

// TurnBytes is the scratch memory that Turn needs for each token.
func (s *Store) TurnBytes() int { return 4 * s.format.Heads * (s.format.KeyDim + s.format.ValueDim) }

// Turn records the rotation of the keys in slots. They pass through scratch as f32,
// so it works for every codec.
func (s *Store) Turn(rec *engine.Recording, slots engine.Range, rotation Rotation, scratch engine.Range) {
	f, tokens := s.format, slots.Size()/slotBytes
	k := Rows{Type: engine.F32, Stride: f.Heads * f.KeyDim, Dim: f.KeyDim}
	v := Rows{Type: engine.F32, Stride: f.Heads * f.ValueDim, Dim: f.ValueDim}
	k.Range = scratch.Sub(0, tokens*int64(k.RowBytes()))
	v.Range = scratch.Sub(k.Range.Size(), tokens*int64(v.RowBytes()))
	s.Gather(rec, slots, k, v)
	s.Scatter(rec, slots, k, v, rotation)
}
