package kvstore

// A Layer is the representation of paged.Layer, which is declared as
// `type Layer kvstore.Layer`. Converting it back lets attention reach the store
// while no internal type shows in the public API.
type Layer struct {
	store  *Store
	owner  Owner
	index  int
	window int
}

// An Owner is a paged.Cache, as the packages that store tokens in it see it.
type Owner interface {
	// Owns reports whether the batch appends to this cache.
	Owns(Batch) bool
}

// A Batch is a *paged.Batch, which this package cannot name.
type Batch interface{ Open() bool }

// NewLayer describes layer index of the cache owner. A window of 0 keeps every
// block. Layers of one cache with the same window share their block tables.
func NewLayer(store *Store, owner Owner, index, window int) Layer {
	return Layer{store, owner, index, window}
}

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
