package kvstore

// A Layer is the representation of paged.Layer, which is declared as
// `type Layer kvstore.Layer`. Converting it back lets attention reach the store
// while no internal type shows in the public API.
//
// That is all that attention needs in private. It derives a step's slots from
// Batch.Entry and Batch.Table, and before it scatters it calls the public
// paged.Layer.CopyShared(rec, batch), which records that layer's copy-on-write
// and fails the recording if the batch is not an open one of the layer's cache.
type Layer struct {
	store  *Store
	owner  any
	index  int
	window int
}

// NewLayer describes layer index of the cache owner. A window of 0 keeps every
// block. Layers of one cache with the same window share their block tables.
func NewLayer(store *Store, owner any, index, window int) Layer {
	return Layer{store, owner, index, window}
}

// Store returns the layer's memory, or nil if the cache has no such layer.
func (l Layer) Store() *Store { return l.store }

// Owner returns the *paged.Cache that the layer belongs to.
func (l Layer) Owner() any { return l.owner }

// Index returns the layer's number.
func (l Layer) Index() int { return l.index }

// Window returns how many trailing tokens the layer keeps, or 0 for all.
func (l Layer) Window() int { return l.window }
