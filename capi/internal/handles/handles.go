// Package handles gives numbers to objects that a foreign caller holds, and closes each with its owner.
package handles

import (
	"errors"
	"maps"
	"slices"
	"sync"
)

// An ID names an object. No ID is used twice.
type ID uint64

// None is no object's ID.
const None ID = 0

// IDs start after this one, so that a count or a pointer is never mistaken for one.
const base ID = 0x766b << 48

// ErrUnknown means that an ID was closed, or never given out.
var ErrUnknown = errors.New("unknown handle")

// An Object is closed once, after all that it owns.
type Object interface{ Close() error }

// A Table holds the open objects. The zero value is empty, and goroutines may share it.
type Table struct {
	mu      sync.RWMutex
	issued  ID
	entries map[ID]*entry
}

type entry struct {
	object Object
	owner  ID
	owned  map[ID]struct{}
}

// Add gives an object an ID. Its owner may be None. If the owner has been closed
// meanwhile, so is the object, and the error is ErrUnknown.
func (t *Table) Add(owner ID, object Object) (ID, error) {
	id := t.insert(owner, object)
	if id == None {
		return None, errors.Join(ErrUnknown, object.Close())
	}
	return id, nil
}

func (t *Table) insert(owner ID, object Object) ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.issued++
	id := base + t.issued
	if owner != None {
		above := t.entries[owner]
		if above == nil {
			return None
		}
		if above.owned == nil {
			above.owned = map[ID]struct{}{}
		}
		above.owned[id] = struct{}{}
	}
	if t.entries == nil {
		t.entries = map[ID]*entry{}
	}
	t.entries[id] = &entry{object: object, owner: owner}
	return id
}

// Get returns the object of an ID, or nil.
func (t *Table) Get(id ID) Object {
	t.mu.RLock()
	defer t.mu.RUnlock()
	e := t.entries[id]
	if e == nil {
		return nil
	}
	return e.object
}

// Close closes what an object owns, the newest first, and then the object. All their IDs are
// unknown before the first is closed, and no error stops the rest.
func (t *Table) Close(id ID) error {
	objects := t.remove(id)
	if objects == nil {
		return ErrUnknown
	}
	var err error
	for _, object := range objects {
		err = errors.Join(err, object.Close())
	}
	return err
}

func (t *Table) remove(id ID) []Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[id]
	if e == nil {
		return nil
	}
	if e.owner != None {
		delete(t.entries[e.owner].owned, id)
	}
	return t.collect(nil, id)
}

// collect forgets id and all that it owns, and appends their objects in the order of closing.
func (t *Table) collect(objects []Object, id ID) []Object {
	e := t.entries[id]
	delete(t.entries, id)
	for _, owned := range slices.Backward(slices.Sorted(maps.Keys(e.owned))) {
		objects = t.collect(objects, owned)
	}
	return append(objects, e.object)
}
