package model

import "fmt"

// statesNeeded returns the recurrent states that a request holds during a step: the old and the new of each line.
func (r *Request) statesNeeded() int { return 2 * max(r.Beams, 1) }

// checkStates refuses what a model with recurrent layers cannot do.
func (g *Generator) checkStates(r *Request) error {
	switch {
	case g.states == 0:
		return nil
	case r.Draft != NoDraft:
		return errRecurrentDraft(g.network.Family)
	case r.statesNeeded() > g.states:
		return invalid("%d Beams need %d recurrent states, and the generator has %d States", r.Beams, r.statesNeeded(), g.states)
	}
	return nil
}

func errRecurrentDraft(family string) error {
	return fmt.Errorf("%w: drafts take wrong guesses back, which the recurrent layers of %s cannot", ErrUnsupported, family)
}

// statesSuffice reports whether a job could run beside those that do. The caller holds g.mu.
func (g *Generator) statesSuffice(j *job) bool {
	if g.states == 0 {
		return true
	}
	needed := j.statesNeeded()
	for _, other := range g.running {
		needed += other.statesNeeded()
	}
	return needed <= g.states
}
