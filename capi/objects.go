//go:build capi

package main

// #include "bridge.h"
import "C"

import (
	"sync"

	"github.com/vkattn/vkattn/capi/internal/handles"
)

var table handles.Table

// An object is what a handle names.
type object interface {
	handles.Object
	// kind names the type, with its article. It works on the zero value.
	kind() string
}

// lookUp returns the object of the argument of that name.
func lookUp[T object](handle C.vkattn_handle, name string) T {
	found := table.Get(handles.ID(handle))
	wanted, ok := found.(T)
	switch {
	case ok:
	case handle == 0:
		refuse(errHandle, "%s is null", name)
	case found == nil:
		refuse(errHandle, "%s, %#x, is closed or was never a handle", name, uint64(handle))
	default:
		refuse(errHandle, "%s is %s, not %s", name, found.(object).kind(), wanted.kind())
	}
	return wanted
}

// create is [call] for a function that makes an object. The body returns it and its owner.
func create(out *C.vkattn_handle, body func() (made object, owner C.vkattn_handle, err error)) C.vkattn_result {
	return call(func() error {
		*required(out, "the pointer for the new handle") = 0
		made, owner, err := body()
		if err != nil {
			return err
		}
		id, err := table.Add(handles.ID(owner), made)
		if err != nil {
			refuse(errHandle, "its owner was closed while %s was made", made.kind())
		}
		*out = C.vkattn_handle(id)
		return nil
	})
}

//export vkattn_close
func vkattn_close(handle C.vkattn_handle) C.vkattn_result {
	return call(func() error {
		lookUp[object](handle, "handle")
		return table.Close(handles.ID(handle))
	})
}

// A turnstile lets one call at a time use an object that goroutines may not share. A second call
// is refused instead of waiting, so no order of taking them can deadlock, and no frame stalls.
type turnstile struct {
	mu     sync.Mutex
	closed bool
}

// take is enter for an object that may be closed.
func (t *turnstile) take(name string) {
	if !t.mu.TryLock() {
		refuse(errBusy, "the %s", name)
	}
}

func (t *turnstile) enter(name string) {
	t.take(name)
	if t.closed {
		t.leave()
		refuse(errHandle, "the %s is closed", name)
	}
}

func (t *turnstile) leave() { t.mu.Unlock() }

// shut waits for the call that is inside, and lets no other enter.
func (t *turnstile) shut() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
}
