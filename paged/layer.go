package paged

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// stagingBytes bounds the memory that tokens pass through on their way to other
// blocks, to the host or back.
const stagingBytes = 16 << 20

// Layer is one layer of a cache. It is a small value that goroutines may share.
type Layer kvstore.Layer

// owner is a cache as a kvstore.Owner, which keeps those methods out of the public API.
type owner struct{ cache *Cache }

func (o owner) Owns(batch kvstore.Batch) bool { return batch.(*Batch).Cache() == o.cache }

func (o owner) BeginWrite(rec *engine.Recording, layer int, batch kvstore.Batch) {
	o.cache.Layer(layer).copyShared(rec, batch.(*Batch), writing)
}

func (owner) Attend(rec *engine.Recording, batch kvstore.Batch, trees []blocks.Tree, masked bool) {
	batch.(*Batch).follow(rec, notice{task: attending, draft: draft{trees, masked}})
}

// recordable checks that the cache is open, and on rec's device.
func (c *Cache) recordable(rec *engine.Recording) error {
	if err := c.usable(); err != nil {
		return err
	}
	if rec.Device() != c.dev {
		return fmt.Errorf("%w: the cache is not on the recording's device", engine.ErrWrongDevice)
	}
	return nil
}

// parts are what a Layer stands for.
type parts struct {
	cache        *Cache
	store        *kvstore.Store
	layer, group int
}

func (l Layer) open(rec *engine.Recording) (parts, error) {
	layer := kvstore.Layer(l)
	o, _ := layer.Owner().(owner)
	c := o.cache
	if err := c.recordable(rec); err != nil {
		return parts{}, err
	}
	if layer.Store() == nil {
		return parts{}, invalid("layer %d, want 0 to %d", layer.Index(), len(c.stores)-1)
	}
	return parts{c, layer.Store(), layer.Index(), c.groupOf[layer.Index()]}, nil
}

// openToWrite is open for work that changes the layer.
func (l Layer) openToWrite(rec *engine.Recording) (parts, error) {
	p, err := l.open(rec)
	if err == nil && kvstore.Layer(l).Reads() {
		err = invalid("layer %d reads the keys and values of layer %d, and stores none", p.layer, p.cache.config.source(p.layer))
	}
	return p, err
}

// openFor is openToWrite for the tokens of batch.
func (l Layer) openFor(rec *engine.Recording, batch *Batch) (parts, error) {
	p, err := l.openToWrite(rec)
	switch {
	case err != nil:
	case batch.Cache() != p.cache:
		err = invalid("the batch is not one of the layer's cache")
	case !batch.Open():
		err = invalid("the batch is not open: it was already committed or aborted")
	}
	return p, err
}

// rows checks that k and v hold tokens tokens of a layer's shape.
func (c *Cache) rows(layer int, k, v *engine.Tensor, tokens int) (keys, values kvstore.Rows, err error) {
	f := c.stores[layer].Format()
	keys, keyErr := kvstore.RowsOf(c.dev, "k", k, tokens, f.Heads, f.KeyDim)
	values, valueErr := kvstore.RowsOf(c.dev, "v", v, tokens, f.Heads, f.ValueDim)
	return keys, values, cmp.Or(keyErr, valueErr)
}

// tokensIn returns the first size of t, or 0 if it has none.
func tokensIn(t *engine.Tensor) int {
	if t == nil || t.Rank() == 0 {
		return 0
	}
	return t.Dim(0)
}

// Write records this layer's part of a step: the copy of shared blocks, then
// the storing of the batch's new keys and values. K is f32, f16 or bf16, shaped
// [tokens, KVHeads, HeadDim] or [tokens, KVHeads*HeadDim], and v likewise with
// ValueDim. The attention package does this itself.
func (l Layer) Write(rec *engine.Recording, batch *Batch, k, v *engine.Tensor) {
	rec.Fail(l.write(rec, batch, k, v, false))
}

// write lets k and v have spare rows at the end if padded is set.
func (l Layer) write(rec *engine.Recording, batch *Batch, k, v *engine.Tensor, padded bool) error {
	p, err := l.openFor(rec, batch)
	if err != nil {
		return err
	}
	batch.follow(rec, notice{task: writing, index: p.layer})
	want := stepSlots{batch: batch, group: p.group, rows: batch.Tokens(), padded: padded, shape: batch.shape}
	if padded {
		want.rows = max(want.rows, tokensIn(k))
	}
	keys, values, err := p.cache.rows(p.layer, k, v, want.rows)
	if err != nil {
		return err
	}
	p.copyShared(rec, batch)
	slots := rec.Input(reuse(&batch.slots[p.group], want))
	p.store.Scatter(rec, part(slots, 0, want.rows), keys, values, kvstore.Rotation{})
	return nil
}

// CopyShared records only this layer's copy-on-write, for callers that store
// the batch's tokens with a kernel of their own. It must come before that kernel.
func (l Layer) CopyShared(rec *engine.Recording, batch *Batch) { l.copyShared(rec, batch, copying) }

