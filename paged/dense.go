package paged

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Held returns how many of the sequence's last tokens a layer holds: all of
// them, unless it has a window. It is 0 if there is no such layer.
func (s *Sequence) Held(layer int) int {
	held := 0
	_ = s.locked(func() error { // a closed cache holds nothing
		if layer >= 0 && layer < len(s.cache.groupOf) {
			held = s.list.Len() - s.list.Floor(s.cache.groupOf[layer])
		}
		return nil
	})
	return held
}

// Export records the reading of the sequence's last tokens in a layer, as many
// as k has rows, into dense k and v with the shapes and types of [Layer.Write].
// They are plain values, whatever the cache's type. The tokens are those that are last at each Submit.
func (s *Sequence) Export(rec *engine.Recording, layer int, k, v *engine.Tensor) {
	rec.Fail(s.export(rec, layer, k, v))
}

func (s *Sequence) export(rec *engine.Recording, layer int, k, v *engine.Tensor) error {
	if err := s.locked(func() error { return nil }); err != nil {
		return err
	}
	p, err := s.cache.Layer(layer).open(rec)
	if err != nil {
		return err
	}
	slots := &lastSlots{seq: s, group: p.group, tokens: tokensIn(k)}
	keys, values, err := s.cache.rows(layer, k, v, slots.tokens)
	if err == nil {
		p.store.Gather(rec, part(rec.Input(slots), 0, slots.tokens), keys, values)
	}
	return err
}

// lastSlots lists the slots of a sequence's last tokens.
type lastSlots struct {
	seq           *Sequence
	group, tokens int
}

func (s *lastSlots) Size() int { return listBytes(s.tokens) }

func (s *lastSlots) Fill(dst []byte) error {
	return s.seq.locked(func() error {
		list := s.seq.list
		if err := list.Idle(); err != nil {
			return err
		}
		first := list.Len() - s.tokens
		switch {
		case first < 0:
			return invalid("export of %d tokens from a sequence of %d", s.tokens, list.Len())
		case first < list.Floor(s.group):
			return fmt.Errorf("%w: export of %d tokens from a layer that holds the last %d", ErrReleased, s.tokens, list.Len()-list.Floor(s.group))
		}
		s.seq.cache.table(list, s.group).FillSlots(words(dst)[:s.tokens], first)
		kvstore.PadSlots(words(dst)[s.tokens:])
		return nil
	})
}

// Import returns a new sequence of length tokens, made from dense keys and
// values, one tensor of each for every layer, with the shapes and types of
// [Layer.Write]. A windowed layer needs only the rows of its last window. Those of a
// layer that reads another are ignored, and may be nil.
func (c *Cache) Import(ctx context.Context, length int, keys, values []*engine.Tensor) (*Sequence, error) {
	if err := c.usable(); err != nil {
		return nil, err
	}
	if len(c.states) > 0 {
		return nil, invalid("keys and values do not give the recurrent states of this cache: use Restore")
	}
	layers := c.config.Layers
	if len(keys) != layers || len(values) != layers {
		return nil, invalid("%d key and %d value tensors, want %d of each, one a layer", len(keys), len(values), layers)
	}
	firsts, rows := make([]int, layers), make([][2]kvstore.Rows, layers)
	for _, layer := range c.storing {
		k := keys[layer]
		var err error
		if rows[layer][0], rows[layer][1], err = c.rows(layer, k, values[layer], tokensIn(k)); err != nil {
			return nil, fmt.Errorf("%w (layer %d)", err, layer)
		}
		if firsts[layer] = length - tokensIn(k); firsts[layer] < 0 {
			return nil, invalid("layer %d has %d rows for a sequence of %d tokens", layer, tokensIn(k), length)
		}
	}
	if err := c.checkCovered(engine.ErrInvalid, length, firsts); err != nil {
		return nil, err
	}
	return c.importRows(ctx, length, firsts, rows)
}

// importRows records before it takes blocks, so that a bad tensor evicts nothing.
func (c *Cache) importRows(ctx context.Context, length int, firsts []int, rows [][2]kvstore.Rows) (*Sequence, error) {
	rec := c.dev.Record()
	defer func() { _ = rec.Close() }() // Submit reports every error
	slots := make([]slotList, len(c.stores))
	for _, layer := range c.storing {
		slots[layer] = make(slotList, length-firsts[layer])
		c.stores[layer].Scatter(rec, part(rec.Input(&slots[layer]), 0, len(slots[layer])), rows[layer][0], rows[layer][1], kvstore.Rotation{})
	}
	if err := cmp.Or(rec.Err(), ctx.Err()); err != nil {
		return nil, err
	}
	var seq *Sequence
	err := c.taking(func() (err error) {
		seq, err = c.reserve("", length, firsts)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, layer := range c.storing {
		slots[layer] = c.appendSlots(slots[layer][:0], seq.list, layer, firsts[layer], length)
	}
	if err := rec.Submit(ctx); err != nil {
		return nil, errors.Join(err, seq.Free())
	}
	return seq, nil
}

// checkCovered checks that each layer's tokens, which start at firsts[layer],
// are enough for the sequence to go on.
func (c *Cache) checkCovered(kind error, length int, firsts []int) error {
	for _, layer := range c.storing {
		first, need := firsts[layer], length
		if window := c.config.window(layer); window > 0 {
			need = min(length, window-1)
		}
		if length-first < need {
			return fmt.Errorf("%w: layer %d comes with the last %d of %d tokens, and this cache needs the last %d",
				kind, layer, length-first, length, need)
		}
	}
	return nil
}

// reserve returns a sequence with unwritten blocks for the tokens from
// firsts[layer] on that its windows keep. Call it within c.taking.
func (c *Cache) reserve(namespace string, length int, firsts []int) (*Sequence, error) {
	size, floors := c.config.BlockSize, make([]int, len(c.groups))
	for _, layer := range c.storing {
		g := c.groupOf[layer]
		if window := c.groups[g].Window; window > 0 {
			floors[g] = max(floors[g], firsts[layer], (length-window)/size*size)
		}
	}
	list, err := c.manager.Reserve(namespace, length, floors)
	if err != nil {
		return nil, translate(err)
	}
	return &Sequence{c, list}, nil
}

// appendSlots appends a layer's slots for the positions [from, to) of a
// sequence that nobody else can change.
func (c *Cache) appendSlots(slots slotList, list *blocks.Sequence, layer, from, to int) slotList {
	for position := from; position < to; position++ {
		slots = append(slots, list.Slot(c.groupOf[layer], position))
	}
	return slots
}
