package paged

import (
	"errors"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
)

// Errors of the cache. Bad arguments match [engine.ErrInvalid] or
// [engine.ErrLimit], and the use of a closed cache [engine.ErrClosed].
var (
	// ErrOutOfBlocks means that the pool of blocks, or of states, is full. Free or swap out a sequence and retry.
	ErrOutOfBlocks = blocks.ErrOutOfBlocks
	// ErrFreed means that the sequence was freed or swapped out.
	ErrFreed = blocks.ErrFreed
	// ErrBusy means that a batch must be committed or aborted first.
	ErrBusy = blocks.ErrBusy
	// ErrReleased means that the call needs tokens that have left a sliding window.
	ErrReleased = blocks.ErrReleased
	// ErrRecurrent means that the call would take tokens out of a recurrent state.
	ErrRecurrent = blocks.ErrRecurrent
	// ErrHostFull means that the blocks to offload take more than Config.HostBytes.
	ErrHostFull = blocks.ErrHostFull

	// ErrDamaged means that a saved sequence is cut short or altered, or is not one at all.
	ErrDamaged = errors.New("vkattn: damaged saved sequence")
	// ErrVersion means that a saved sequence is in a newer format.
	ErrVersion = errors.New("vkattn: saved sequence has an unknown version")
	// ErrMismatch means that a saved sequence does not fit the cache: see [Cache.Restore].
	ErrMismatch = errors.New("vkattn: saved sequence does not fit this cache")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))
}

func stale(format string, args ...any) error {
	return fmt.Errorf("%w: %s", engine.ErrStale, fmt.Sprintf(format, args...))
}

// kindError makes an error of the bookkeeping, which knows no engine, match one
// of the engine's.
type kindError struct {
	error
	kind error
}

func (e kindError) Unwrap() error { return e.kind }

func translate(err error) error {
	switch {
	case errors.Is(err, blocks.ErrInvalid):
		return kindError{err, engine.ErrInvalid}
	case errors.Is(err, blocks.ErrLimit):
		return kindError{err, engine.ErrLimit}
	}
	return err
}
