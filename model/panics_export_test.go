package model

import "context"

// A trap is a constraint that allows the first 32 tokens, and calls a function when asked for them.
type trap func()

func (t trap) Allowed() ([]uint32, error) {
	t()
	return []uint32{1<<32 - 1}, nil
}

func (trap) Accept(int32) (bool, error) { return false, nil }

// SubmitTrap queues a request for which the scheduler calls spring, in the middle of a step.
func SubmitTrap(ctx context.Context, g *Generator, r Request, spring func()) (*Stream, error) {
	j := g.newJob(ctx, r, false)
	j.constraint = trap(spring)
	return j.Stream, g.enqueue(j)
}

// PanicInTask makes work like that of Fork and Close panic in the background, and waits for its end.
func PanicInTask(c *Conversation, value any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	earlier := c.newTask()
	c.runTask(func() { panic(value) })
	close(earlier.done)
	<-c.lastTask
}

// LoseKeeper makes a conversation's next reply dereference nil.
func LoseKeeper(c *Conversation) { c.keeper = nil }
