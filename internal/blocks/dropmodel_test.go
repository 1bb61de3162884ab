package blocks

import (
	"errors"
	"slices"

	"github.com/vkattn/vkattn/internal/kernel"
)

// stored is what the device holds for a token. Adding its angle stands for rotating its key.
func (w *world) stored(l *listed, position int) uint64 {
	if !w.rotates {
		return l.values[position]
	}
	return l.values[position] + uint64(position) + uint64(l.seq.History().Offset)
}

// transfer plays the device's part for the host tier.
func (w *world) transfer() {
	due := w.m.TakeTransfers()
	block := func(t Transfer) []byte { return kernel.Bytes(w.memory[t.Group][int(t.Block)*w.size:][:w.size]) }
	if len(due.Spills)+len(due.Loads) > 0 && w.rng.IntN(50) == 0 {
		w.m.FailTransfers(due)
		w.seen["failed transfer"]++
		return
	}
	for _, spill := range due.Spills {
		spill.Host.Records = slices.Clone(block(spill))
	}
	for _, load := range due.Loads {
		copy(block(load), load.Host.Records)
		w.seen["reloaded"]++
	}
}

func (w *world) offload() {
	before := w.m.Stats()
	if err := w.m.Offload(); err != nil {
		w.must(errors.Is(err, ErrHostFull) && w.m.Stats() == before, "a full host tier changes nothing")
		w.seen["host full"]++
		return
	}
	after := w.m.Stats()
	w.must(after.Cached == 0 && after.Host.Blocks >= before.Cached, "every cached block goes to the host")
	w.transfer()
}

func (w *world) drop(l *listed) {
	from := w.rng.IntN(len(l.ids) + 1)
	to := min(from+w.rng.IntN(8), len(l.ids))
	side := Neither
	if w.rotates {
		side = []Side{Tail, Smaller}[w.rng.IntN(2)]
	}
	before := w.m.Stats()
	d, err := l.seq.BeginDrop(from, to, side)
	w.transfer()
	if err != nil {
		known := l.busy || errors.Is(err, ErrOutOfBlocks) || errors.Is(err, ErrReleased)
		w.must(known && w.m.Stats() == before, "a drop that fails changes nothing")
		return
	}
	if d != nil && w.rng.IntN(8) == 0 {
		d.Abort()
		return
	}
	if d != nil {
		w.must(errors.Is(l.seq.Idle(), ErrBusy), "a drop holds its sequence")
		for g := range w.memory {
			w.moveAndTurn(l.seq, d, g)
		}
		d.Commit()
		w.seen["dropped"]++
		w.seen["offset"] += int(min(d.Next.Offset, 1))
	}
	l.ids, l.values = slices.Delete(l.ids, from, to), slices.Delete(l.values, from, to)
}

// moveAndTurn plays the device's part of a drop, a token at a time. Each group is one layer.
func (w *world) moveAndTurn(s *Sequence, d *Drop, g int) {
	memory, first := w.memory[g], d.Next.TurnsBefore(d.Floor(g))
	var originals []uint64
	for i := first; i < len(d.Next.Turns); i++ {
		if earlier := d.Earlier[i]; earlier >= 0 {
			o := s.History().Originals[g]
			originals = append(originals, kernel.As[uint64](o.Records)[earlier-o.First])
		} else {
			originals = append(originals, memory[s.Slot(g, d.Source(d.Next.Turns[i].Position))])
		}
	}
	d.Next.Originals = append(d.Next.Originals, Originals{first, kernel.Bytes(originals)})
	from, to := d.Moves(g)
	for i := range from {
		memory[to[i]] = memory[from[i]]
	}
	for i, turn := range d.Next.Turns[first:] {
		if d.TurnFrom <= turn.Position && turn.Position < d.TurnTo {
			memory[d.Slot(g, turn.Position)] = originals[i] + uint64(turn.By)
		}
	}
}
