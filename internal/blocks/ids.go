package blocks

import "fmt"

// SetIDs gives an entry of the open step the ids of its new tokens, in place of any that it had.
func (s *Step) SetIDs(entry int, ids []int32) error {
	if err := s.canAmend(entry); err != nil {
		return err
	}
	e := &s.entries[entry]
	if len(ids) != e.added {
		return fmt.Errorf("%w: entry %d has %d ids for %d tokens", ErrInvalid, entry, len(ids), e.added)
	}
	if len(e.seq.ids) == e.seen {
		e.ids = len(s.ids)
		s.ids = append(s.ids, ids...)
	}
	return nil
}
