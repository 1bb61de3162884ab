package paged

import "github.com/vkattn/vkattn/internal/blocks"

// Sequence is a list of tokens in a cache. It is in at most one open batch, and
// cannot be forked, shortened, reordered, exported or saved while it is.
// Goroutines may share it.
type Sequence struct {
	cache *Cache
	list  *blocks.Sequence
}

// Extent is what one sequence adds to a batch. It is a plain value.
type Extent struct {
	seq             *Sequence
	tokens, queries int
	ids             []int32
}

// Tokens returns an extent of n new tokens. Their ids are unknown, so [Cache.Match]
// will find neither them nor any token after them.
func (s *Sequence) Tokens(n int) Extent { return Extent{seq: s, tokens: n, queries: n} }

// IDs returns an extent of len(ids) new tokens. Once committed, the blocks that
// they fill can be found by [Cache.Match]. Append copies the ids.
//
// The ids must determine the keys and values. [Batch.Commit] withholds the tokens
// for which it can tell that they do not.
func (s *Sequence) IDs(ids []int32) Extent {
	return Extent{seq: s, tokens: len(ids), queries: len(ids), ids: ids}
}

// Queries returns the extent with n queries instead of one for each new token.
// They take the sequence's last n positions. Tokens(0).Queries(n) only reads,
// as cross-attention does.
func (e Extent) Queries(n int) Extent {
	e.queries = n
	return e
}

// locked runs f under the cache's lock, if the sequence belongs to an open cache.
func (s *Sequence) locked(f func() error) error {
	if s == nil || s.cache == nil {
		return invalid("no sequence: make one with NewSequence or Match")
	}
	if err := s.cache.usable(); err != nil {
		return err
	}
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	return translate(f())
}

// Len returns the number of committed tokens.
func (s *Sequence) Len() int {
	if s == nil || s.cache == nil {
		return 0
	}
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	return s.list.Len()
}

// Fork returns a second sequence with the same tokens. It takes no block and
// copies no data.
func (s *Sequence) Fork() (*Sequence, error) {
	var child *Sequence
	err := s.locked(func() error {
		list, err := s.list.Fork()
		if err == nil {
			child = &Sequence{s.cache, list}
		}
		return err
	})
	return child, err
}

// Truncate keeps the first n tokens, 0 <= n <= Len. It returns [ErrReleased] if
// the window of the next token would need released blocks, and [ErrRecurrent] if
// there is no snapshot of the state: see [Sequence.LastSnapshot]. Truncating to 0 always works.
func (s *Sequence) Truncate(n int) error {
	return s.locked(func() error { return s.list.Truncate(n) })
}

// Free gives the sequence's blocks back: at once, or when its open batch ends.
// Any later use returns [ErrFreed].
func (s *Sequence) Free() error {
	return s.locked(func() error { return s.list.Free() })
}
