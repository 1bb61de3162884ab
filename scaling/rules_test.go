package scaling

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/floats/vectors"
	"github.com/vkattn/vkattn/internal/safetensors"
)

func TestFactorVectors(t *testing.T) {
	rows := vectors.LoadFactors(t, testdata)
	for _, row := range rows {
		require.Equal(t, bitsOf(row.Want), bitsOf(Factor(row.Amax, row.Old, row.FPMax, row.Margin)), "%+v", row)
	}
	assert.Equal(t, bitsOf(3, 3), bitsOf(Factor(1, 3, 0, 0), Factor(1, 3, nan(), 0)))

	types := map[float32]engine.DType{448: engine.E4M3, 57344: engine.E5M2, 65504: engine.F16}
	onHostAndDevice(t, func(s site) {
		for _, row := range rows {
			// New would refuse the rows with a negative amax.
			state := State{types[row.FPMax], row.Margin, row.Old, 1 / row.Old, []float32{row.Amax}, 0}
			m := &Meta{}
			require.NoError(s, m.place(s.Context(), state, s.dev))
			s.reset(m)
			s.expect(m, row.Want, 0, row.Amax)
			require.NoError(s, m.Close())
		}
	})
}

func TestFP8Vectors(t *testing.T) {
	codes := make([]byte, 256)
	for i := range codes {
		codes[i] = byte(i)
	}
	onHostAndDevice(t, func(s site) {
		for name, dtype := range map[string]engine.DType{"e4m3fn": engine.E4M3, "e5m2": engine.E5M2} {
			want, m := vectors.LoadFP8(s.T, testdata, name), s.meta(dtype)
			for short := range 5 { // most of these lengths do not fill a word
				inputs := want.Inputs[:len(want.Inputs)-short]
				for i, code := range s.encode(WithInTime(s.Context(), false), m, inputs...) {
					require.True(s, vectors.Same(want.Values[want.Codes[i]], want.Values[code]),
						"%s encodes %v as %#x, want %#x", name, inputs[i], code, want.Codes[i])
				}
				for code, value := range s.decode(m, codes[:256-short]) {
					require.True(s, vectors.Same(want.Values[code], value), "%s decodes %#x as %v", name, code, value)
				}
			}
		}
	})
}

func TestWarmupThenDelayedScaling(t *testing.T) {
	onHostAndDevice(t, func(s site) {
		ctx, m := s.Context(), s.meta(engine.E4M3, Window(2))
		s.expect(m, 1, 0, 0, 0)

		s.encode(ctx, m, 100)
		assert.Equal(s, []byte{0x70, 0xfc}, s.encode(ctx, m, 1, -3), "128 and -384")
		s.expect(m, 128, 0, 3, 0) // an in-time cast replaces the amax
		s.roll(m)
		s.expect(m, 128, 1, 0, 3)

		require.True(s, stateOf(s, m).Warmup())
		s.encode(ctx, m, 0.5)
		s.expect(m, 512, 1, 0.5, 3) // from the newest amax alone
		s.roll(m)
		s.expect(m, 128, 2, 0, 0.5) // from the whole window

		require.False(s, stateOf(s, m).Warmup())
		assert.Equal(s, []float32{3.5, 1}, s.decode(m, s.encode(ctx, m, 10, 1)), "a delayed cast saturates")
		s.encode(ctx, m, 2)
		s.expect(m, 128, 2, 10, 0.5) // delayed casts keep the largest amax
		s.roll(m)
		s.expect(m, 32, 3, 0, 10)
	})
}

func TestWindowOfOneIsAlwaysInTimeUnlessForbidden(t *testing.T) {
	onHostAndDevice(t, func(s site) {
		m := s.meta(engine.E5M2, Margin(2))
		s.roll(m)
		forbidden := WithInTime(s.Context(), false)
		allowedAgain := WithInTime(forbidden, true)
		state := stateOf(s, m)
		assert.Equal(s, []bool{false, true, false, true},
			[]bool{state.Warmup(), state.InTime(s.Context()), state.InTime(forbidden), state.InTime(allowedAgain)})

		s.encode(forbidden, m, 14)
		s.expect(m, 1, 1, 14)
		s.encode(allowedAgain, m, 7)
		s.expect(m, 2048, 1, 7) // 57344/7 is 8192, less two bits
		s.encode(s.Context(), m)
		s.expect(m, 2048, 1, 0) // no values
	})
}

