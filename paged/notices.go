package paged

import (
	"slices"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/watch"
)

// A task is a kind of recorded work that decides what a step's blocks hold.
type task uint8

const (
	copying   task = iota // a layer's shared blocks
	writing               // that, and then the layer's new tokens
	attending             // with the new tokens in some arrangement
	keeping               // an entry's accepted path
)

// A notice follows one task through the runs of its recording, and enters what
// becomes of it in the batch's ledger.
type notice struct {
	task   task
	batch  *Batch
	index  int // of the layer, or for keeping of the entry
	draft  draft
	opened uint64 // the step that the last run began in
}

// Release has nothing to do: the recording's state owns the notice.
func (*notice) Release() {}

// Notify implements watch.Watcher.
func (n *notice) Notify(e watch.Event) {
	b := n.batch
	b.cache.mu.Lock()
	defer b.cache.mu.Unlock()
	if e == watch.Begun {
		n.opened = b.opened
	}
	// A run that outlasts its step says nothing of the batch's next one.
	if b.step.Open() && (e == watch.Asked || n.opened == b.opened) {
		b.ledger.enter(n, e)
	}
}

// follow notes a task that rec is about to get.
func (b *Batch) follow(rec *engine.Recording, n notice) {
	n.batch = b
	n.Notify(watch.Asked)
	if rec.Err() == nil {
		rec.Hold(noticeKey{}, b.cache.stateOf(rec).add(n))
	}
}

// noticeKey is what watchers are held under. Nothing looks them up.
type noticeKey struct{}

// A recordingState is all that a cache keeps for one recording. States are
// recycled, so that recording allocates nothing once warm.
type recordingState struct {
	spares  *spareStates
	staging engine.Range // scratch memory that the layers take turns with
	notices []*notice    // past its length are spare ones
}

type spareStates struct {
	mu     sync.Mutex
	states []*recordingState
}

func (c *Cache) stateOf(rec *engine.Recording) *recordingState {
	s, held := rec.Held(c).(*recordingState)
	if !held {
		s = c.spares.take()
		rec.Hold(c, s)
	}
	return s
}

func (p *spareStates) take() *recordingState {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.states) - 1
	if last < 0 {
		return &recordingState{spares: p}
	}
	s := p.states[last]
	p.states = p.states[:last]
	return s
}

// add returns a copy of n that lasts until Release.
func (s *recordingState) add(n notice) *notice {
	last := len(s.notices)
	s.notices = slices.Grow(s.notices, 1)[:last+1]
	if s.notices[last] == nil {
		s.notices[last] = new(notice)
	}
	*s.notices[last] = n
	return s.notices[last]
}

// Release implements engine.Lease.
func (s *recordingState) Release() {
	for _, n := range s.notices {
		*n = notice{}
	}
	s.staging, s.notices = engine.Range{}, s.notices[:0]
	s.spares.mu.Lock()
	defer s.spares.mu.Unlock()
	s.spares.states = append(s.spares.states, s)
}
