// Package scratch lends recordings the memory for attention's partial results.
package scratch

import (
	"errors"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// A Pool owns pairs of buffers, and lends each to one recording at a time.
// Goroutines may share it.
type Pool struct {
	Device *engine.Device

	mu    sync.Mutex
	given *pair   // the one whose shape the user chose, if any
	all   []*pair // given is first
}

// A pair holds partial outputs and their log-sum-exps.
type pair struct {
	pool        *Pool
	output, lse *engine.Tensor
	leased      bool
	dropped     bool // by Reset, while leased
}

// Give adds a pair of the user's shapes, which is lent first and never replaced.
// It reports false if there is one already.
func (p *Pool) Give(dtype engine.DType, outputShape, lseShape []int) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.given != nil {
		return false, nil
	}
	given, err := p.allocate(dtype, outputShape, lseShape)
	if err == nil {
		p.given, p.all = given, slices.Insert(p.all, 0, given)
	}
	return true, err
}

// Given returns the buffers of Give, or nils.
func (p *Pool) Given() (output, lse *engine.Tensor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.given == nil {
		return nil, nil
	}
	return p.given.output, p.given.lse
}

// Reset frees every pair, a leased one when its lease ends.
func (p *Pool) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.all {
		b.dropped = true
		if !b.leased {
			b.free()
		}
	}
	p.given, p.all = nil, nil
}

func (p *Pool) allocate(dtype engine.DType, outputShape, lseShape []int) (*pair, error) {
	output, err := p.Device.NewTensor(dtype, outputShape...)
	if err != nil {
		return nil, err
	}
	lse, err := p.Device.NewTensor(dtype, lseShape...)
	if err != nil {
		return nil, errors.Join(err, output.Close())
	}
	return &pair{pool: p, output: output, lse: lse}, nil
}

func (p *Pool) lease(rows, dim int) (*pair, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.all, func(b *pair) bool { return !b.leased && b.holds(rows, dim) })
	if i < 0 {
		// The new pair replaces a spare that was too small, and is large enough
		// for it too. Doubling keeps a growing context from reallocating often.
		rows = kernel.CeilPow2(rows)
		elements := rows * dim
		if small := slices.IndexFunc(p.all, func(b *pair) bool { return !b.leased && b != p.given }); small >= 0 {
			rows, elements = max(rows, p.all[small].lse.Len()), max(elements, p.all[small].output.Len())
			p.all[small].free()
			p.all = slices.Delete(p.all, small, small+1)
		}
		b, err := p.allocate(engine.F32, []int{elements}, []int{rows})
		if err != nil {
			return nil, err
		}
		i, p.all = len(p.all), append(p.all, b)
	}
	p.all[i].leased = true
	return p.all[i], nil
}

func (b *pair) holds(rows, dim int) bool {
	return b.output.Bytes() >= 4*int64(rows)*int64(dim) && b.lse.Bytes() >= 4*int64(rows)
}

func (b *pair) release() {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.leased = false
	if b.dropped {
		b.free()
	}
}

// free ignores errors: closing fails only if the memory is already gone.
func (b *pair) free() { _, _ = b.output.Close(), b.lse.Close() }

// Leases are the pairs that one recording holds. The zero value has none.
type Leases struct{ pairs []*pair }

// Take returns memory for rows partial results of dim floats. All of the
// recording's commands share it.
func (l *Leases) Take(from *Pool, rows, dim int) (output, lse engine.Range, err error) {
	i := slices.IndexFunc(l.pairs, func(b *pair) bool { return b.pool == from && b.holds(rows, dim) })
	if i < 0 {
		b, err := from.lease(rows, dim)
		if err != nil {
			return output, lse, err
		}
		i, l.pairs = len(l.pairs), append(l.pairs, b)
	}
	b := l.pairs[i]
	return b.output.Range().Sub(0, 4*int64(rows)*int64(dim)), b.lse.Range().Sub(0, 4*int64(rows)), nil
}

// Release ends every lease.
func (l *Leases) Release() {
	for _, b := range l.pairs {
		b.release()
	}
	clear(l.pairs)
	l.pairs = l.pairs[:0]
}
