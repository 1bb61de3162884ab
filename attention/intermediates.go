package attention

import (
	"errors"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

var (
	// ErrInitialized means that Intermediates must be reset before it is initialized again.
	ErrInitialized = errors.New("vkattn: the intermediates are already initialized")
	// ErrUninitialized means that Intermediates has no buffers yet.
	ErrUninitialized = errors.New("vkattn: the intermediates are not initialized")
)

// Intermediates is the scratch memory of attention that is split along the
// keys: each split's own output and log-sum-exp, which a reduction then merges.
//
// A recording leases its scratch until it is reset or closed. It gets the
// initialized buffers if they are free and large enough, and otherwise a spare
// pair that is kept for later recordings, so Initialize is optional. The kernels
// always store f32, whatever the buffers' type. Goroutines may share it.
type Intermediates struct {
	dev *engine.Device

	mu          sync.Mutex
	initialized *scratch
	all         []*scratch // the initialized pair, if any, is first
}

// A scratch is a pair of buffers, and a recording's lease on them.
type scratch struct {
	owner       *Intermediates
	output, lse *engine.Tensor
	leased      bool
	dropped     bool     // by Reset, while leased
	larger      *scratch // leased by the same recording, for a larger need
}

type sharedIntermediatesKey struct{}

// SharedIntermediates returns the device's own Intermediates, which is the same
// at every call.
func SharedIntermediates(dev *engine.Device) *Intermediates {
	return dev.Shared(sharedIntermediatesKey{}, func() any { return NewIntermediates(dev) }).(*Intermediates)
}

// NewIntermediates returns a private Intermediates, for Config.Intermediates.
func NewIntermediates(dev *engine.Device) *Intermediates { return &Intermediates{dev: dev} }

// Initialize allocates both buffers, with undefined contents. Heads counts query
// heads. Sizes may be zero; a zero dtype means f32.
func (m *Intermediates) Initialize(maxBatch, heads, maxSplits, headDim int, dtype engine.DType) error {
	if dtype == 0 {
		dtype = engine.F32
	}
	if !dtype.IsFloat() {
		return invalid("intermediates of type %v, want a float type", dtype)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.initialized != nil {
		return ErrInitialized
	}
	s, err := m.allocate(dtype, []int{maxBatch, heads, maxSplits, headDim}, []int{maxBatch, heads, maxSplits})
	if err != nil {
		return err
	}
	m.initialized, m.all = s, slices.Insert(m.all, 0, s)
	return nil
}

// Initialized reports whether Initialize has been called since the last Reset.
func (m *Intermediates) Initialized() bool {
	_, err := m.buffers()
	return err == nil
}

// MidOutput returns the splits' outputs: [maxBatch, heads, maxSplits, headDim].
func (m *Intermediates) MidOutput() (*engine.Tensor, error) {
	s, err := m.buffers()
	return s.output, err
}

// MidOutputLSE returns the splits' log-sum-exps: [maxBatch, heads, maxSplits].
func (m *Intermediates) MidOutputLSE() (*engine.Tensor, error) {
	s, err := m.buffers()
	return s.lse, err
}

func (m *Intermediates) buffers() (scratch, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.initialized == nil {
		return scratch{}, ErrUninitialized
	}
	return scratch{output: m.initialized.output, lse: m.initialized.lse}, nil
}

// Reset frees every buffer, a leased one when its lease ends, and allows
// Initialize again.
func (m *Intermediates) Reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.all {
		if s.dropped = true; !s.leased {
			s.free()
		}
	}
	m.initialized, m.all = nil, nil
}

func (m *Intermediates) allocate(dtype engine.DType, outputShape, lseShape []int) (*scratch, error) {
	output, err := m.dev.NewTensor(dtype, outputShape...)
	if err != nil {
		return nil, err
	}
	lse, err := m.dev.NewTensor(dtype, lseShape...)
	if err != nil {
		return nil, errors.Join(err, output.Close())
	}
	return &scratch{owner: m, output: output, lse: lse}, nil
}

// lease returns memory for rows partial results of dim elements, which all of
// rec's commands share.
func (m *Intermediates) lease(rec *engine.Recording, rows, dim int) (output, lse engine.Range, err error) {
	outputBytes, lseBytes := int64(rows)*int64(dim)*4, int64(rows)*4
	fits := func(s *scratch) bool { return s.output.Bytes() >= outputBytes && s.lse.Bytes() >= lseBytes }

	s, _ := rec.Held(m).(*scratch)
	for s != nil && !fits(s) && s.larger != nil {
		s = s.larger
	}
	if smaller := s; s == nil || !fits(s) {
		if s, err = m.take(rows, dim, fits); err != nil {
			return output, lse, err
		}
		if smaller != nil {
			smaller.larger = s
		} else {
			rec.Hold(m, s)
		}
	}
	return s.output.Range().Sub(0, outputBytes), s.lse.Range().Sub(0, lseBytes), nil
}

func (m *Intermediates) take(rows, dim int, fits func(*scratch) bool) (*scratch, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.all, func(s *scratch) bool { return !s.leased && fits(s) })
	if i < 0 {
		// The new pair replaces a spare that was too small, and is large enough
		// for it too. Doubling keeps a growing context from reallocating often.
		rows = kernel.CeilPow2(rows)
		elements := rows * dim
		if small := slices.IndexFunc(m.all, func(s *scratch) bool { return !s.leased && s != m.initialized }); small >= 0 {
			rows, elements = max(rows, m.all[small].lse.Len()), max(elements, m.all[small].output.Len())
			m.all[small].free()
			m.all = slices.Delete(m.all, small, small+1)
		}
		s, err := m.allocate(engine.F32, []int{elements}, []int{rows})
		if err != nil {
			return nil, err
		}
		i, m.all = len(m.all), append(m.all, s)
	}
	m.all[i].leased = true
	return m.all[i], nil
}

// Release implements engine.Lease.
func (s *scratch) Release() {
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	for next := s; next != nil; {
		if next.leased = false; next.dropped {
			next.free()
		}
		next.larger, next = nil, next.larger
	}
}

// free ignores errors: closing fails only if the memory is already gone.
func (s *scratch) free() { _, _ = s.output.Close(), s.lse.Close() }
