package scaling

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/floats"
)

// Encode scales src and stores it in dst as the meta's type, little-endian. The
// cast is in time or delayed, as [State.InTime] says for ctx.
//
// Like Decode, Observe, Reset and Roll, it needs the meta on the host.
func (m *Meta) Encode(ctx context.Context, dst []byte, src []float32) error {
	if err := m.checkHostCast(len(src), len(dst)); err != nil {
		return err
	}
	if m.state.InTime(ctx) {
		m.state.Amax[0] = largestMagnitude(src)
		m.state.reset(m.Type(), m.state.Amax[0])
	} else {
		m.observe(src)
	}
	for i, x := range src {
		if isFinite(x) {
			x *= m.state.Scale
		}
		store(m.Type(), dst, i, x)
	}
	return nil
}

// Decode reads src as the meta's type and multiplies it by the inverse.
func (m *Meta) Decode(dst []float32, src []byte) error {
	if err := m.checkHostCast(len(dst), len(src)); err != nil {
		return err
	}
	for i := range dst {
		dst[i] = unscale(load(m.Type(), src, i), m.state.Inverse)
	}
	return nil
}

// Observe raises the newest amax to the largest magnitude among values, as a
// delayed cast does. The scale stays as it is.
func (m *Meta) Observe(values []float32) error {
	if err := m.checkPlace(nil); err != nil {
		return err
	}
	m.observe(values)
	return nil
}

// Reset sets the scale from the newest amax alone. An amax that is zero or not
// finite leaves it as it is.
func (m *Meta) Reset() error {
	if err := m.checkOpen(); err != nil {
		return err
	}
	return m.ResetFor(m.Type())
}

// ResetFor is Reset for the range of type t. The meta keeps its own type.
func (m *Meta) ResetFor(t engine.DType) error {
	if err := m.checkPlace(nil); err != nil {
		return err
	}
	if err := checkType(t); err != nil {
		return err
	}
	m.state.reset(t, m.state.Amax[0])
	return nil
}

// Roll ends a step. In this order it:
//
//  1. replaces the newest amax with 0 if it is not finite;
//  2. raises it to the largest in the meta's group, waiting for the others;
//  3. sets the scale from the largest amax in the history;
//  4. drops the oldest amax and starts a new one at 0;
//  5. counts the roll, or zeroes the counter if step 1 replaced anything.
func (m *Meta) Roll(ctx context.Context) error {
	if err := m.checkPlace(nil); err != nil {
		return err
	}
	newest, err := agree(ctx, m.group, m.state.Amax[0])
	if err != nil {
		return err
	}
	m.state.roll(newest)
	return nil
}

func (m *Meta) observe(values []float32) {
	m.state.Amax[0] = largestMagnitude([]float32{m.state.Amax[0], largestMagnitude(values)})
}

func (m *Meta) checkHostCast(values, bytes int) error {
	if err := m.checkCast(nil); err != nil {
		return err
	}
	if want := values * m.Type().Size(); bytes != want {
		return invalid("%d values take %d bytes as %v, but the byte slice has %d", values, want, m.Type(), bytes)
	}
	return nil
}

// largestMagnitude is NaN if any value is, and 0 if there are none.
func largestMagnitude(values []float32) float32 {
	var peak uint32
	for _, x := range values {
		peak = max(peak, math.Float32bits(x)&magnitudeMask)
	}
	if peak > infinityBits {
		peak = nanBits
	}
	return math.Float32frombits(peak)
}

// unscale returns x*inverse. A subnormal product is first rounded to 24 bits,
// as it is on devices, which cannot be trusted to multiply into that range.
// Only an inverse that is not a power of two can tell the difference.
func unscale(x, inverse float32) float32 {
	const lift = 0x1p64
	if !isFinite(x) {
		return x
	}
	exact := float64(x) * float64(inverse)
	if math.Abs(exact) < minScale {
		return float32(exact*lift) / lift
	}
	return x * inverse
}

func store(t engine.DType, data []byte, i int, x float32) {
	switch t {
	case engine.E4M3:
		data[i] = floats.E4M3(x)
	case engine.E5M2:
		data[i] = floats.E5M2(x)
	default:
		binary.LittleEndian.PutUint16(data[2*i:], floats.F16(x))
	}
}

func load(t engine.DType, data []byte, i int) float32 {
	switch t {
	case engine.E4M3:
		return floats.FromE4M3(data[i])
	case engine.E5M2:
		return floats.FromE5M2(data[i])
	default:
		return floats.FromF16(binary.LittleEndian.Uint16(data[2*i:]))
	}
}
