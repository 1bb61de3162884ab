package attention

import (
	"cmp"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/paged"
)

// maxSplits keeps the reduction's loop short.
const maxSplits = 4096

// A Plan is the shape of one step, made once for all layers. It is host memory
// only. Goroutines may share it as they may share its batch.
//
// A plan follows its batch. When the batch is reopened with the same token
// counts, the plan and its recordings serve the new step too, as long as the
// lengths fit; see [Capacity].
type Plan struct {
	attn    *Attention
	batch   *paged.Batch
	entries []paged.Entry
	// Where each sequence starts among the packed queries and new tokens. Both
	// end with the total.
	queryStarts, newStarts []int
	mostQueries, mostNew   int
	atoms                  []Atom
	splits, capacity       int
	trees                  [][]node
	generation             int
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
// recordings can be submitted again while they grow. A step that a recording no
// longer fits fails at Submit with [engine.ErrStale].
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
	cache := batch.Cache().Layer(0)
	if err := a.config.checkStore(storeOf(cache).Format()); err != nil {
		return err
	}
	return plan.reset(a, batch, batch.Len(), batch.Entry, options)
}

// PlanLengths plans a step over a dense cache, or over no cache, where every
// Seen must be zero. Each sequence has Seen+New keys and Queries queries.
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
	trees, err := numberTrees(all.trees, count, entry)
	if err != nil {
		return err
	}

	*p = Plan{
		attn: a, batch: batch, splits: all.splits, capacity: all.capacity, trees: trees, generation: p.generation + 1,
		entries: p.entries[:0], queryStarts: append(p.queryStarts[:0], 0), newStarts: append(p.newStarts[:0], 0), atoms: p.atoms[:0],
	}
	for i := range count {
		e := entry(i)
		p.entries = append(p.entries, e)
		p.queryStarts, p.newStarts = append(p.queryStarts, p.queryStarts[i]+e.Queries), append(p.newStarts, p.newStarts[i]+e.New)
		p.mostQueries, p.mostNew = max(p.mostQueries, e.Queries), max(p.mostNew, e.New)
	}
	p.atoms = a.impl.BuildAtoms(p.atoms, p)
	return nil
}

func (o PlanOption) check() error {
	switch {
	case o.splits < 0 || o.capacity < 0:
		return invalid("%d splits and a capacity of %d, want 0 or more", o.splits, o.capacity)
	case o.splits > maxSplits:
		return overLimit("%d splits, want at most %d", o.splits, maxSplits)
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
func (p *Plan) Batch() *paged.Batch { return p.batch }

// Len returns the number of sequences.
func (p *Plan) Len() int { return len(p.entries) }

// Entry returns the present lengths of sequence i.
func (p *Plan) Entry(i int) paged.Entry {
	if p.batch != nil {
		return p.batch.Entry(i)
	}
	return p.entries[i]
}

// Atoms returns the atoms of the step that was planned. Do not change them.
func (p *Plan) Atoms() []Atom { return p.atoms }

// AppendAtoms cuts the queries of sequence i into atoms of at most size tokens.
// It is for an Implementation's BuildAtoms.
func (p *Plan) AppendAtoms(atoms []Atom, i, size int) []Atom {
	e, blockSize := p.entries[i], p.attn.KVBlockSize()
	if p.batch != nil {
		blockSize = storeOf(p.batch.Cache().Layer(0)).Format().BlockSize
	}
	size = max(size, 1)
	for query := 0; query < e.Queries; query += size {
		atom := Atom{Sequence: i, Start: p.queryStarts[i] + query, Len: min(size, e.Queries-query), Position: firstPosition(e) + query}
		_, atom.Extent = p.keyRange(i, e, query, atom.Len)
		atom.Blocks = kernel.CeilDiv(atom.Extent, max(blockSize, 1))
		atoms = append(atoms, atom)
	}
	return atoms
}

func keyCount(e paged.Entry) int      { return e.Seen + e.New }
func firstPosition(e paged.Entry) int { return keyCount(e) - e.Queries }

func (p *Plan) tree(i int) []node {
	if p.trees == nil {
		return nil
	}
	return p.trees[i]
}

// keyRange returns the keys that count queries of sequence i, from query on, may see.
func (p *Plan) keyRange(i int, e paged.Entry, query, count int) (begin, end int) {
	behind, ahead := p.attn.config.reach()
	if tree := p.tree(i); tree != nil {
		lowest := unlimited
		for _, n := range tree[query : query+count] {
			lowest = min(lowest, e.Seen+n.offset)
		}
		return min(max(lowest-behind+1, 0), e.Seen), keyCount(e)
	}
	position := firstPosition(e) + query
	end = max(min(position+count-1+ahead, keyCount(e)), 0)
	return min(max(position-behind+1, 0), end), end
}

// longest returns the most keys of any sequence, and the most already seen.
func (p *Plan) longest() (keys, seen int) {
	for i := range p.entries {
		e := p.Entry(i)
		keys, seen = max(keys, keyCount(e)), max(seen, e.Seen)
	}
	return keys, seen
}

// checkBatch returns ErrStale unless the batch is open with the planned counts.
func (p *Plan) checkBatch() error {
	if p.batch == nil {
		return nil
	}
	if !p.batch.Open() {
		return fmt.Errorf("%w: the plan's batch was committed or aborted", engine.ErrStale)
	}
	same := p.batch.Len() == len(p.entries)
	for i := 0; same && i < len(p.entries); i++ {
		e := p.batch.Entry(i)
		same = e.New == p.entries[i].New && e.Queries == p.entries[i].Queries
	}
	if !same {
		return fmt.Errorf("%w: the batch has other token counts than were planned; make a new plan", engine.ErrStale)
	}
	return nil
}
