package scaling

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// Group finds a maximum across participants, such as the devices or processes
// that each hold a shard of one tensor. Back it with an all-reduce to span
// processes. Metas that share a group must be rolled in the same order by every
// participant.
type Group interface {
	// Max waits until every participant has given a value, and returns the
	// largest. Values are finite and not negative.
	Max(ctx context.Context, value float32) (float32, error)
}

// LocalGroup is a [Group] within one process. Its participants share it, each
// rolling or submitting in a goroutine of its own, since each waits for the rest.
type LocalGroup struct {
	size int

	mu      sync.Mutex
	waiting []*arrival
}

type arrival struct {
	value  float32
	result chan float32
}

// NewLocalGroup returns a group of that many participants.
func NewLocalGroup(participants int) (*LocalGroup, error) {
	if participants < 1 {
		return nil, invalid("a group has %d participants, want at least 1", participants)
	}
	return &LocalGroup{size: participants}, nil
}

// Max implements [Group]. A call whose context ends takes its value back, and
// the others wait for it to be made again.
func (g *LocalGroup) Max(ctx context.Context, value float32) (float32, error) {
	if g == nil || g.size == 0 {
		return 0, invalid("the group was not made by NewLocalGroup")
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	mine := &arrival{value: value, result: make(chan float32, 1)}
	g.arrive(mine)
	select {
	case result := <-mine.result:
		return result, nil
	case <-ctx.Done():
	}
	if arrived := g.withdraw(mine); arrived > 0 {
		return 0, fmt.Errorf("%d of %d participants arrived: %w", arrived, g.size, ctx.Err())
	}
	return <-mine.result, nil // the others have the result, so it must count here too
}

func (g *LocalGroup) arrive(a *arrival) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting = append(g.waiting, a)
	if len(g.waiting) < g.size {
		return
	}
	largest := a.value
	for _, other := range g.waiting {
		largest = max(largest, other.value)
	}
	for _, other := range g.waiting {
		other.result <- largest
	}
	g.waiting = nil
}

// withdraw returns how many were waiting, or 0 if a's round is already over.
func (g *LocalGroup) withdraw(a *arrival) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	i, arrived := slices.Index(g.waiting, a), len(g.waiting)
	if i < 0 {
		return 0
	}
	g.waiting = slices.Delete(g.waiting, i, i+1)
	return arrived
}

// agree returns the finite amax that a roll uses in place of newest.
func agree(ctx context.Context, group Group, newest float32) (float32, error) {
	newest = finiteOrZero(newest)
	if group == nil {
		return newest, nil
	}
	agreed, err := group.Max(ctx, newest)
	if err != nil {
		return 0, fmt.Errorf("scaling: waiting for the group's amax: %w", err)
	}
	if !isFinite(agreed) || agreed < newest {
		return 0, invalid("the group's maximum is %v, want a finite number no less than this member's %v", agreed, newest)
	}
	return max(agreed, 0), nil // never minus zero
}
