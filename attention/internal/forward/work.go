package forward

import (
	"errors"
	"fmt"

	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

var (
	itemWords = abi.Words[abi.Item]()
	nodeWords = abi.Words[abi.Node]()
)

// A list is a schedule with the layout of what its kernels read: relative buckets,
// tree nodes, block tables and items, in that order. Offsets count words.
type list struct {
	schedule                   schedule.Schedule
	nodesAt, tablesAt, itemsAt int
}

func (l *list) bytes() int { return 4 * (l.itemsAt + itemWords*l.schedule.Items) }

func (l *list) checkSize() error {
	if limit := l.schedule.Limits.BindingBytes; int64(l.bytes()) > limit {
		return fmt.Errorf("%w: the step's tables and splits take %d bytes, and the device binds %d: feed fewer tokens a step", engine.ErrLimit, l.bytes(), limit)
	}
	return nil
}

// A workList is a list that the host fills, as an input.
type workList struct {
	list
	formula *Formula
	where   Where

	// homes has where each sequence's table starts while all have room to grow.
	// Few words then change from one run to the next.
	homes []int

	origins []int32 // of each sequence: where block number 0 would be
}

func (s *Stored) workList(rules schedule.Rules) (*workList, error) {
	w := s.step.work.find(func(w *workList) bool { return w.schedule.Rules == rules && w.where.same(&s.Where) })
	if w != nil {
		return w, nil
	}
	w = s.step.work.add()
	w.formula, w.where = s.Formula, s.Where
	sequences, err := w.where.Sequences()
	if err == nil {
		err = w.layTables(rules, sequences)
	}
	if err == nil {
		err = w.schedule.Lay(rules, sequences)
	}
	if err == nil {
		err = w.checkSize()
	}
	return w, err
}

func (w *workList) layTables(rules schedule.Rules, sequences []schedule.Sequence) error {
	w.nodesAt = kernel.RoundUp(len(w.formula.Relative.BucketOf), nodeWords)
	w.tablesAt = w.nodesAt
	if w.where.lengths.plan.Trees != nil {
		w.tablesAt += nodeWords * w.where.packing.Rows()
	}
	end := w.tablesAt
	w.homes = w.homes[:0]
	for i := range sequences {
		q := &sequences[i]
		_, _, blocks, err := w.where.Visible(rules.Reach, i, q)
		if err != nil {
			return err
		}
		growth := min(max(rules.Capacity-q.Keys(), 0), rules.Reach.Behind+max(-q.FirstPosition(), 0))
		w.homes = append(w.homes, end)
		end += len(blocks) + kernel.CeilDiv(growth, rules.Pool.BlockSize) + 1
	}
	w.itemsAt = kernel.RoundUp(end, itemWords)
	return nil
}

// Size implements engine.Source.
func (w *workList) Size() int { return w.bytes() }

// Fill implements engine.Source.
func (w *workList) Fill(dst []byte) error {
	sequences, err := w.where.Sequences()
	if err != nil {
		return err
	}
	words := kernel.As[int32](dst)
	err = w.fillTables(words[:w.itemsAt], sequences, true)
	if errors.Is(err, schedule.ErrOutgrown) {
		err = w.fillTables(words[:w.itemsAt], sequences, false)
	}
	if err == nil {
		err = w.schedule.Deal(kernel.As[abi.Item](dst[4*w.itemsAt:]), sequences, w.origins)
	}
	if errors.Is(err, schedule.ErrOutgrown) {
		return fmt.Errorf("%w: %w", engine.ErrStale, err)
	}

	copy(words, w.formula.Relative.BucketOf)
	nodes := kernel.As[abi.Node](dst[4*w.nodesAt:])
	for _, q := range sequences {
		for token, n := range q.Tree {
			nodes[q.Row+token] = abi.Node{Position: int32(q.Seen + n.Offset), Enter: int32(n.Enter), Leave: int32(n.Leave)}
		}
	}
	return err
}

// fillTables writes the part of each table that its queries reach, at its home or else end to end.
func (w *workList) fillTables(words []int32, sequences []schedule.Sequence, atHome bool) error {
	at := w.tablesAt
	w.origins = w.origins[:0]
	for i := range sequences {
		begin, _, blocks, err := w.where.Visible(w.schedule.Reach, i, &sequences[i])
		if err != nil {
			return err
		}
		if atHome {
			at = max(at, w.homes[i])
		}
		if at+len(blocks) > len(words) {
			return schedule.ErrOutgrown
		}
		w.origins = append(w.origins, int32(at-begin/w.schedule.Pool.BlockSize))
		at += copy(words[at:], blocks)
	}
	return nil
}