// copyShared records the copy-on-write that is, or that starts, a task.
func (l Layer) copyShared(rec *engine.Recording, batch *Batch, t task) {
	p, err := l.openFor(rec, batch)
	if err != nil {
		rec.Fail(err)
		return
	}
	batch.follow(rec, notice{task: t, index: p.layer})
	p.copyShared(rec, batch)
}

func (p parts) copyShared(rec *engine.Recording, batch *Batch) {
	copies := max(len(batch.step.Copies(p.group)), batch.copyRoom)
	slots := reuse(&batch.copies[p.group], copySlots{batch: batch, group: p.group, copies: copies})
	p.cache.move(rec, p.store, rec.Input(slots), slots.tokens(), stagingTokens(p.store))
}

func stagingTokens(store *kvstore.Store) int {
	return max(1, stagingBytes/store.Format().RecordBytes())
}

// part returns count slots of a list, from first on.
func part(slots engine.Range, first, count int) engine.Range {
	return slots.Sub(int64(first)*slotBytes, int64(count)*slotBytes)
}

// move records the copying of tokens, span at a time, from the slots in the
// first half of a list to those in the second.
func (c *Cache) move(rec *engine.Recording, store *kvstore.Store, slots engine.Range, tokens, span int) {
	if tokens == 0 || rec.Err() != nil {
		return
	}
	records := c.staging(rec, int64(min(tokens, span))*int64(store.Format().RecordBytes()))
	for first := 0; first < tokens; first += span {
		count := min(span, tokens-first)
		store.Pack(rec, part(slots, first, count), records)
		store.Unpack(rec, part(slots, tokens+first, count), records)
	}
}

func (c *Cache) staging(rec *engine.Recording, bytes int64) engine.Range {
	state := c.stateOf(rec)
	if state.staging.Size() < bytes {
		state.staging = rec.Scratch(bytes)
	}
	return state.staging
}

// WriteSlots records the storing of row t of k and v in slots[t]; -1 skips the
// row. Position p of a sequence has slot table[p/BlockSize]*BlockSize + p%BlockSize.
// It knows nothing of sequences, so it copies no shared block.
func (l Layer) WriteSlots(rec *engine.Recording, slots []int32, k, v *engine.Tensor) {
	p, err := l.openToWrite(rec)
	if err == nil {
		err = checkSlots(slots, p.cache.groups[p.group].Blocks*p.cache.config.BlockSize)
	}
	if err == nil {
		list := &slotWrite{slices.Clone(slots), p.cache, p.layer}
		rec.Hold(noticeKey{}, list)
		err = p.scatter(rec, rec.Input(list), len(slots), k, v)
	}
	rec.Fail(err)
}

// WriteSlotTensor is [Layer.WriteSlots] for an I32 tensor whose first entries
// are the slots of the rows of k and v. The host never sees them: the kernel
// skips any slot outside the pool, and a repeated slot gets undefined contents.
func (l Layer) WriteSlotTensor(rec *engine.Recording, slots, k, v *engine.Tensor) {
	p, err := l.openToWrite(rec)
	if err == nil {
		err = kvstore.CheckTensor(p.cache.dev, "slots", slots)
	}
	if err == nil && (slots.Type() != engine.I32 || slots.Len() < tokensIn(k)) {
		err = invalid("slots is %v, want i32 with at least %d entries", slots, tokensIn(k))
	}
	if err == nil {
		rec.Hold(noticeKey{}, unknownSlots{&p.cache.outside[p.layer].memory})
		err = p.scatter(rec, slots.Range(), tokensIn(k), k, v)
	}
	rec.Fail(err)
}

func (p parts) scatter(rec *engine.Recording, slots engine.Range, tokens int, k, v *engine.Tensor) error {
	keys, values, err := p.cache.rows(p.layer, k, v, tokens)
	if err == nil {
		p.store.Scatter(rec, part(slots, 0, tokens), keys, values, kvstore.Rotation{})
	}
	return err
}

func checkSlots(slots []int32, limit int) error {
	rowOf := make(map[int32]int, len(slots))
	for row, slot := range slots {
		if slot < -1 || int(slot) >= limit {
			return invalid("slots[%d] is %d, want -1 (skip) or 0 to %d", row, slot, limit-1)
		}
		if earlier, ok := rowOf[slot]; ok && slot >= 0 {
			return invalid("slots[%d] and slots[%d] are both %d", earlier, row, slot)
		}
		rowOf[slot] = row
	}
	return nil
}

// Tensors returns the layer's whole keys and values, shaped by the [Layout],
// with head sizes padded to a multiple of 8. There is one of each, unless the
// pool is larger than the device can bind at once; then each holds the next run
// of blocks. Int8 and Int4 give their codes as u8, a row for each block.
// They stay the cache's. Both are nil if there is no such layer.
func (l Layer) Tensors() (keys, values []*engine.Tensor) {
	store := kvstore.Layer(l).Store()
	if store == nil {
		return nil, nil
	}
	keys, values = store.Tensors()
	return slices.Clone(keys), slices.Clone(values)
}
