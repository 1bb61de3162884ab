package deltanet

import (
	"fmt"

	"github.com/vkattn/vkattn/deltanet/internal/kernels"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/paged"
)

// An Entry is one sequence of a step over the application's own states. Its slots are rows
// of [Args.States]. It is plain data.
type Entry struct {
	Tokens int // with none, no slot is read or written
	// From is the slot of the state before the tokens, or -1 at the start of a sequence. To gets the
	// state after them, and may be From. No other entry may use a slot that this one writes.
	From, To int
	// Snapshot gets the state after the first SnapshotAfter tokens, unless that is 0.
	Snapshot, SnapshotAfter int
}

// A Plan is the token counts of a step, for all its layers. One goroutine at a time may use it,
// and submitting a recording that was made with it is a use.
type Plan struct{ stretches stretches }

// stretches are an engine.Source.
type stretches struct {
	net     *Net
	layout  *kernels.Layout
	batch   *paged.Batch // nil if the entries are the application's
	entries []kernels.Entry
	tokens  int
	slots   int // that the states need
}

// Plan notes the token counts of an open batch, whose cache has states. A recording reads the batch's
// slots at each run, so it serves every later step with these counts. For others it is [engine.ErrStale].
func (n *Net) Plan(batch *paged.Batch) (*Plan, error) {
	if err := n.usable(); err != nil {
		return nil, err
	}
	if !batch.Open() {
		return nil, invalid("the batch is not open")
	}
	slots := batch.Cache().Stats().States
	if slots == 0 {
		return nil, invalid("the batch's cache has no states: set its Config.StateSizes")
	}
	entries := make([]kernels.Entry, batch.Len())
	for i := range entries {
		entries[i].Tokens = batch.Entry(i).New
	}
	return n.newPlan(batch, entries, slots), nil
}

// PlanEntries is [Net.Plan] for states that the application keeps itself.
func (n *Net) PlanEntries(entries []Entry) (*Plan, error) {
	if err := n.usable(); err != nil {
		return nil, err
	}
	slots, err := checkEntries(entries)
	if err != nil {
		return nil, err
	}
	own := make([]kernels.Entry, len(entries))
	for i, e := range entries {
		own[i] = kernels.Entry(e)
	}
	return n.newPlan(nil, own, slots), nil
}

func (n *Net) newPlan(batch *paged.Batch, entries []kernels.Entry, slots int) *Plan {
	s, counts := stretches{net: n, batch: batch, entries: entries, slots: slots}, make([]int, len(entries))
	for i, e := range entries {
		counts[i] = e.Tokens
		s.tokens += e.Tokens
	}
	s.layout = n.kernels.Lay(n.dev, counts)
	return &Plan{s}
}

func (e Entry) writes() []int {
	switch {
	case e.Tokens == 0:
		return nil
	case e.SnapshotAfter == 0:
		return []int{e.To}
	}
	return []int{e.To, e.Snapshot}
}

// checkEntries returns how many slots the entries need.
func checkEntries(entries []Entry) (slots int, err error) {
	writers, tokens := map[int]int{}, 0
	for i, e := range entries {
		switch {
		case e.Tokens < 0 || e.Tokens > blocks.MaxTokens-tokens:
			return 0, invalid("entry %d has %d tokens, want 0 or more, and at most %d in all", i, e.Tokens, blocks.MaxTokens)
		case e.SnapshotAfter < 0 || e.SnapshotAfter > e.Tokens:
			return 0, invalid("entry %d has a snapshot after %d of %d tokens", i, e.SnapshotAfter, e.Tokens)
		case e.SnapshotAfter > 0 && e.Snapshot == e.From:
			return 0, invalid("entry %d has its snapshot in slot %d, which it starts from", i, e.From)
		}
		tokens += e.Tokens
		for _, slot := range e.writes() {
			if slot < 0 || slot >= blocks.MaxSlots {
				return 0, invalid("entry %d writes slot %d, want a row of the states", i, slot)
			}
			if other, taken := writers[slot]; taken {
				return 0, invalid("slot %d is written twice, by entries %d and %d", slot, other, i)
			}
			writers[slot], slots = i, max(slots, slot+1)
		}
	}
	for i, e := range entries {
		writer, written := writers[e.From]
		switch {
		case e.Tokens == 0:
			continue
		case e.From < -1 || e.From >= blocks.MaxSlots:
			return 0, invalid("entry %d reads slot %d, want a row of the states, or -1", i, e.From)
		case written && writer != i:
			return 0, invalid("entry %d reads slot %d, which entry %d writes", i, e.From, writer)
		}
		slots = max(slots, e.From+1)
	}
	return slots, nil
}

func (s *stretches) Size() int { return s.layout.Size() }

func (s *stretches) Fill(dst []byte) error {
	if s.batch != nil {
		if err := s.readBatch(); err != nil {
			return err
		}
	}
	s.layout.Fill(dst, s.entries)
	return nil
}

func (s *stretches) readBatch() error {
	if !s.batch.Open() {
		return fmt.Errorf("%w: the recording's batch is not open: call its Append first", engine.ErrStale)
	}
	if s.batch.Len() != len(s.entries) {
		return fmt.Errorf("%w: the batch has %d entries, and the delta net's plan %d", engine.ErrStale, s.batch.Len(), len(s.entries))
	}
	for i := range s.entries {
		e, slots := &s.entries[i], s.batch.StateSlots(i)
		if tokens := s.batch.Entry(i).New; tokens != e.Tokens {
			return fmt.Errorf("%w: entry %d has %d new tokens, and the delta net's plan %d", engine.ErrStale, i, tokens, e.Tokens)
		}
		e.From, e.To, e.Snapshot, e.SnapshotAfter = slots.From, slots.To, slots.Snapshot, slots.SnapshotAfter
	}
	return nil
}
