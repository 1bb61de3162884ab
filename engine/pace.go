package engine

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vkattn/vkattn/internal/profile"
)

// maxWork bounds every amount of work, so that two can be added.
const maxWork = 1 << 60

func workIn(seconds, rate float64) int64 { return int64(min(max(seconds*rate, 1), maxWork)) }

// pace decides how much work goes into a submission. It believes the slowest of the latest
// measurements, so one slow submission lowers the limit and only a series of fast ones raises it.
// Goroutines may share it.
type pace struct {
	bounds  profile.Rates
	seconds float64 // that a submission should last
	limit   atomic.Int64

	mu     sync.Mutex
	rates  [8]float64
	oldest int
}

func (p *pace) init(bounds profile.Rates, budget time.Duration) {
	// The submissions in flight share the budget, which also leaves room for a wrong estimate.
	p.bounds, p.seconds = bounds, budget.Seconds()/maxInFlight
	for i := range p.rates {
		p.rates[i] = bounds.Start
	}
	p.limit.Store(workIn(p.seconds, bounds.Start))
}

// measures reports whether a submission of that much work is worth timing. The time of a small
// one is mostly overhead, and says little of the rate.
func (p *pace) measures(work int64) bool {
	return !p.bounds.Fixed() && work > min(p.limit.Load(), workIn(p.seconds, p.bounds.Start))/4
}

// observe notes how long a submission took.
func (p *pace) observe(work int64, took time.Duration) {
	if took <= 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rates[p.oldest] = min(max(float64(work)/took.Seconds(), p.bounds.Least), p.bounds.Most)
	p.oldest = (p.oldest + 1) % len(p.rates)
	p.limit.Store(workIn(p.seconds, slices.Min(p.rates[:])))
}
