package paged

import (
	"math"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Rotation is the rotary embedding of a layer's keys, for [Sequence.Drop]. The Rotation
// method of an attention.Attention gives it. The zero value is none. It is plain data.
type Rotation struct {
	// Freqs has each pair's frequency, in radians per position. The first 2*len(Freqs)
	// elements of a key turn.
	Freqs []float64
	// Interleaved pairs element 2i with 2i + 1, and not i with i + len(Freqs).
	Interleaved bool
	// Offsets promises that whatever rotates the sequence's later keys and queries adds
	// [Batch.Offset] to their positions, as the attention package does. A drop may then
	// turn the tokens before the gap, if they are fewer than those after it and the cache has
	// neither key centres nor static scales.
	Offsets bool
}

func rotationOf(rotations []Rotation, layer int) *Rotation { return &rotations[layer%len(rotations)] }

func (r *Rotation) rotary() kvstore.Rotary {
	return kvstore.Rotary{Dim: 2 * len(r.Freqs), Interleaved: r.Interleaved}
}

func (r *Rotation) check(keyDim int) error {
	if len(r.Freqs) > keyDim/2 {
		return invalid("a rotation of %d frequencies, want at most %d for keys of %d", len(r.Freqs), keyDim/2, keyDim)
	}
	for i, freq := range r.Freqs {
		if finite := math.Abs(freq) <= math.MaxFloat32; !finite {
			return invalid("frequency %d of a rotation is %v, want a finite number", i, freq)
		}
	}
	return nil
}

// turn records the rotation of the keys in slots, each by its turn.
func (c *Cache) turn(rec *engine.Recording, store *kvstore.Store, slots engine.Range, r *Rotation, turns []blocks.Turn) {
	rowBytes := store.TurnBytes()
	span := min(len(turns), stagingBytes/rowBytes)
	rows := c.staging(rec, int64(span*rowBytes))
	for first := 0; first < len(turns); first += span {
		count := min(span, len(turns)-first)
		angles := rec.Input(&turnAngles{r, turns[first:][:count]})
		store.Turn(rec, part(slots, first, count), kvstore.Rotation{Rotary: r.rotary(), Angles: angles}, rows)
	}
}

// turnAngles lists the cosines and sines of each turn.
type turnAngles struct {
	rotation *Rotation
	turns    []blocks.Turn
}

func (a *turnAngles) Size() int { return len(a.turns) * a.rotation.rotary().RowBytes() }

func (a *turnAngles) Fill(dst []byte) error {
	table, width := kernel.As[float32](dst), a.rotation.rotary().RowBytes()/4
	for i, turn := range a.turns {
		row := table[i*width:][:width]
		if i > 0 && turn.By == a.turns[i-1].By {
			copy(row, table[(i-1)*width:])
			continue
		}
		for pair, freq := range a.rotation.Freqs {
			sin, cos := math.Sincos(float64(turn.By) * freq)
			row[pair], row[width/2+pair] = float32(cos), float32(sin)
		}
	}
	return nil
}
