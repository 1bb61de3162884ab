package paged

import (
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/watch"
)

// Batch is one step: new tokens for many sequences, packed end to end in the
// order of their extents. It is open from Append until Commit or Abort.
//
// One goroutine at a time may use a Batch, and submitting a recording made
// against it is a use. Several batches of one cache may be open at once.
type Batch struct {
	cache    *Cache
	step     blocks.Step
	requests []blocks.Request
	queries  []int
	shape    shape
	opened   uint64 // when the last Append succeeded, by watch.Now
	ledger   ledger
	copyRoom int // copies that recordings leave room for, whether needed or not

	// The last inputs made for each group. Its layers share them, and so one upload.
	slots  []*stepSlots
	copies []*copySlots
}

// shape sums up the token counts of a batch's entries.
type shape struct {
	tokens      int
	fingerprint uint64
}

// Entry describes one sequence of a batch. It is plain data.
type Entry struct {
	Seen    int // tokens before this step
	New     int // tokens added by it, at the positions from Seen on
	Queries int // they take the last positions of Seen + New
}

// Append opens a batch that has room for every extent. It is all or nothing: on
// error, such as [ErrOutOfBlocks], nothing changes and nothing is evicted.
func (c *Cache) Append(extents ...Extent) (*Batch, error) {
	if err := c.usable(); err != nil {
		return nil, err
	}
	b := c.newBatch()
	if err := b.Append(extents...); err != nil {
		return nil, err
	}
	return b, nil
}

func (c *Cache) newBatch() *Batch {
	return &Batch{
		cache: c, ledger: ledger{layers: make([]layerProgress, len(c.stores))},
		slots: make([]*stepSlots, len(c.groups)), copies: make([]*copySlots, len(c.groups)),
	}
}

// Append opens a finished batch again, like [Cache.Append] but with no
// allocation. A recording made against the batch can then be submitted again.
// That Submit fails with [engine.ErrStale] if the token counts have changed, or
// if more shared blocks must be copied than when it was recorded.
func (b *Batch) Append(extents ...Extent) error {
	c := b.Cache()
	if err := c.usable(); err != nil {
		return err
	}
	return c.taking(func() error { return b.begin(extents) })
}

// begin is Append under the cache's lock.
func (b *Batch) begin(extents []Extent) error {
	c := b.cache
	b.requests = b.requests[:0]
	for i, e := range extents {
		if err := c.checkExtent(e); err != nil {
			return fmt.Errorf("%w (entry %d)", translate(err), i)
		}
		b.requests = append(b.requests, blocks.Request{Seq: e.seq.list, Tokens: e.tokens, IDs: e.ids})
	}
	err := b.step.Begin(c.manager, b.requests)
	clear(b.requests)
	if err != nil {
		return translate(err)
	}

	const fnvPrime = 1099511628211
	b.opened = watch.Now()
	b.ledger.reset()
	b.forgetSlots()
	b.queries, b.shape = b.queries[:0], shape{}
	for _, e := range extents {
		b.queries = append(b.queries, e.queries)
		b.shape.tokens += e.tokens
		b.shape.fingerprint = (b.shape.fingerprint ^ uint64(e.tokens+1)) * fnvPrime
	}
	return nil
}

// checkExtent checks what the bookkeeping cannot: the cache and the queries.
func (c *Cache) checkExtent(e Extent) error {
	switch {
	case e.seq == nil:
		return invalid("an extent without a sequence")
	case e.seq.cache != c:
		return invalid("the sequence belongs to another cache")
	case e.tokens < 0 || e.queries < 0:
		return invalid("%d tokens and %d queries, want 0 or more of each", e.tokens, e.queries)
	case e.queries > blocks.MaxTokens:
		return fmt.Errorf("%w: an extent of %d queries, at most %d", engine.ErrLimit, e.queries, blocks.MaxTokens)
	case e.queries > e.tokens:
		return e.seq.list.CanQuery(e.seq.list.Len() + e.tokens - e.queries)
	}
	return nil
}

