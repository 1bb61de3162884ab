package paged

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Drop takes the tokens [from, to) out of the sequence, and moves the later ones down.
// It takes the [Rotation] of all layers, or one for each, and turns keys on the device
// so that attention finds every token at its new position. It returns when that is done.
//
// Rounding does not pile up: the sequence keeps each turned token's first form in host
// memory, and every drop turns that. Other owners of its blocks see no change, and
// [Cache.Match] will find nothing that moved or that follows.
//
// It returns [ErrOutOfBlocks] if there is no room to copy shared blocks, and
// [ErrReleased] if a window would reach tokens that it has given back. With
// recurrent states it is [ErrRecurrent], unless the range ends the sequence. An error changes
// nothing, unless the device fails halfway: that leaves the sequence empty. Once tokens
// move, the end of ctx no longer stops it.
func (s *Sequence) Drop(ctx context.Context, from, to int, rotations ...Rotation) error {
	if err := cmp.Or(s.locked(func() error { return nil }), ctx.Err()); err != nil {
		return err
	}
	c := s.cache
	side, err := c.sideToTurn(rotations)
	if err != nil {
		return err
	}
	d := dropper{cache: c, list: s.list, rotations: rotations}
	err = c.taking(func() (err error) {
		d.Drop, err = s.list.BeginDrop(from, to, side)
		return translate(err)
	})
	if d.Drop == nil {
		return err
	}
	end, err := d.run(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	end()
	return err
}

// Offset returns what must be added to a position to get the one that its key is
// rotated for. It is 0 until a [Sequence.Drop] with [Rotation.Offsets].
func (s *Sequence) Offset() (offset int64) {
	_ = s.locked(func() error { // a closed cache holds nothing
		offset = s.list.History().Offset
		return nil
	})
	return offset
}

// Offset returns the [Sequence.Offset] of entry i, or 0 if the batch is finished or has no such entry.
func (b *Batch) Offset(i int) int64 {
	if !b.Open() || i < 0 || i >= b.Len() {
		return 0
	}
	list, _, _ := b.step.Entry(i)
	return list.History().Offset
}

// A dropper moves the data of one drop. It needs no lock, since the sequence is busy.
type dropper struct {
	*blocks.Drop
	cache     *Cache
	list      *blocks.Sequence
	rotations []Rotation
}

// run returns the call that ends the drop.
func (d *dropper) run(ctx context.Context) (end func(), err error) {
	c := d.cache
	rec := c.dev.Record()
	defer func() { _ = rec.Close() }() // Submit reports every error
	d.recordMoves(rec)
	err = c.stream(d.gatherOriginals(), func(rec *engine.Recording, k *chunk) error { return k.download(ctx, rec) })
	if err = cmp.Or(err, rec.Err(), ctx.Err()); err != nil {
		return d.Abort, err
	}

	// Tokens move in place, so stopping halfway would lose them.
	ctx = context.WithoutCancel(ctx)
	err = rec.Submit(ctx)
	if err == nil {
		err = d.turnKeys(ctx)
	}
	if err != nil {
		return d.Fail, errors.Join(err, errors.New("vkattn: the drop failed halfway, so the sequence is now empty"))
	}
	return d.Commit, nil
}

func (d *dropper) recordMoves(rec *engine.Recording) {
	c := d.cache
	moves := make([]slotList, len(c.groups))
	for g := range moves {
		moves[g] = slices.Concat(d.Moves(g))
	}
	for _, layer := range c.storing {
		slots, store := &moves[c.groupOf[layer]], c.stores[layer]
		c.move(rec, store, rec.Input(slots), len(*slots)/2, stagingTokens(store))
	}
}

// gatherOriginals lays out the originals of the next history, and copies those that the
// sequence has. The others are of tokens that were never turned: it returns them, to download.
func (d *dropper) gatherOriginals() (missing []parcel) {
	c, turns := d.cache, d.Next.Turns
	if len(turns) == 0 {
		return nil
	}
	d.Next.Originals = make([]blocks.Originals, len(c.stores))
	for _, layer := range c.storing {
		group, size := c.groupOf[layer], c.recordBytes(layer)
		first := d.Next.TurnsBefore(d.Floor(group))
		records := make([]byte, (len(turns)-first)*size)
		d.Next.Originals[layer] = blocks.Originals{First: first, Records: records}
		for i := first; i < len(turns); i++ {
			rest := records[(i-first)*size:]
			if d.Earlier[i] >= 0 {
				copy(rest, c.originals(d.list.History(), layer, d.Earlier[i], d.Earlier[i]+1))
				continue
			}
			if i == first || d.Earlier[i-1] >= 0 {
				missing = append(missing, parcel{layer: layer, records: rest})
			}
			last := &missing[len(missing)-1]
			last.slots = append(last.slots, d.list.Slot(group, d.Source(turns[i].Position)))
		}
	}
	return missing
}

// originals returns a layer's records for the turns [from, to) of a history.
func (c *Cache) originals(h blocks.History, layer, from, to int) []byte {
	if from == to {
		return nil
	}
	o, size := h.Originals[layer], c.recordBytes(layer)
	return o.Records[(from-o.First)*size : (to-o.First)*size]
}

// turnKeys puts the originals of the tokens that turn in their new slots, and rotates their keys there.
func (d *dropper) turnKeys(ctx context.Context) error {
	c := d.cache
	var parcels []parcel
	left := make([][]blocks.Turn, len(c.stores)) // per layer, the turns that no chunk has had yet
	for _, layer := range c.storing {
		group := c.groupOf[layer]
		from, to := d.Next.TurnsBefore(max(d.TurnFrom, d.Floor(group))), d.Next.TurnsBefore(d.TurnTo)
		if from >= to || len(rotationOf(d.rotations, layer).Freqs) == 0 {
			continue
		}
		left[layer] = d.Next.Turns[from:to]
		p := parcel{layer: layer, records: c.originals(d.Next, layer, from, to)}
		for _, turn := range left[layer] {
			p.slots = append(p.slots, d.Slot(group, turn.Position))
		}
		parcels = append(parcels, p)
	}
	return c.stream(parcels, func(rec *engine.Recording, k *chunk) error {
		k.recordUpload(rec)
		for _, r := range k.runs {
			slots := part(rec.Input(&k.slots), r.first, r.count)
			c.turn(rec, r.store, slots, rotationOf(d.rotations, r.layer), left[r.layer][:r.count])
			left[r.layer] = left[r.layer][r.count:]
		}
		return rec.Submit(ctx)
	})
}

// sideToTurn checks the rotations of a drop.
func (c *Cache) sideToTurn(rotations []Rotation) (blocks.Side, error) {
	if n := len(rotations); n != 1 && n != len(c.stores) {
		return 0, invalid("%d rotations, want 1 or %d (one a layer); a zero Rotation stands for keys without RoPE", n, len(c.stores))
	}
	rotates, offsets := false, true
	for _, layer := range c.storing {
		r, format := rotationOf(rotations, layer), c.stores[layer].Format()
		if err := r.check(format.KeyDim); err != nil {
			return 0, fmt.Errorf("%w (layer %d)", err, layer)
		}
		if len(r.Freqs) > 0 {
			// Centres and static scales were found at true positions, which an offset leaves ever further behind.
			calibrated := format.Centred || format.Scales == kvstore.StaticScales
			rotates, offsets = true, offsets && r.Offsets && !calibrated
		}
	}
	switch {
	case !rotates:
		return blocks.Neither, nil
	case offsets:
		return blocks.Smaller, nil
	}
	return blocks.Tail, nil
}
