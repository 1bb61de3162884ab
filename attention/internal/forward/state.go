package forward

import (
	"slices"
	"sync"

	"github.com/vkattn/vkattn/attention/internal/scratch"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// A state is all that attention keeps for one recording. States are recycled, so
// that recording allocates nothing once warm.
type state struct {
	spares *spares
	steps  recycled[step]
	stepOf map[*Plan]*step
	leases scratch.Leases
}

// A step is the inputs that the layers of one plan share.
type step struct {
	lengths         lengths
	slots           recycled[slotList]
	angles          recycled[angleTable]
	work            recycled[workList]
	addresses       recycled[kvstore.AddressTable]
	dense, uncached recycled[kvstore.Store]

	// For what the device finds.
	entries recycled[entryList]
	turns   recycled[turnList]
	rates   recycled[rateList]
	dealt   recycled[dealtList]
}

// spares are a device's states that no recording holds.
type spares struct {
	mu     sync.Mutex
	states []*state
}

// stateKey finds a recording's state, and a device's spares.
type stateKey struct{}

func stateOf(rec *engine.Recording) *state {
	if s, ok := rec.Held(stateKey{}).(*state); ok {
		return s
	}
	s := rec.Device().Shared(stateKey{}, func() any { return new(spares) }).(*spares).take()
	rec.Hold(stateKey{}, s)
	return s
}

func (p *spares) take() *state {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.states) - 1
	if last < 0 {
		return &state{spares: p, stepOf: map[*Plan]*step{}}
	}
	s := p.states[last]
	p.states = p.states[:last]
	return s
}

// step returns the plan's step, which it starts on first use.
func (s *state) step(plan *Plan) *step {
	if s.stepOf[plan] == nil {
		s.stepOf[plan] = s.steps.add()
		s.stepOf[plan].lengths.follow(plan)
	}
	return s.stepOf[plan]
}

// Release implements engine.Lease.
func (s *state) Release() {
	for _, step := range s.steps.items {
		step.lengths.plan = nil
		step.slots.clear()
		step.angles.clear()
		step.work.clear()
		step.addresses.clear()
		step.dense.clear()
		step.uncached.clear()
		step.entries.clear()
		step.turns.clear()
		step.rates.clear()
		step.dealt.clear()
	}
	s.steps.clear()
	clear(s.stepOf)
	s.leases.Release()

	s.spares.mu.Lock()
	defer s.spares.mu.Unlock()
	s.spares.states = append(s.spares.states, s)
}

// recycled is a list whose elements keep their addresses and their memory.
type recycled[T any] struct{ items []*T }

// add returns the next element, as its last user left it.
func (r *recycled[T]) add() *T {
	r.items = slices.Grow(r.items, 1)[:len(r.items)+1]
	last := &r.items[len(r.items)-1]
	if *last == nil {
		*last = new(T)
	}
	return *last
}

// find returns the first element that matches, or nil.
func (r *recycled[T]) find(matches func(*T) bool) *T {
	if i := slices.IndexFunc(r.items, matches); i >= 0 {
		return r.items[i]
	}
	return nil
}

func (r *recycled[T]) clear() { r.items = r.items[:0] }
