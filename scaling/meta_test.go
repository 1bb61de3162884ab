package scaling

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

func TestNewRefusesBadSettings(t *testing.T) {
	for want, option := range map[string]Option{
		"window is 0":               Window(0),
		"window is -1":              Window(-1),
		"want 1 to 65536":           Window(MaxWindow + 1),
		"window is 0,":              History(),
		"margin is -1":              Margin(-1),
		"margin is 127":             Margin(MaxMargin + 1),
		"scale is 0":                Scale(0),
		"scale is -2":               Scale(-2),
		"scale is NaN":              Scale(nan()),
		"scale is 1e-40":            Scale(1e-40),
		"inverse is +Inf":           Inverse(infinity()),
		"amax[0] is -1":             History(-1),
		"amax[1] is +Inf":           History(1, infinity()),
		"option 0 is a zero Option": {},
		"inverse is -0.25":          Inverse(-0.25),
	} {
		_, err := New(engine.E4M3, option)
		require.ErrorIs(t, err, engine.ErrInvalid, want)
		require.ErrorContains(t, err, want)
	}
	for _, dtype := range []engine.DType{0, engine.I32, engine.U8, 99} {
		_, err := New(dtype)
		require.ErrorContains(t, err, "is not a float")
	}
}

func TestTextForm(t *testing.T) {
	onHostAndDevice(t, func(s site) {
		m := s.meta(engine.E5M2, Inverse(0.25), History(1, 7.5, 0))
		assert.Equal(s, "Meta(type=e5m2, scale=4, inverse=0.25, amax=7.5, window=3)", m.String())
	})
}

func TestCloneAndCopy(t *testing.T) {
	group, err := NewLocalGroup(1)
	require.NoError(t, err)
	onHostAndDevice(t, func(s site) {
		ctx, m := s.Context(), s.meta(engine.E4M3, History(3, 0), Margin(1), InGroup(group))
		m.SetLocked(true)
		s.roll(m) // a lock does not freeze the scale
		want := State{engine.E4M3, 1, 64, 1.0 / 64, []float32{0, 3}, 1}

		clone, err := m.Clone(ctx)
		require.NoError(s, err)
		assert.True(s, clone.Locked() && clone.Group() == Group(group) && clone.Device() == s.dev)
		copied := s.meta(engine.F16, Window(2))
		require.NoError(s, copied.CopyFrom(ctx, m))
		assert.True(s, !copied.Locked() && copied.Group() == nil && copied.Device() == s.dev)

		s.observe(m, 1000)
		stateOf(s, clone).Amax[1] = 5
		requireState(s, want, clone)
		requireState(s, want, copied)

		require.ErrorContains(s, copied.CopyFrom(ctx, s.meta(engine.E5M2)), "a window of 1 into one of 2")
		require.ErrorIs(s, copied.CopyFrom(ctx, nil), engine.ErrInvalid)
		requireState(s, want, copied)
		require.NoError(s, copied.CopyFrom(ctx, newMeta(s.T, nil, engine.E4M3, History(9, 8), Margin(1))))
		s.expect(copied, 1, 0, 9, 8)
		require.NoError(s, clone.Close())
	})
}

func TestMoving(t *testing.T) {
	ctx, first, second := t.Context(), enginetest.Device(t), enginetest.Open(t, engine.Options{})
	m := newMeta(t, first, engine.E4M3, History(3, 0))
	rec := first.Record()
	defer func() { assert.NoError(t, rec.Close()) }()
	m.RecordRoll(rec)
	require.NoError(t, rec.Submit(ctx))

	m.SetLocked(true)
	require.NoError(t, m.MoveTo(ctx, first))
	require.ErrorIs(t, m.MoveTo(ctx, second), ErrLocked)
	require.Same(t, first, m.Device())

	m.SetLocked(false)
	for _, dev := range []*engine.Device{second, nil, first} {
		require.NoError(t, m.MoveTo(ctx, dev))
		require.Same(t, dev, m.Device())
		site{T: t}.expect(m, 128, 1, 0, 3)
	}
	require.ErrorIs(t, rec.Submit(ctx), engine.ErrClosed, "the recording names the old memory")

	require.NoError(t, second.Close())
	require.ErrorIs(t, m.MoveTo(ctx, second), engine.ErrClosed)
	site{T: t}.expect(m, 128, 1, 0, 3)
}

