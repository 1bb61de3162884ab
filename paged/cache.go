package paged

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// Cache holds the keys and values of every layer of a model, for many
// sequences. Goroutines may share it.
type Cache struct {
	dev     *engine.Device
	config  Config           // its Scales are those given to New; see scales
	stores  []*kvstore.Store // per layer; one that reads has its source's
	storing []int            // the layers that do not read
	groups  []blocks.Group
	groupOf []int           // per layer
	outside []outsideWrites // per layer
	states  []stateLayer    // per recurrent layer
	spares  spareStates
	host    *hostTier // nil without one
	closed  atomic.Bool

	mu      sync.Mutex // guards the fields below, every sequence and every ledger
	manager *blocks.Manager
	scales  Scales
}

// New allocates a cache on dev. Its blocks are all free, and their contents undefined.
func New(dev *engine.Device, config Config) (*Cache, error) {
	if dev == nil {
		return nil, invalid("the device is nil")
	}
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	c := &Cache{dev: dev, config: config, storing: config.storing()}
	c.groups, c.groupOf = config.groups()
	if err := c.allocate(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cache) allocate() error {
	total := c.config.deviceBytes()
	if memory := c.dev.Info().Memory; total > memory {
		return fmt.Errorf("%w: the cache takes %d bytes, and the device has %d", engine.ErrOutOfMemory, total, memory)
	}
	c.outside = make([]outsideWrites, len(c.groupOf))
	for layer, g := range c.groupOf {
		if source := c.config.source(layer); source != layer {
			c.stores = append(c.stores, c.stores[source])
			continue
		}
		store, err := kvstore.New(c.dev, c.config.format(layer), c.groups[g].Blocks)
		if err != nil {
			return fmt.Errorf("%w (layer %d of a cache of %d bytes)", err, layer, total)
		}
		store.Watch(&c.outside[layer].memory)
		c.stores = append(c.stores, store)
	}
	if c.config.Scales.static() {
		if err := c.uploadScales(context.Background(), c.config.Scales); err != nil {
			return err
		}
	}
	if err := c.uploadCentres(context.Background()); err != nil {
		return err
	}
	var err error
	c.manager, err = blocks.New(c.config.BlockSize, c.groups)
	if err == nil {
		err = c.allocateStates()
	}
	if err == nil && c.config.HostBytes > 0 {
		c.openHostTier()
	}
	return translate(err)
}

func (c *Cache) usable() error {
	switch {
	case c == nil || c.dev == nil:
		return invalid("no cache: make one with paged.New")
	case c.closed.Load():
		return fmt.Errorf("%w: the KV cache", engine.ErrClosed)
	}
	return nil
}

// Config returns the cache's configuration with the defaults filled in. A
// budget in Bytes has become Blocks.
func (c *Cache) Config() Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	config := c.config
	config.Scales = c.scales
	return config.clone()
}

// Device returns the device that holds the cache.
func (c *Cache) Device() *engine.Device { return c.dev }

// BytesPerToken returns the memory that one token takes in all layers together,
// with its scales.
func (c *Cache) BytesPerToken() int64 {
	var bytes int64
	for _, layer := range c.storing {
		bytes += int64(c.recordBytes(layer))
	}
	return bytes
}

// recordBytes returns the size of one token in a layer.
func (c *Cache) recordBytes(layer int) int { return c.stores[layer].Format().RecordBytes() }

// Stats is a snapshot of a cache's use. Layers with the same window count each
// block once; layers with different windows have pools of their own, which are
// summed. It is plain data.
type Stats struct {
	Total  int // blocks: Used + Cached + Free
	Used   int // held by at least one sequence
	Shared int // the part of Used that is held more than once
	Cached int // held by none, but kept for Match until their room is needed
	Free   int

	TotalBytes, UsedBytes, CachedBytes int64 // over all layers, with the states

	// States counts the slots for recurrent states. Sequences hold UsedStates of them, and Snapshots
	// are kept for Match and Truncate until their room is needed.
	States, UsedStates, Snapshots int `json:",omitempty"`

	LookedUp, Hit int64 // tokens given to Match, and found by it

	HostBlocks int   // kept in the host tier, perhaps as well as in a pool
	HostBytes  int64 // their size
	Reloaded   int64 // blocks that Match has brought back from there
}

