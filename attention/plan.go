package attention

import (
	"cmp"
	"fmt"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/paged"
)

// A Plan is the shape of one step, made once for all layers. It is host memory
// only. Goroutines may share it as they may share its batch.
//
// A plan follows its batch. When the batch is reopened with the same token
// counts, the plan and its recordings serve the new step too, as long as the
// lengths fit; see [Capacity].
type Plan struct {
	attn  *Attention
	shape forward.Plan
	atoms []Atom
	trees []blocks.Tree // those of shape, as the cache takes them
}

// An Atom is up to QBlockSize consecutive queries of one sequence. Its blocks
// are the first Blocks of that sequence's table.
type Atom struct {
	Sequence int // index in the batch
	Start    int // its first query, among the step's packed queries
	Len      int
	Position int // of its first query
	Extent   int // it sees no key from here on
	Blocks   int // Extent in cache blocks, rounded up
}

// A PlanOption adjusts a plan. Make one with Capacity, Splits or Trees.
type PlanOption struct {
	splits, capacity int
	trees            []Tree
}

// Capacity sizes a plan for sequences of up to that many tokens, so that its
// recordings can be submitted again while they grow. Each run is still split by
// the real lengths. A step that a recording no longer fits fails at Submit with
// [engine.ErrStale]: one with longer sequences, or with later forks that together
// have over eight times the tokens of their pool. With [Pools], the device refuses
// a longer sequence instead, and the default is what a row of the table holds.
func Capacity(tokens int) PlanOption { return PlanOption{capacity: tokens} }

// Splits fixes how many parts decode cuts each sequence's keys into, up to
// 4,096. It changes only where a device's limits need another number.
func Splits(n int) PlanOption { return PlanOption{splits: n} }

// Trees gives one Tree for each sequence; a zero Tree leaves its sequence plain.
func Trees(trees ...Tree) PlanOption { return PlanOption{trees: trees} }

// Plan plans a step over a paged cache. The batch must be open.
func (a *Attention) Plan(batch *paged.Batch, options ...PlanOption) (*Plan, error) {
	plan := &Plan{}
	if err := a.Replan(plan, batch, options...); err != nil {
		return nil, err
	}
	return plan, nil
}

// Replan is Plan into the memory of an earlier plan, or of a zero one. It
// allocates nothing once warm. The earlier plan's recordings become stale.
func (a *Attention) Replan(plan *Plan, batch *paged.Batch, options ...PlanOption) error {
	if plan == nil || batch == nil || !batch.Open() {
		return invalid("planning needs a plan and an open batch")
	}
	if batch.Cache().Device() != a.dev {
		return fmt.Errorf("%w: the batch's cache", engine.ErrWrongDevice)
	}
	if err := a.config.checkAnyLayer(batch.Cache()); err != nil {
		return err
	}
	return plan.reset(a, batch, batch.Len(), batch.Entry, options)
}

// PlanLengths plans a step over a dense cache, over Pools, or over no cache, where
// every Seen must be zero. Each sequence has Seen+New keys and Queries queries.
func (a *Attention) PlanLengths(sequences []paged.Entry, options ...PlanOption) (*Plan, error) {
	plan := &Plan{}
	if err := plan.reset(a, nil, len(sequences), func(i int) paged.Entry { return sequences[i] }, options); err != nil {
		return nil, err
	}
	return plan, nil
}

// reset changes the plan only once everything is checked.
func (p *Plan) reset(a *Attention, batch *paged.Batch, count int, entry func(int) paged.Entry, options []PlanOption) error {
	var all PlanOption
	for _, o := range options {
		all.splits, all.capacity = cmp.Or(o.splits, all.splits), cmp.Or(o.capacity, all.capacity)
		if o.trees != nil {
			all.trees = o.trees
		}
	}
	if err := cmp.Or(all.check(), a.config.checkStep(count, entry)); err != nil {
		return err
	}
	if all.trees != nil && a.config.RoPE.Queries != ByPosition {
		return invalid("Trees give each query its position, so RoPE.Queries cannot be %v", a.config.RoPE.Queries)
	}
	trees, err := numberTrees(all.trees, count, entry)
	if err != nil {
		return err
	}

	p.attn, p.trees = a, cacheTrees(trees)
	p.shape.Reset(batch, count, entry, forward.PlanOptions{
		Capacity: all.capacity, Splits: [geometry.Kernels]int{geometry.Decode: all.splits}, Trees: trees,
	})
	p.atoms = a.impl.BuildAtoms(p.atoms[:0], p)
	return nil
}

func (o PlanOption) check() error {
	switch {
	case o.splits < 0 || o.capacity < 0:
		return invalid("%d splits and a capacity of %d, want 0 or more", o.splits, o.capacity)
	case o.splits > schedule.MaxSplits:
		return overLimit("%d splits, want at most %d", o.splits, schedule.MaxSplits)
	case o.capacity > maxTokens:
		return overLimit("a capacity of %d tokens, want at most %d", o.capacity, maxTokens)
	}
	return nil
}

func (c *Config) checkStep(count int, entry func(int) paged.Entry) error {
	if c.MaxSequences > 0 && count > c.MaxSequences {
		return overLimit("%d sequences, and MaxSequences is %d", count, c.MaxSequences)
	}
	tokens := 0
	for i := range count {
		e := entry(i)
		switch {
		case min(e.Seen, e.New, e.Queries) < 0:
			return invalid("sequence %d has a negative count: %+v", i, e)
		case max(e.Seen, e.New, e.Queries, e.Seen+e.New) > maxTokens:
			return overLimit("sequence %d has more than %d tokens", i, maxTokens)
		}
		tokens += max(e.New, e.Queries)
	}
	if limit := min(cmp.Or(c.MaxTokens, maxTokens), maxTokens); tokens > limit {
		return overLimit("%d tokens in the step, and MaxTokens allows %d", tokens, limit)
	}
	return nil
}

// Batch returns the batch that the plan follows, or nil after PlanLengths.
func (p *Plan) Batch() *paged.Batch { return p.shape.Batch }

// Len returns the number of sequences.
func (p *Plan) Len() int { return p.shape.Len() }

// Entry returns the present lengths of sequence i.
func (p *Plan) Entry(i int) paged.Entry { return p.shape.Entry(i) }

// Atoms returns the atoms of the step that was planned. Do not change them.
func (p *Plan) Atoms() []Atom { return p.atoms }

// AppendAtoms cuts the queries of sequence i into atoms of at most size tokens.
// It is for an Implementation's BuildAtoms.
func (p *Plan) AppendAtoms(atoms []Atom, i, size int) []Atom {
	q, blockSize := p.shape.Sequence(i), p.attn.KVBlockSize()
	if batch := p.Batch(); batch != nil {
		blockSize = storeOf(batch.Cache().Layer(0)).Format().BlockSize
	}
	size = max(size, 1)
	for query := 0; query < q.Queries; query += size {
		atom := Atom{Sequence: i, Start: p.shape.QueryStarts[i] + query, Len: min(size, q.Queries-query), Position: q.FirstPosition() + query}
		_, atom.Extent = q.KeyRange(p.attn.formula.Reach(), query, atom.Len)
		atom.Blocks = kernel.CeilDiv(atom.Extent, max(blockSize, 1))
		atoms = append(atoms, atom)
	}
	return atoms
}
