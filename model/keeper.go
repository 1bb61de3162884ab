package model

import (
	"container/list"
	"context"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/model/internal/network"
)

// A keeper holds a sequence between jobs, one job at a time. The sequence only saves
// work, so the scheduler evicts it when the pool is full.
type keeper struct {
	all *keepers
	// ended gets a signal when a job is over, and has given the sequence back.
	ended chan struct{}

	mu  sync.Mutex        // held for as long as the sequence is used outside a job
	seq *network.Sequence // nil if there is none, or while a job has it
	ids []int32           // of its tokens, though it may have a few more; never changed in place

	place *list.Element // guarded by all.mu
}

// keepers lists those that may hold blocks, the longest unused first. Lock a keeper before it.
type keepers struct {
	mu    sync.Mutex
	order list.List
}

func (all *keepers) add() *keeper { return &keeper{all: all, ended: make(chan struct{}, 1)} }

// set replaces the sequence, which may be nil, and does not free the old one. The caller holds k.mu.
func (k *keeper) set(seq *network.Sequence, ids []int32) {
	k.seq, k.ids = seq, ids
	k.list(seq != nil)
}

// list makes the keeper the last to be evicted, or takes it off the list.
func (k *keeper) list(listed bool) {
	k.all.mu.Lock()
	defer k.all.mu.Unlock()
	if k.place != nil {
		k.all.order.Remove(k.place)
		k.place = nil
	}
	if listed {
		k.place = k.all.order.PushBack(k)
	}
}

// clear frees the sequence. The caller holds k.mu.
func (k *keeper) clear() {
	k.seq.Free()
	k.set(nil, nil)
}

// lend hands the sequence to a job. A nil keeper has none.
func (k *keeper) lend() *network.Sequence {
	if k == nil {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	seq := k.seq
	k.set(nil, nil)
	return seq
}

// takeBack takes the sequence out of the single line of a job that is over. No step may
// be using it. A nil keeper leaves it there.
func (k *keeper) takeBack(l *lines) {
	if k == nil || len(l.seqs) == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.set(l.seqs[0], slices.Clone(l.ids[0][:min(l.computed(), l.length())]))
	l.seqs[0] = nil
}

// copyTo gives an empty keeper a fork of the sequence.
func (k *keeper) copyTo(other *keeper) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.seq == nil {
		return
	}
	fork, err := k.seq.Fork()
	if err != nil { // the cache is closed, as the other's next job will say
		return
	}
	other.mu.Lock()
	defer other.mu.Unlock()
	other.set(fork, k.ids)
}

// evict frees the sequence that has been unused the longest, and reports whether there was one.
func (all *keepers) evict() bool {
	evicted, _ := all.tryEvict()
	return evicted
}

// tryEvict is evict. If it fails because all are in use, as by a save, it returns one of them.
func (all *keepers) tryEvict() (evicted bool, busy *keeper) {
	all.mu.Lock()
	for e := all.order.Front(); e != nil; e = e.Next() {
		k := e.Value.(*keeper)
		if k.mu.TryLock() {
			all.mu.Unlock()
			defer k.mu.Unlock()
			k.clear()
			return true, nil
		}
		busy = k
	}
	all.mu.Unlock()
	return false, busy
}

// awaitEviction frees the sequence once it is no longer in use, or gives up when ctx ends.
func (k *keeper) awaitEviction(ctx context.Context) {
	over := make(chan struct{})
	go func() {
		defer close(over)
		k.mu.Lock()
		defer k.mu.Unlock()
		if ctx.Err() == nil {
			k.clear()
		}
	}()
	select {
	case <-over:
	case <-ctx.Done():
	}
}