// HitRate returns the share of the tokens given to Match that were found, or 0
// if there were none.
func (s Stats) HitRate() float64 { return float64(s.Hit) / float64(max(s.LookedUp, 1)) }

// Stats returns the cache's use. Its cost does not depend on the size of the pool.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.manager.Stats()
	s := Stats{Total: m.Total, Used: m.Used, Shared: m.Shared, Cached: m.Cached, Free: m.Free, LookedUp: m.LookedUp, Hit: m.Hit}
	s.HostBlocks, s.HostBytes, s.Reloaded = m.Host.Blocks, m.Host.Bytes, m.Host.Reloaded
	for _, layer := range c.storing {
		u, blockBytes := c.manager.Usage(c.groupOf[layer]), c.stores[layer].Format().BlockBytes()
		s.TotalBytes += int64(u.Total) * blockBytes
		s.UsedBytes += int64(u.Used) * blockBytes
		s.CachedBytes += int64(u.Cached) * blockBytes
	}
	u, stateBytes := c.manager.StateUsage(), c.config.stateBytes()
	s.States, s.UsedStates, s.Snapshots = u.Total, u.Used, u.Cached
	s.TotalBytes += int64(u.Total) * stateBytes
	s.UsedBytes += int64(u.Used) * stateBytes
	s.CachedBytes += int64(u.Cached) * stateBytes
	return s
}

// NewSequence returns an empty sequence, in the namespace "".
func (c *Cache) NewSequence() *Sequence {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &Sequence{c, c.manager.NewSequence()}
}

// Match returns a new sequence that already holds the longest cached prefix of
// ids, in whole blocks. It may be empty. Append the rest with [Sequence.IDs].
// To be sure that a token is left to compute logits from, leave the last id out.
// With recurrent states, the prefix ends at the last snapshot within it.
//
// Only blocks written under the same namespace are found. Use one namespace for
// each adapter, tenant or whatever else changes the keys of the same ids.
//
// It waits for blocks to come back from the host tier, as many as the pool has room for.
func (c *Cache) Match(namespace string, ids []int32) *Sequence {
	s := &Sequence{cache: c}
	_ = c.taking(func() error {
		s.list = c.manager.Match(namespace, ids)
		return nil
	})
	return s
}

// Evict frees every block that is kept only for Match, in the host tier too. The cache
// evicts by itself, a block at a time, when it needs room.
func (c *Cache) Evict() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.manager.Evict()
}

// Reorder gives beams[i] the old tokens of beams[from[i]], all at once. Indices
// may repeat, and beams past len(from) stay as they are. No data is copied.
func (c *Cache) Reorder(beams []*Sequence, from []int) error {
	if err := c.usable(); err != nil {
		return err
	}
	var space [32]*blocks.Sequence
	rows := space[:0]
	for i, beam := range beams {
		if beam == nil || beam.cache != c {
			return invalid("beam %d is not a sequence of this cache", i)
		}
		rows = append(rows, beam.list)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return translate(blocks.Reorder(rows, from))
}

// Layer returns layer i. If there is no such layer, using the result fails.
func (c *Cache) Layer(i int) Layer {
	if i < 0 || i >= len(c.stores) {
		return Layer(kvstore.NewLayer(nil, owner{c}, i, 0, false))
	}
	return Layer(kvstore.NewLayer(c.stores[i], owner{c}, i, c.config.window(i), c.config.layer(i).Reads))
}

// Close frees the cache's memory, once the work in flight is done. Its
// sequences and batches then fail with [engine.ErrClosed]. Closing again does nothing.
func (c *Cache) Close() error {
	if c == nil || c.closed.Swap(true) {
		return nil
	}
	errs := []error{c.closeStates()}
	if c.host != nil {
		errs = append(errs, c.host.close())
	}
	for layer, store := range c.stores {
		if !c.config.layer(layer).Reads {
			errs = append(errs, store.Close())
		}
	}
	return errors.Join(errs...)
}