func TestNonFiniteInputNeverSpoilsTheScale(t *testing.T) {
	onHostAndDevice(t, func(s site) {
		for _, test := range []struct{ input, amax, decoded float32 }{
			{math.Float32frombits(0xffc01234), nan(), nan()},
			{-infinity(), infinity(), -28},
		} {
			m := s.meta(engine.E4M3, Scale(16), History(0, 20))
			got := s.decode(m, s.encode(s.Context(), m, 2, test.input))
			assert.True(s, got[0] == 2 && vectors.Same(test.decoded, got[1]), "%v", got)
			s.expect(m, 16, 0, test.amax, 20)

			s.encode(s.Context(), m, 20)
			s.roll(m)
			s.observe(m, 1, test.input)
			s.observe(m, 1e30)
			s.reset(m)
			s.expect(m, 16, 1, test.amax, 20)
			s.roll(m)
			s.expect(m, 16, 0, 0, 0) // the warm-up starts again
		}
	})
}

func TestReset(t *testing.T) {
	onHostAndDevice(t, func(s site) {
		m := s.meta(engine.E4M3, History(1, 400), Scale(3))
		s.resetFor(m, engine.F16)
		s.expect(m, 32768, 0, 1, 400)
		s.reset(m)
		s.expect(m, 256, 0, 1, 400)
		s.resetFor(m, engine.BF16)
		s.expect(m, 1, 0, 1, 400)

		wide := s.meta(engine.F32, History(5), Scale(8))
		s.roll(wide)
		s.expect(wide, 1, 1, 0)
	})
}

func TestSubnormalsSurviveACast(t *testing.T) {
	onHostAndDevice(t, func(s site) {
		m, values := s.meta(engine.F16), []float32{0x1p-130, -0x3p-140, 0x1p-149}
		assert.Equal(s, values, s.decode(m, s.encode(s.Context(), m, values...)))
		s.expect(m, 0x1p126, 0, 0x1p-130)
	})
}

func TestLongWindowsRoll(t *testing.T) {
	onHostAndDevice(t, func(s site) {
		for _, size := range []int{63, 64, 65, 129, MaxWindow} {
			history := make([]float32, size)
			for i := range history {
				history[i] = float32(i+1) / MaxWindow
			}
			history[size-1] = 100 // the oldest entry decides
			m := s.meta(engine.E4M3, History(history...))
			s.roll(m)
			s.expect(m, 4, 1, append([]float32{0}, history[:size-1]...)...)
		}
	})
}

func TestCounterStopsAtItsMaximum(t *testing.T) {
	onHostAndDevice(t, func(s site) {
		m := newMeta(s.T, nil, engine.E4M3)
		m.state.Counter = math.MaxUint32
		require.NoError(s, m.MoveTo(s.Context(), s.dev))
		s.roll(m)
		s.expect(m, 1, math.MaxUint32, 0)
	})
}

func TestCacheScaleFitsRealKeys(t *testing.T) {
	file, err := safetensors.Open(testdata + "/smollm2_layer.safetensors")
	require.NoError(t, err)
	tensor, err := file.Tensor("k")
	require.NoError(t, err)
	keys, err := tensor.Floats()
	require.NoError(t, err)
	require.NoError(t, file.Close())
	var amax float64
	for _, x := range keys {
		amax = max(amax, math.Abs(float64(x)))
	}

	onHostAndDevice(t, func(s site) {
		ctx, m := s.Context(), s.meta(engine.E4M3)
		_, err := m.CacheScale(ctx, engine.E4M3)
		require.ErrorContains(s, err, "only zeros")

		s.observe(m, keys[:1001]...)
		s.observe(m, keys[1001:]...)
		for cache, largest := range map[engine.DType]float64{engine.E4M3: 448, engine.E5M2: 57344} {
			scale, err := m.CacheScale(ctx, cache)
			require.NoError(s, err)
			stored := amax / float64(scale)
			assert.True(s, stored > largest/2 && stored <= largest, "%v stores %v as %v", cache, amax, stored)
		}
		s.expect(m, 1, 0, float32(amax))

		before, err := m.CacheScale(ctx, engine.E4M3)
		require.NoError(s, err)
		s.roll(m)
		after, err := m.CacheScale(ctx, engine.E4M3)
		require.NoError(s, err)
		assert.Equal(s, bitsOf(before), bitsOf(after), "the roll emptied the window, but kept its scale")

		_, err = m.CacheScale(ctx, engine.F16)
		require.ErrorIs(s, err, engine.ErrInvalid)
		s.observe(m, nan())
		_, err = m.CacheScale(ctx, engine.E4M3)
		require.ErrorContains(s, err, "has seen NaN")
	})
}
