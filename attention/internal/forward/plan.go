package forward

import (
	"fmt"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

// PlanOptions are the attention.PlanOptions of a plan, checked.
type PlanOptions struct {
	Capacity int
	Splits   [geometry.Kernels]int
	Trees    [][]schedule.Node // nil, or one for each sequence
}

// A Plan is the shape of one step. With a batch, its lengths are that batch's present ones.
type Plan struct {
	PlanOptions
	Batch *paged.Batch
	// Where each sequence starts among the packed queries and new tokens. Both end with the total.
	QueryStarts, NewStarts []int
	MostQueries, MostNew   int

	entries    []paged.Entry // as they were planned
	generation int
}

// Reset makes p the plan of count sequences, in its own memory. What was recorded
// with it becomes stale. The batch may be nil.
func (p *Plan) Reset(batch *paged.Batch, count int, entry func(int) paged.Entry, options PlanOptions) {
	*p = Plan{
		PlanOptions: options, Batch: batch, generation: p.generation + 1,
		entries: p.entries[:0], QueryStarts: append(p.QueryStarts[:0], 0), NewStarts: append(p.NewStarts[:0], 0),
	}
	for i := range count {
		e := entry(i)
		p.entries = append(p.entries, e)
		p.QueryStarts = append(p.QueryStarts, p.QueryStarts[i]+e.Queries)
		p.NewStarts = append(p.NewStarts, p.NewStarts[i]+e.New)
		p.MostQueries, p.MostNew = max(p.MostQueries, e.Queries), max(p.MostNew, e.New)
	}
}

// Len returns the number of sequences.
func (p *Plan) Len() int { return len(p.entries) }

// Entry returns the present lengths of sequence i.
func (p *Plan) Entry(i int) paged.Entry {
	if p.Batch != nil {
		return p.Batch.Entry(i)
	}
	return p.entries[i]
}

// Sequence returns sequence i as it is now, without its row and its blocks.
func (p *Plan) Sequence(i int) schedule.Sequence {
	e := p.Entry(i)
	q := schedule.Sequence{Seen: e.Seen, New: e.New, Queries: e.Queries}
	if p.Trees != nil {
		q.Tree = p.Trees[i]
	}
	return q
}

// Offset returns what RoPE adds to the positions of sequence i, after drops.
func (p *Plan) Offset(i int) int64 { return p.Batch.Offset(i) }

// Longest returns the most keys of any sequence, and the most already seen.
func (p *Plan) Longest() (keys, seen int) {
	for i := range p.entries {
		e := p.Entry(i)
		keys, seen = max(keys, e.Seen+e.New), max(seen, e.Seen)
	}
	return keys, seen
}

// CheckBatch returns ErrStale unless the batch, if any, is open with the planned counts.
func (p *Plan) CheckBatch() error {
	if p.Batch == nil {
		return nil
	}
	if !p.Batch.Open() {
		return fmt.Errorf("%w: the plan's batch was committed or aborted", engine.ErrStale)
	}
	same := p.Batch.Len() == len(p.entries)
	for i := 0; same && i < len(p.entries); i++ {
		e := p.Batch.Entry(i)
		same = e.New == p.entries[i].New && e.Queries == p.entries[i].Queries
	}
	if !same {
		return fmt.Errorf("%w: the batch has other token counts than were planned; make a new plan", engine.ErrStale)
	}
	return nil
}
