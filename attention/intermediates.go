package attention

import (
	"errors"

	"github.com/vkattn/vkattn/attention/internal/scratch"
	"github.com/vkattn/vkattn/engine"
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
type Intermediates struct{ pool scratch.Pool }

type sharedIntermediatesKey struct{}

// SharedIntermediates returns the device's own Intermediates, which is the same
// at every call.
func SharedIntermediates(dev *engine.Device) *Intermediates {
	return dev.Shared(sharedIntermediatesKey{}, func() any { return NewIntermediates(dev) }).(*Intermediates)
}

// NewIntermediates returns a private Intermediates, for Config.Intermediates.
func NewIntermediates(dev *engine.Device) *Intermediates {
	return &Intermediates{scratch.Pool{Device: dev}}
}

// Initialize allocates both buffers, with undefined contents. Heads counts query
// heads. Sizes may be zero; a zero dtype means f32.
func (m *Intermediates) Initialize(maxBatch, heads, maxSplits, headDim int, dtype engine.DType) error {
	if dtype == 0 {
		dtype = engine.F32
	}
	if !dtype.IsFloat() {
		return invalid("intermediates of type %v, want a float type", dtype)
	}
	given, err := m.pool.Give(dtype, []int{maxBatch, heads, maxSplits, headDim}, []int{maxBatch, heads, maxSplits})
	if !given {
		return ErrInitialized
	}
	return err
}

// Initialized reports whether Initialize has been called since the last Reset.
func (m *Intermediates) Initialized() bool {
	_, err := m.MidOutput()
	return err == nil
}

// MidOutput returns the splits' outputs: [maxBatch, heads, maxSplits, headDim].
func (m *Intermediates) MidOutput() (*engine.Tensor, error) {
	output, _ := m.pool.Given()
	return initialized(output)
}

// MidOutputLSE returns the splits' log-sum-exps: [maxBatch, heads, maxSplits].
func (m *Intermediates) MidOutputLSE() (*engine.Tensor, error) {
	_, lse := m.pool.Given()
	return initialized(lse)
}

func initialized(t *engine.Tensor) (*engine.Tensor, error) {
	if t == nil {
		return nil, ErrUninitialized
	}
	return t, nil
}

// Reset frees every buffer, a leased one when its lease ends, and allows
// Initialize again.
func (m *Intermediates) Reset() { m.pool.Reset() }
