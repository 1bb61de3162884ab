package scaling

import (
	"context"
	"errors"
	"fmt"

	"github.com/vkattn/vkattn/engine"
)

// ErrLocked means a locked meta was asked to move.
var ErrLocked = errors.New("scaling: the meta is locked")

// Meta is the scaling state of one tensor, on the host or on a device. Only one
// goroutine at a time may use it. Make one with [New] or [Load].
//
// A method with a context waits for the device when the meta is on one, and
// sees all the work that was submitted before it.
type Meta struct {
	// On a device only the type, the margin and the history's size are current.
	state  State
	memory *engine.Tensor // nil on the host
	group  Group
	locked bool
}

// New returns a meta on the host for data stored as t. Casts need E4M3, E5M2 or
// F16. F32 and BF16 have the range to do without a scale, so theirs resets to 1.
func New(t engine.DType, options ...Option) (*Meta, error) {
	m := &Meta{state: State{Type: t, Scale: 1, Inverse: 1, Amax: []float32{0}}}
	for i, option := range options {
		if option.apply == nil {
			return nil, invalid("option %d is a zero Option", i)
		}
		if err := option.apply(m); err != nil {
			return nil, err
		}
	}
	if err := m.state.check(); err != nil {
		return nil, err
	}
	return m, nil
}

// Type returns the type that the meta scales for.
func (m *Meta) Type() engine.DType { return m.state.Type }

// Group returns the group that rolls reduce over, or nil.
func (m *Meta) Group() Group { return m.group }

// Device returns the device that holds the state, or nil for the host.
func (m *Meta) Device() *engine.Device {
	if m.memory == nil {
		return nil
	}
	return m.memory.Device()
}

// Locked reports whether the meta is kept from moving.
func (m *Meta) Locked() bool { return m.locked }

// SetLocked keeps the meta where it is, or frees it to move. An owner whose
// recordings name the meta locks it. A lock does not freeze the scale.
func (m *Meta) SetLocked(locked bool) { m.locked = locked }

// State returns a copy of the current values.
func (m *Meta) State(ctx context.Context) (State, error) {
	if err := m.checkOpen(); err != nil {
		return State{}, err
	}
	state := m.state.clone()
	if m.memory != nil {
		if err := download(ctx, m.memory, &state); err != nil {
			return State{}, err
		}
	}
	return state, nil
}

// String is the text form of the current [State]. It waits for the device.
func (m *Meta) String() string {
	state, err := m.State(context.Background())
	if err != nil {
		return fmt.Sprintf("Meta(%v)", err)
	}
	return state.String()
}

// MoveTo moves the state to a device, or to the host if dev is nil. Recordings
// made before a move fail with [engine.ErrClosed].
func (m *Meta) MoveTo(ctx context.Context, dev *engine.Device) error {
	if err := m.checkOpen(); err != nil || dev == m.Device() {
		return err
	}
	if m.locked {
		return fmt.Errorf("%w on %s; call SetLocked(false) to move it", ErrLocked, placeName(m.Device()))
	}
	state, err := m.State(ctx)
	if err != nil {
		return err
	}
	return m.place(ctx, state, dev)
}

// Clone returns an independent meta in the same place, with the same values,
// lock and group.
func (m *Meta) Clone(ctx context.Context) (*Meta, error) {
	state, err := m.State(ctx)
	if err != nil {
		return nil, err
	}
	clone := &Meta{group: m.group, locked: m.locked}
	if err := clone.place(ctx, state, m.Device()); err != nil {
		return nil, err
	}
	return clone, nil
}

// CopyFrom takes the whole [State] of src, which may be anywhere but must have
// a history of the same size. The meta keeps its place, lock and group. If its
// type or margin changes, earlier recordings fail with [engine.ErrClosed].
func (m *Meta) CopyFrom(ctx context.Context, src *Meta) error {
	if err := m.checkCopy(src); err != nil {
		return err
	}
	state, err := src.State(ctx)
	if err != nil {
		return err
	}
	if m.memory != nil && m.sameSettings(src) {
		return m.memory.Upload(ctx, encodeState(state))
	}
	return m.place(ctx, state, m.Device())
}

