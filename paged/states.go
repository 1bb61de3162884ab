package paged

import (
	"context"
	"errors"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/watch"
)

const (
	defaultStates = 16
	maxStates     = 1 << 16
	maxStateSize  = 1 << 26
)

// StateSlots say where one entry of a batch has its recurrent state, as rows of [Cache.States].
// They are plain data.
type StateSlots struct {
	// From holds the state before the new tokens, and must not change. It is -1 at the start
	// of a sequence. To must get the state after them. Without new tokens it is From.
	From, To int
	// Snapshot must get the state after the first SnapshotAfter new tokens, unless that is 0.
	Snapshot, SnapshotAfter int
}

// A stateLayer is the memory of one recurrent layer.
type stateLayer struct {
	tensor *engine.Tensor
	memory watch.Memory
}

// resolveStates checks the recurrent layers, and pays for them out of Bytes.
func (c *Config) resolveStates() error {
	if len(c.StateSizes) == 0 {
		if c.States != 0 {
			return invalid("States is set, but there are no StateSizes")
		}
		return nil
	}
	if err := kvstore.CheckSize("the count of StateSizes", len(c.StateSizes), maxLayers); err != nil {
		return err
	}
	for layer, size := range c.StateSizes {
		if err := kvstore.CheckSize(fmt.Sprintf("StateSizes[%d]", layer), size, maxStateSize); err != nil {
			return err
		}
	}
	if c.States == 0 {
		c.States = defaultStates
		if c.Bytes > 0 {
			c.States = int(min(max(c.Bytes/2/c.stateBytes(), 2), defaultStates))
		}
	}
	if c.States < 2 || c.States > maxStates {
		return invalid("States is %d, want 2 to %d: a sequence takes two during a step", c.States, maxStates)
	}
	if c.Bytes <= 0 {
		return nil
	}
	all := int64(c.States) * c.stateBytes()
	if c.Bytes <= all {
		return invalid("a budget of %d bytes is too small: the %d recurrent states alone take %d", c.Bytes, c.States, all)
	}
	c.Bytes -= all
	return nil
}

// stateBytes returns the size of one slot in all recurrent layers.
func (c Config) stateBytes() (bytes int64) {
	for _, size := range c.StateSizes {
		bytes += 4 * int64(size)
	}
	return bytes
}

func (c *Cache) allocateStates() error {
	c.states = make([]stateLayer, len(c.config.StateSizes))
	for layer, size := range c.config.StateSizes {
		if most := kernel.BindingBytes(c.dev) / (4 * int64(size)); int64(c.config.States) > most {
			return fmt.Errorf("%w: States is %d, and the device can bind %d states of %d values", engine.ErrLimit, c.config.States, most, size)
		}
		tensor, err := c.dev.NewTensor(engine.F32, c.config.States, size)
		if err != nil {
			return fmt.Errorf("%w (the states of recurrent layer %d)", err, layer)
		}
		c.states[layer].tensor = tensor
		watch.Attach(tensor, &c.states[layer].memory)
	}
	if len(c.states) > 0 {
		c.manager.KeepStates(c.config.States)
	}
	return nil
}

func (c *Cache) closeStates() (err error) {
	for layer := range c.states {
		if tensor := c.states[layer].tensor; tensor != nil {
			err = errors.Join(err, tensor.Close())
		}
	}
	return err
}

// States returns all states of a recurrent layer, as f32 [Config.States, Config.StateSizes[layer]].
// The tensor stays the cache's. It is nil if there is no such layer.
func (c *Cache) States(layer int) *engine.Tensor {
	if layer < 0 || layer >= len(c.states) {
		return nil
	}
	return c.states[layer].tensor
}

// StateSlots returns the slots of entry i, which are the same in every recurrent layer. Package
// deltanet reads them itself. Each slot is -1 without states, for a finished batch or an index out of range.
func (b *Batch) StateSlots(i int) StateSlots {
	if !b.Open() || i < 0 || i >= b.Len() {
		return StateSlots{From: blocks.NoState, To: blocks.NoState, Snapshot: blocks.NoState}
	}
	s := b.step.States(i)
	return StateSlots{From: int(s.From), To: int(s.To), Snapshot: int(s.Snapshot), SnapshotAfter: s.SnapshotAfter}
}

// LastSnapshot returns the greatest length, up to n, that the recurrent state lets [Sequence.Truncate]
// go back to: Len, that of a snapshot, or 0. Without states it is n, or Len if that is less.
func (s *Sequence) LastSnapshot(n int) (length int) {
	_ = s.locked(func() error { // a closed cache holds nothing
		length = s.list.LastSnapshot(n)
		return nil
	})
	return length
}

// withholdStateless keeps a step from the prefix cache if nothing has written some recurrent layer since it opened.
func (b *Batch) withholdStateless() {
	for layer := range b.cache.states {
		if b.cache.states[layer].memory.MayHaveChanged(b.opened) {
			continue
		}
		for i := range b.step.Len() {
			_, seen, _ := b.step.Entry(i)
			b.step.Withhold(i, seen)
		}
		return
	}
}

// stateRange returns the memory of a slot in one layer.
func (c *Cache) stateRange(layer int, slot int32) engine.Range {
	bytes := 4 * int64(c.config.StateSizes[layer])
	return c.states[layer].tensor.Range().Sub(int64(slot)*bytes, bytes)
}

// streamState calls move, with an empty recording, for each part of a slot: layer after layer, and at most stagingBytes.
func (c *Cache) streamState(slot int32, move func(rec *engine.Recording, part engine.Range) error) (err error) {
	if slot == blocks.NoState {
		return nil
	}
	rec := c.dev.Record()
	for layer := range c.states {
		state := c.stateRange(layer, slot)
		for at := int64(0); at < state.Size() && err == nil; at += stagingBytes {
			rec.Reset()
			err = move(rec, state.Sub(at, min(stagingBytes, state.Size()-at)))
		}
	}
	return errors.Join(err, rec.Close())
}

// readState gives the bytes of a slot to take, a part at a time.
func (c *Cache) readState(ctx context.Context, slot int32, take func([]byte) error) error {
	return c.streamState(slot, func(rec *engine.Recording, part engine.Range) error {
		data := make([]byte, part.Size())
		rec.Download(data, part)
		if err := rec.Submit(ctx); err != nil {
			return err
		}
		return take(data)
	})
}

// writeState is the reverse of readState.
func (c *Cache) writeState(ctx context.Context, slot int32, fill func([]byte) error) error {
	return c.streamState(slot, func(rec *engine.Recording, part engine.Range) error {
		data := make([]byte, part.Size())
		if err := fill(data); err != nil {
			return err
		}
		rec.Upload(part, data)
		return rec.Submit(ctx)
	})
}
