package scaling

import (
	"context"
	"flag"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

const testdata = "../testdata"

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides it
	enginetest.Main(m)
}

func infinity() float32 { return float32(math.Inf(1)) }
func nan() float32      { return math.Float32frombits(0x7fc00000) }

// newMeta makes a meta on dev, or on the host if dev is nil.
func newMeta(tb testing.TB, dev *engine.Device, dtype engine.DType, options ...Option) *Meta {
	tb.Helper()
	m, err := New(dtype, options...)
	require.NoError(tb, err)
	require.NoError(tb, m.MoveTo(tb.Context(), dev))
	tb.Cleanup(func() { assert.NoError(tb, m.Close()) })
	return m
}

func stateOf(t require.TestingT, m *Meta) State {
	state, err := m.State(context.Background())
	require.NoError(t, err)
	return state
}

func bitsOf(values ...float32) []uint32 {
	bits := make([]uint32, len(values))
	for i, x := range values {
		bits[i] = math.Float32bits(x)
	}
	return bits
}

// requireState compares bits, so that NaN equals NaN.
func requireState(t require.TestingT, want State, m *Meta) {
	flat := func(s State) []any {
		return []any{s.Type, s.Margin, bitsOf(s.Scale, s.Inverse), bitsOf(s.Amax...), s.Counter}
	}
	got := stateOf(t, m)
	require.Equal(t, flat(want), flat(got), "want %v %v, got %v %v", want, want.Amax, got, got.Amax)
}

func bytesOf(t require.TestingT, tensor *engine.Tensor) []byte {
	data := make([]byte, tensor.Bytes())
	require.NoError(t, tensor.Download(context.Background(), data))
	return data
}

func submit(dev *engine.Device, record func(*engine.Recording)) error {
	rec := dev.Record()
	defer func() { _ = rec.Close() }()
	record(rec)
	return rec.Submit(context.Background())
}

// A site runs a meta's operations on the host or, with a device, through recordings.
type site struct {
	*testing.T
	dev *engine.Device
}

func onHostAndDevice(t *testing.T, test func(site)) {
	t.Run("host", func(t *testing.T) { test(site{t, nil}) })
	t.Run("device", func(t *testing.T) { test(site{t, enginetest.Device(t)}) })
}

func (s site) meta(dtype engine.DType, options ...Option) *Meta {
	return newMeta(s.T, s.dev, dtype, options...)
}

func (s site) run(host func() error, record func(*engine.Recording)) {
	s.Helper()
	if s.dev == nil {
		require.NoError(s, host())
	} else {
		require.NoError(s, submit(s.dev, record))
	}
}

func (s site) tensor(dtype engine.DType, values []float32, length int) *engine.Tensor {
	return enginetest.Tensor(s.T, s.dev, dtype, values, length)
}

func (s site) encode(ctx context.Context, m *Meta, values ...float32) []byte {
	s.Helper()
	if s.dev == nil {
		data := make([]byte, len(values)*m.Type().Size())
		require.NoError(s, m.Encode(ctx, data, values))
		return data
	}
	dst, src := s.tensor(m.Type(), nil, len(values)), s.tensor(engine.F32, values, len(values))
	s.run(nil, func(rec *engine.Recording) { m.RecordEncode(ctx, rec, dst, src) })
	return bytesOf(s, dst)
}

func (s site) decode(m *Meta, data []byte) []float32 {
	s.Helper()
	values := make([]float32, len(data)/m.Type().Size())
	if s.dev == nil {
		require.NoError(s, m.Decode(values, data))
		return values
	}
	dst, src := s.tensor(engine.F32, nil, len(values)), s.tensor(m.Type(), nil, len(values))
	require.NoError(s, src.Upload(s.Context(), data))
	s.run(nil, func(rec *engine.Recording) { m.RecordDecode(rec, dst, src) })
	return enginetest.Floats(s.T, dst)
}

func (s site) observe(m *Meta, values ...float32) {
	s.run(func() error { return m.Observe(values) },
		func(rec *engine.Recording) { m.RecordObserve(rec, s.tensor(engine.F32, values, len(values))) })
}

func (s site) roll(m *Meta)  { s.run(func() error { return m.Roll(s.Context()) }, m.RecordRoll) }
func (s site) reset(m *Meta) { s.run(m.Reset, m.RecordReset) }

func (s site) resetFor(m *Meta, dtype engine.DType) {
	s.run(func() error { return m.ResetFor(dtype) }, func(rec *engine.Recording) { m.RecordResetFor(rec, dtype) })
}

// expect checks the scale, its inverse, the counter and the window.
func (s site) expect(m *Meta, scale float32, counter uint32, amax ...float32) {
	s.Helper()
	requireState(s, State{m.Type(), m.state.Margin, scale, 1 / scale, amax, counter}, m)
}