// Commit ends the step: lengths advance, full blocks become available to Match,
// and blocks that left a window are released. Call it once the work that writes
// every layer is done, or wholly queued.
//
// Match will not find tokens that some layer is known to lack, nor those of a tree
// that were not computed as one chain, nor any token after them. That is no error.
func (b *Batch) Commit() error {
	c := b.Cache()
	if err := c.usable(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if b.step.Open() {
		b.withholdUnsound()
	}
	return translate(b.step.Commit())
}

// Abort ends the step with lengths and blocks as they were before Append,
// whether or not some of its work ran. Only evicted prefixes do not come back.
// It does nothing to a finished batch, so it can be deferred.
func (b *Batch) Abort() {
	if c := b.Cache(); c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		b.step.Abort()
	}
}

// Open reports whether the batch awaits Commit or Abort, in a cache that is not closed.
func (b *Batch) Open() bool { return b.Cache().usable() == nil && b.step.Open() }

// Cache returns the cache that the batch appends to.
func (b *Batch) Cache() *Cache {
	if b == nil {
		return nil
	}
	return b.cache
}

// Len returns the number of entries.
func (b *Batch) Len() int {
	if b == nil {
		return 0
	}
	return len(b.queries)
}

// Tokens returns the number of new tokens in all entries together.
func (b *Batch) Tokens() int {
	if b == nil {
		return 0
	}
	return b.shape.tokens
}

// Entry describes entry i. It is zero if there is no such entry.
func (b *Batch) Entry(i int) Entry {
	if i < 0 || i >= b.Len() {
		return Entry{}
	}
	_, seen, added := b.step.Entry(i)
	return Entry{Seen: seen, New: added, Queries: b.queries[i]}
}

// Table returns the blocks of entry i in a layer, those of the new tokens
// included: blocks[j] holds the positions from (first+j) * BlockSize. First is
// above 0 only under a window. The slice is valid while the batch is open, and
// must not be changed. It is nil for a finished batch or an index out of range.
func (b *Batch) Table(layer, i int) (first int, blocks []int32) {
	if !b.Open() || i < 0 || i >= b.Len() || layer < 0 || layer >= len(b.cache.groupOf) {
		return 0, nil
	}
	// No lock is needed: nothing else may change a sequence in an open batch.
	list, _, _ := b.step.Entry(i)
	return list.Table(b.cache.groupOf[layer])
}

// Keep ends speculative decoding for one entry. Path lists the accepted ones of
// its new tokens, by their index among them. Keep records their move to the
// positions from Seen on, in every layer, and Commit then keeps only those.
//
// Submit rec once, after the writes of this step and before Commit. If that
// fails, abort the batch. A cache with recurrent states fails rec with [ErrRecurrent].
func (b *Batch) Keep(rec *engine.Recording, entry int, path []int) {
	if rec.Err() != nil {
		return
	}
	c := b.Cache()
	err := c.recordable(rec)
	if err == nil {
		err = translate(b.step.Keep(entry, path))
	}
	if err != nil {
		rec.Fail(err)
		return
	}

	c.mu.Lock()
	b.ledger.keep(b.Len(), entry, path)
	c.mu.Unlock()
	b.follow(rec, notice{task: keeping, index: entry})

	list, seen, _ := b.step.Entry(entry)
	moves := make([]keptSlots, len(c.groups))
	for g := range moves {
		var from, to []int32
		for i, token := range path {
			if token != i {
				from, to = append(from, list.Slot(g, seen+token)), append(to, list.Slot(g, seen+i))
			}
		}
		moves[g] = keptSlots{batch: b, opened: b.opened, slotList: append(from, to...)}
	}
	for _, layer := range c.storing {
		m := &moves[c.groupOf[layer]]
		// The lists overlap, so all tokens are read before any is written.
		tokens := len(m.slotList) / 2
		c.move(rec, c.stores[layer], rec.Input(m), tokens, tokens)
	}
}
