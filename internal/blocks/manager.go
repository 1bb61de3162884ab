// Package blocks is the bookkeeping of the paged KV cache: which block holds
// which tokens of which sequence. It knows no device and moves no data.
//
// Nothing here is safe for concurrent use.
package blocks

import (
	"errors"
	"fmt"
	"math"
)

// Limits that keep every position and slot within an int32.
const (
	MaxBlockSize = 1024          // tokens in a block
	MaxTokens    = 1 << 30       // tokens in a sequence
	MaxSlots     = math.MaxInt32 // blocks times block size, in one group
)

// Every error of this package matches one of these.
var (
	ErrInvalid     = errors.New("vkattn: invalid argument")
	ErrLimit       = errors.New("vkattn: limit exceeded")
	ErrOutOfBlocks = errors.New("vkattn: out of KV blocks")
	ErrFreed       = errors.New("vkattn: sequence is freed")
	ErrBusy        = errors.New("vkattn: in use by an open batch")
	ErrReleased    = errors.New("vkattn: tokens have left the sliding window")
	ErrRecurrent   = errors.New("vkattn: a recurrent state cannot give tokens back")
	ErrHostFull    = errors.New("vkattn: the host tier is full")
)

// Group describes the layers that share a block table. Each group numbers its
// blocks from 0.
type Group struct {
	Blocks int // size of the pool
	Window int // keys that a query sees; 0 is full attention
}

// Manager owns the pools that sequences draw their blocks from.
type Manager struct {
	blockSize int
	pools     []pool
	states    *pool // nil without recurrent layers
	host      hostTier
	lookedUp  int64
	hit       int64

	unnamedSnapshots uint64 // ever made; the count is the key of the last

	hashInput []byte // scratch of link
	reorder   reorderScratch
}

// New returns a manager whose blocks are all free.
func New(blockSize int, groups []Group) (*Manager, error) {
	if err := Check(blockSize, groups); err != nil {
		return nil, err
	}
	m := &Manager{blockSize: blockSize, pools: make([]pool, len(groups))}
	for i, g := range groups {
		m.pools[i] = newPool(g, i, &m.host)
	}
	return m, nil
}

// Check returns the error that New would, without allocating the pools.
func Check(blockSize int, groups []Group) error {
	if blockSize < 1 || blockSize > MaxBlockSize {
		return fmt.Errorf("%w: block size %d, want 1 to %d", ErrInvalid, blockSize, MaxBlockSize)
	}
	if len(groups) == 0 {
		return fmt.Errorf("%w: no group of layers", ErrInvalid)
	}
	for _, g := range groups {
		switch {
		case g.Blocks < 1:
			return fmt.Errorf("%w: a pool of %d blocks, want at least 1", ErrInvalid, g.Blocks)
		case g.Blocks > MaxSlots/blockSize:
			return fmt.Errorf("%w: a pool of %d blocks of %d tokens, at most %d blocks can be addressed",
				ErrLimit, g.Blocks, blockSize, MaxSlots/blockSize)
		case g.Window < 0:
			return fmt.Errorf("%w: window %d, want 0 (full attention) or more", ErrInvalid, g.Window)
		}
	}
	return nil
}

// Usage counts blocks. Total is Used + Cached + Free.
type Usage struct {
	Total  int
	Used   int // held by at least one sequence
	Shared int // the part of Used that is held more than once
	Cached int // held by none, but kept for prefix reuse until evicted
	Free   int
}

// Stats is the usage summed over the groups, and the record of Match.
type Stats struct {
	Usage
	Host          HostUsage
	LookedUp, Hit int64 // tokens
}

// Usage returns the counts of one group.
func (m *Manager) Usage(group int) Usage { return m.pools[group].usage }

// Block returns how often a block is held, and whether it is kept only for Match.
func (m *Manager) Block(group, id int) (holders int, cached bool) {
	b := &m.pools[group].blocks[id]
	return int(b.refs), b.refs == 0 && b.offered
}

// Stats returns the counts of all groups. Its cost does not depend on their size.
func (m *Manager) Stats() Stats {
	s := Stats{Host: m.host.usage, LookedUp: m.lookedUp, Hit: m.hit}
	for i := range m.pools {
		u := m.pools[i].usage
		s.Total += u.Total
		s.Used += u.Used
		s.Shared += u.Shared
		s.Cached += u.Cached
		s.Free += u.Free
	}
	return s
}

// span returns how many blocks hold positions [0, tokens).
func (m *Manager) span(tokens int) int { return (tokens + m.blockSize - 1) / m.blockSize }

func (m *Manager) outOfBlocks(group, need int) error {
	p := &m.pools[group]
	layers := ""
	if p.window > 0 {
		layers = fmt.Sprintf(" for the layers with window %d", p.window)
	}
	return fmt.Errorf("%w: %d needed%s, %d of %d available", ErrOutOfBlocks, need, layers, p.available(), p.usage.Total)
}
