package blocks

import (
	"fmt"
	"slices"
)

// reorderScratch lets beam search reorder at every step without allocating.
type reorderScratch struct {
	old   []state
	taker []int // per old row, the new row that takes it over, or -1
	mark  Step  // stands in for an open step while the rows are checked
}

// Reorder gives rows[i] the old content of rows[from[i]], all at once. Rows
// past len(from) stay as they are. No data is copied: repeated rows share their
// blocks.
func Reorder(rows []*Sequence, from []int) error {
	if len(from) > len(rows) {
		return fmt.Errorf("%w: %d beam indices for %d rows", ErrInvalid, len(from), len(rows))
	}
	for i, source := range from {
		if source < 0 || source >= len(rows) {
			return fmt.Errorf("%w: beam index %d for row %d, want 0 to %d", ErrInvalid, source, i, len(rows)-1)
		}
	}
	if err := checkRows(rows); err != nil || len(from) == 0 {
		return err
	}

	m := rows[0].m
	r := &m.reorder
	r.old, r.taker = r.old[:0], r.taker[:0]
	for i, row := range rows {
		r.old, r.taker = append(r.old, row.state), append(r.taker, -1)
		if i >= len(from) {
			r.taker[i] = i
		}
	}
	for i, source := range from {
		if r.taker[source] < 0 {
			r.taker[source] = i
		}
	}
	// Each repeat of a row is paired with a row that nobody takes, and reuses its memory.
	dropped := -1
	for i, source := range from {
		if r.taker[source] == i {
			rows[i].state = r.old[source]
			continue
		}
		dropped += 1 + slices.Index(r.taker[dropped+1:], -1)
		rows[i].state = r.old[dropped]
		m.cut(&rows[i].state, 0)
		m.share(&rows[i].state, &r.old[source])
	}
	clear(r.old)
	return nil
}

// checkRows requires idle, distinct sequences of one manager.
func checkRows(rows []*Sequence) error {
	for i, row := range rows {
		if err := row.Idle(); err != nil {
			return fmt.Errorf("%w (row %d)", err, i)
		}
		if row.m != rows[0].m {
			return fmt.Errorf("%w: row %d belongs to another cache than row 0", ErrInvalid, i)
		}
	}
	var err error
	for i, row := range rows {
		if row.step != nil {
			err = fmt.Errorf("%w: row %d repeats an earlier sequence", ErrInvalid, i)
			break
		}
		row.step = &row.m.reorder.mark
	}
	for _, row := range rows {
		row.step = nil
	}
	return err
}
