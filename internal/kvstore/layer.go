package kvstore

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
)

// A Layer is the representation of paged.Layer, which is declared as
// `type Layer kvstore.Layer`. Converting it back lets attention reach the store
// while no internal type shows in the public API.
type Layer struct {
	store  *Store
	owner  Owner
	index  int
	window int
	reads  bool
}

// An Owner is a paged.Cache, as the packages that store tokens in it see it.
type Owner interface {
	// Owns reports whether the batch appends to this cache.
	Owns(Batch) bool
	// BeginWrite records a layer's copy-on-write, and tells the cache that the commands
	// that follow at once store all of the batch's new tokens in it. It fails the
	// recording unless the batch is an open one of this cache.
	BeginWrite(rec *engine.Recording, layer int, batch Batch)
	// Attend tells the cache that the commands that follow compute the batch's new
	// tokens as trees, one for each entry, or with nil as plain sequences. With masked,
	// the application's mask or bias may arrange the plain ones otherwise.
	Attend(rec *engine.Recording, batch Batch, trees []blocks.Tree, masked bool)
}

// A Batch is a *paged.Batch, which this package cannot name.
type Batch interface{ Open() bool }

// NewLayer describes layer index of the cache owner. A window of 0 keeps every
// block. Layers of one cache with the same window share their block tables.
func NewLayer(store *Store, owner Owner, index, window int, reads bool) Layer {
	return Layer{store, owner, index, window, reads}
}

// Reads reports whether the store is an earlier layer's, which alone writes to it.
func (l Layer) Reads() bool { return l.reads }

// Store returns the layer's memory, or nil if the cache has no such layer.
func (l Layer) Store() *Store { return l.store }

// Owner returns the cache that the layer belongs to, or nil for the zero Layer.
func (l Layer) Owner() Owner { return l.owner }

// Holds reports whether the layer is of the cache that the batch appends to.
func (l Layer) Holds(batch Batch) bool { return l.owner != nil && l.owner.Owns(batch) }

// Index returns the layer's number.
func (l Layer) Index() int { return l.index }

// Window returns how many trailing tokens the layer keeps, or 0 for all.
func (l Layer) Window() int { return l.window }