// CacheScale returns the static scale for a KV cache of type cache, E4M3 or
// E5M2, that holds values like those the meta has seen. It follows vLLM's
// k_scale and v_scale: the cache stores x divided by it.
//
// The scale fits the largest amax in the history, less the margin. When rolls
// have emptied the history, it is the inverse that the last of them left.
func (m *Meta) CacheScale(ctx context.Context, cache engine.DType) (float32, error) {
	if cache != engine.E4M3 && cache != engine.E5M2 {
		return 0, invalid("a cache of %v has no scale; want e4m3 or e5m2", cache)
	}
	state, err := m.State(ctx)
	if err != nil {
		return 0, err
	}
	amax := largestMagnitude(state.Amax)
	switch {
	case !isFinite(amax):
		return 0, invalid("the meta has seen %v; calibrate on finite values", amax)
	case amax == 0 && (state.Counter == 0 || state.Type != cache):
		return 0, invalid("the meta's window holds only zeros; let it observe real values first")
	}
	state.reset(cache, amax)
	return state.Inverse, nil
}

// Close frees the meta's device memory, if it has any. Later calls fail with
// [engine.ErrClosed], but closing again does nothing.
func (m *Meta) Close() error {
	if m == nil {
		return nil
	}
	memory := m.memory
	m.memory, m.state.Amax = nil, nil
	if memory == nil {
		return nil
	}
	return memory.Close()
}

// place gives the meta a state, in new memory on dev or on the host.
func (m *Meta) place(ctx context.Context, state State, dev *engine.Device) error {
	var memory *engine.Tensor
	if dev != nil {
		var err error
		if memory, err = upload(ctx, dev, state); err != nil {
			return err
		}
	}
	if m.memory != nil {
		_ = m.memory.Close() // a device that refuses has already freed it
	}
	m.state, m.memory = state, memory
	return nil
}

func (m *Meta) historyLen() int { return len(m.state.Amax) }

// sameSettings compares the values that recordings take as constants.
func (m *Meta) sameSettings(other *Meta) bool {
	return m.state.Type == other.state.Type && m.state.Margin == other.state.Margin
}

func (m *Meta) checkOpen() error {
	switch {
	case m == nil:
		return invalid("the meta is nil")
	case m.historyLen() == 0:
		return fmt.Errorf("%w: scaling: the meta is closed, or was not made by New", engine.ErrClosed)
	}
	return nil
}

// checkPlace requires an open meta on dev, or on the host if dev is nil.
func (m *Meta) checkPlace(dev *engine.Device) error {
	if err := m.checkOpen(); err != nil || m.Device() == dev {
		return err
	}
	if dev == nil {
		return fmt.Errorf("%w: scaling: the meta is on %s; use its Record methods, or move it to the host",
			engine.ErrWrongDevice, placeName(m.Device()))
	}
	return fmt.Errorf("%w: scaling: the meta is on %s; call MoveTo with the recording's device",
		engine.ErrWrongDevice, placeName(m.Device()))
}

func (m *Meta) checkCopy(src *Meta) error {
	if err := errors.Join(m.checkOpen(), src.checkOpen()); err != nil {
		return err
	}
	if src.historyLen() != m.historyLen() {
		return invalid("cannot copy a window of %d into one of %d", src.historyLen(), m.historyLen())
	}
	return nil
}

// checkCast requires a meta on dev whose type has casts.
func (m *Meta) checkCast(dev *engine.Device) error {
	if err := m.checkPlace(dev); err != nil || isScaled(m.Type()) {
		return err
	}
	return invalid("a meta of type %v has no casts; want e4m3, e5m2 or f16", m.Type())
}

func placeName(dev *engine.Device) string {
	if dev == nil {
		return "the host"
	}
	return fmt.Sprintf("device %q", dev.Info().Name)
}