func TestBadHostCallsChangeNothing(t *testing.T) {
	ctx, m := t.Context(), newMeta(t, nil, engine.F16, History(2))
	require.ErrorContains(t, m.Encode(ctx, make([]byte, 3), []float32{8, 9}), "2 values take 4 bytes as f16")
	require.ErrorIs(t, m.Decode(make([]float32, 1), nil), engine.ErrInvalid)
	require.ErrorContains(t, m.ResetFor(engine.I32), "i32 is not a float")
	site{T: t}.expect(m, 1, 0, 2)
	require.ErrorContains(t, newMeta(t, nil, engine.BF16).Encode(ctx, nil, nil), "has no casts")

	require.NoError(t, m.Close())
	onDevice := newMeta(t, enginetest.Device(t), engine.F16)
	for _, test := range []struct {
		m    *Meta
		want error
	}{{m, engine.ErrClosed}, {&Meta{}, engine.ErrClosed}, {nil, engine.ErrInvalid}, {onDevice, engine.ErrWrongDevice}} {
		for _, err := range []error{
			test.m.Encode(ctx, nil, nil), test.m.Decode(nil, nil), test.m.Observe(nil), test.m.Reset(), test.m.Roll(ctx),
		} {
			require.ErrorIs(t, err, test.want)
		}
	}
	require.ErrorIs(t, m.Save(ctx, io.Discard), engine.ErrClosed)
	assert.Contains(t, m.String(), "closed")
}

func TestBadRecordingsChangeNothing(t *testing.T) {
	type recording = *engine.Recording
	s := site{t, enginetest.Device(t)}
	ctx, m, half := t.Context(), s.meta(engine.E4M3, History(2)), s.meta(engine.F16)
	values, codes := s.tensor(engine.F32, []float32{5, 6, 7}, 3), s.tensor(engine.E4M3, []float32{1, 1, 1}, 3)
	halves, closed := s.tensor(engine.F16, nil, 3), s.tensor(engine.E4M3, nil, 3)
	require.NoError(t, closed.Close())
	foreign := enginetest.Tensor(t, enginetest.Open(t, engine.Options{}), engine.F32, nil, 3)

	for _, test := range []struct {
		kind   error
		text   string
		record func(recording)
	}{
		{engine.ErrInvalid, "dst is nil", func(r recording) { m.RecordEncode(ctx, r, nil, values) }},
		{engine.ErrInvalid, "dst is f16[3], want the meta's type e4m3", func(r recording) { m.RecordEncode(ctx, r, halves, values) }},
		{engine.ErrInvalid, "dst is e4m3[3], want f32", func(r recording) { m.RecordDecode(r, codes, codes) }},
		{engine.ErrInvalid, "as many elements", func(r recording) { m.RecordDecode(r, s.tensor(engine.F32, nil, 4), codes) }},
		{engine.ErrInvalid, "overlap", func(r recording) { half.RecordEncode(ctx, r, halves, halves) }},
		{engine.ErrInvalid, "values is i32[2]", func(r recording) { m.RecordObserve(r, s.tensor(engine.I32, nil, 2)) }},
		{engine.ErrInvalid, "not a float", func(r recording) { m.RecordResetFor(r, engine.U8) }},
		{engine.ErrInvalid, "has no casts", func(r recording) { s.meta(engine.F32).RecordDecode(r, halves, values) }},
		{engine.ErrInvalid, "use CopyFrom", func(r recording) { m.RecordCopyFrom(r, half) }},
		{engine.ErrInvalid, "meta is nil", func(r recording) { (*Meta)(nil).RecordReset(r) }},
		{engine.ErrClosed, "closed", func(r recording) { m.RecordEncode(ctx, r, closed, values) }},
		{engine.ErrWrongDevice, "src is not on", func(r recording) { m.RecordEncode(ctx, r, codes, foreign) }},
		{engine.ErrWrongDevice, "on the host", func(r recording) { newMeta(t, nil, engine.E4M3).RecordRoll(r) }},
	} {
		err := submit(s.dev, func(rec recording) {
			m.RecordEncode(ctx, rec, codes, values) // must not run either
			test.record(rec)
		})
		require.ErrorIs(t, err, test.kind, test.text)
		require.ErrorContains(t, err, test.text)
	}
	assert.NotPanics(t, func() { m.RecordEncode(ctx, nil, codes, values) })
	s.expect(m, 1, 0, 2)
	assert.Equal(t, []float32{1, 1, 1}, enginetest.Floats(t, codes))
}
