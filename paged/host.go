package paged

import (
	"cmp"
	"context"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
)

// A hostTier copies evicted blocks to host memory, and back.
type hostTier struct {
	// mu is locked before the cache's lock. It keeps everyone from taking blocks until
	// the copies that the last taker made necessary are queued.
	mu sync.Mutex
	// spill is the last download. Nobody waits for it until its memory is needed: the
	// device runs it before the work that overwrites its blocks.
	spill    *engine.Recording
	inFlight bool

	blockBytes []int64 // per group, and then of a state if there are any
}

// checkHostBytes needs the layers and the states resolved.
func (c Config) checkHostBytes() error {
	least := c.stateBytes()
	for _, layer := range c.storing() {
		least += c.format(layer).BlockBytes()
	}
	if c.HostBytes != 0 && c.HostBytes < least {
		return invalid("HostBytes is %d, and one block of all layers takes %d", c.HostBytes, least)
	}
	return nil
}

func (c *Cache) openHostTier() {
	h := &hostTier{blockBytes: make([]int64, len(c.groups))}
	for _, layer := range c.storing {
		h.blockBytes[c.groupOf[layer]] += c.stores[layer].Format().BlockBytes()
	}
	if len(c.states) > 0 {
		h.blockBytes = append(h.blockBytes, c.config.stateBytes())
	}
	c.manager.KeepEvicted(c.config.HostBytes, h.blockBytes)
	h.spill, c.host = c.dev.Record(), h
}

func (h *hostTier) close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inFlight = false
	return h.spill.Close()
}

// taking runs f, which may take blocks, under the cache's lock, and then moves what it
// has evicted or matched. If that fails, only cached prefixes are lost, as they would be
// without a host tier; the caller's own work will tell of a lost device.
func (c *Cache) taking(f func() error) error {
	if c.host == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		return f()
	}
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	due, err := c.transfersOf(f)
	_ = c.transfer(due, len(due.Loads) > 0)
	return err
}

func (c *Cache) transfersOf(f func() error) (blocks.Transfers, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := f()
	return c.manager.TakeTransfers(), err
}

// Offload moves every block that is kept only for Match to the host tier now, so that
// no later step has to. If they do not all fit, it returns [ErrHostFull] and changes
// nothing. Once it has begun, the end of ctx no longer stops it.
func (c *Cache) Offload(ctx context.Context) error {
	if err := cmp.Or(c.usable(), ctx.Err()); err != nil {
		return err
	}
	if c.host == nil {
		return invalid("the cache has no host tier: set Config.HostBytes")
	}
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	due, err := c.transfersOf(c.manager.Offload)
	if err != nil {
		return err
	}
	return c.transfer(due, true)
}

// transfer queues the spills. With wait, which loads need, it returns when all is done.
// The caller holds c.host.mu.
func (c *Cache) transfer(due blocks.Transfers, wait bool) error {
	if len(due.Spills) == 0 && !wait {
		return nil
	}
	h, ctx := c.host, context.Background()
	for _, spill := range due.Spills {
		spill.Host.Records = make([]byte, h.blockBytes[spill.Group])
	}
	err := c.inChunks(c.blockParcels(due.Spills), func(k *chunk) error { return h.startSpill(ctx, k.recordDownload) })
	if err == nil {
		err = c.spillStates(ctx, due.Spills)
	}
	if err == nil && wait {
		err = h.finishSpill(ctx)
	}
	if err == nil && len(due.Loads) > 0 {
		err = c.stream(c.blockParcels(due.Loads), func(rec *engine.Recording, k *chunk) error { return k.upload(ctx, rec) })
	}
	if err == nil {
		err = c.loadStates(ctx, due.Loads)
	}
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.manager.FailTransfers(due)
	}
	return err
}

func (h *hostTier) startSpill(ctx context.Context, record func(*engine.Recording)) error {
	if err := h.finishSpill(ctx); err != nil {
		return err
	}
	h.spill.Reset()
	record(h.spill)
	err := h.spill.Start(ctx, engine.Sync{})
	h.inFlight = err == nil
	return err
}

func (h *hostTier) finishSpill(ctx context.Context) error {
	if !h.inFlight {
		return nil
	}
	h.inFlight = false
	return h.spill.Wait(ctx)
}

// spillStates queues the downloads of the snapshots among spills.
func (c *Cache) spillStates(ctx context.Context, spills []blocks.Transfer) (err error) {
	for _, t := range spills {
		if t.Group < len(c.groups) || err != nil {
			continue
		}
		err = c.host.startSpill(ctx, func(rec *engine.Recording) {
			rest := t.Host.Records
			for layer := range c.states {
				state := c.stateRange(layer, t.Block)
				rec.Download(rest[:state.Size()], state)
				rest = rest[state.Size():]
			}
		})
	}
	return err
}

// loadStates uploads the snapshots among loads.
func (c *Cache) loadStates(ctx context.Context, loads []blocks.Transfer) (err error) {
	for _, t := range loads {
		if t.Group < len(c.groups) || err != nil {
			continue
		}
		rest := t.Host.Records
		err = c.writeState(ctx, t.Block, func(part []byte) error {
			rest = rest[copy(part, rest):]
			return nil
		})
	}
	return err
}

// blockParcels returns the tokens of whole blocks, layer by layer. A host block has the
// records of its group's layers in their order.
func (c *Cache) blockParcels(transfers []blocks.Transfer) (parcels []parcel) {
	size := c.config.BlockSize
	slots := make(slotList, 0, len(transfers)*size)
	for _, t := range transfers {
		for token := range size {
			slots = append(slots, t.Block*int32(size)+int32(token))
		}
	}
	at := make([]int, len(c.groups))
	for _, layer := range c.storing {
		group, bytes := c.groupOf[layer], size*c.recordBytes(layer)
		for i, t := range transfers {
			if t.Group == group {
				parcels = append(parcels, parcel{layer, slots[i*size:][:size], t.Host.Records[at[group]:][:bytes]})
			}
		}
		at[group] += bytes
	}
	return parcels
}
