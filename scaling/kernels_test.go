package scaling

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/floats"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

func plainToFloats(dtype engine.DType, data []byte) []float32 {
	values := make([]float32, len(data)/dtype.Size())
	for i := range values {
		switch dtype {
		case engine.F32:
			values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		case engine.F16:
			values[i] = floats.FromF16(binary.LittleEndian.Uint16(data[2*i:]))
		default:
			values[i] = floats.FromBF16(binary.LittleEndian.Uint16(data[2*i:]))
		}
	}
	return values
}

func floatsToPlain(dtype engine.DType, values []float32) []byte {
	data := []byte{}
	for _, x := range values {
		switch dtype {
		case engine.F32:
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
		case engine.F16:
			data = binary.LittleEndian.AppendUint16(data, floats.F16(x))
		default:
			data = binary.LittleEndian.AppendUint16(data, floats.BF16(x))
		}
	}
	return data
}

// A guarded view lies between bytes that read as NaN in every type.
type guarded struct {
	whole, view *engine.Tensor
	offset      int
}

func (g guarded) around(data []byte) []byte {
	all := bytes.Repeat([]byte{0xff}, int(g.whole.Bytes()))
	copy(all[g.offset*g.whole.Type().Size():], data)
	return all
}

func newGuarded(t *rapid.T, dev *engine.Device, dtype engine.DType, offset, length int, data []byte) guarded {
	whole, err := dev.NewTensor(dtype, offset+length+9)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, whole.Close()) })
	view, err := whole.Slice(offset, offset+length)
	require.NoError(t, err)
	g := guarded{whole, view, offset}
	require.NoError(t, whole.Upload(t.Context(), g.around(data)))
	return g
}

// drawBits draws random elements. Masking their top byte keeps them finite,
// or small, or mostly subnormal.
func drawBits(t *rapid.T, dtype engine.DType, length int) []byte {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	mask := rapid.SampledFrom([]byte{0xff, 0xc3, 0xbf, 0x83, 0x80}).Draw(t, "mask")
	data := make([]byte, length*dtype.Size())
	for i := range data {
		data[i] = byte(random.Uint32())
		if (i+1)%dtype.Size() == 0 {
			data[i] &= mask
		}
	}
	return data
}

func drawScale(t *rapid.T) float32 {
	exponent := rapid.OneOf(rapid.IntRange(-20, 20), rapid.IntRange(-126, -100), rapid.IntRange(100, 125)).Draw(t, "exponent")
	return float32(math.Ldexp(rapid.SampledFrom([]float64{1, 1.5, 1.2345}).Draw(t, "fraction"), exponent))
}

// castsMatchHost draws a view, a state and data, then casts both ways.
func castsMatchHost(t *rapid.T, dev *engine.Device, plain, scaled engine.DType, windows []int) {
	length := rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(1000, 20_000)).Draw(t, "length")
	plainAt := rapid.IntRange(0, 70).Draw(t, "plainAt")
	scaledAt := rapid.OneOf(rapid.Just(plainAt), rapid.IntRange(0, 70)).Draw(t, "scaledAt")
	ctx := WithInTime(t.Context(), rapid.Bool().Draw(t, "inTime"))

	host, err := New(scaled, Scale(drawScale(t)), Window(rapid.SampledFrom(windows).Draw(t, "window")))
	require.NoError(t, err)
	host.state.Counter = rapid.Uint32Range(0, 3).Draw(t, "counter")
	device, err := host.Clone(ctx)
	require.NoError(t, err)
	require.NoError(t, device.MoveTo(ctx, dev))
	t.Cleanup(func() { assert.NoError(t, device.Close()) })

	codes, values := drawBits(t, scaled, length), make([]float32, length)
	require.NoError(t, host.Decode(values, codes))
	src, dst := newGuarded(t, dev, scaled, scaledAt, length, codes), newGuarded(t, dev, plain, plainAt, length, nil)
	require.NoError(t, submit(dev, func(rec *engine.Recording) { device.RecordDecode(rec, dst.view, src.view) }))
	require.True(t, bytes.Equal(dst.around(floatsToPlain(plain, values)), bytesOf(t, dst.whole)), "decoded bytes differ")

	data := drawBits(t, plain, length)
	require.NoError(t, host.Encode(ctx, codes, plainToFloats(plain, data)))
	src, dst = newGuarded(t, dev, plain, plainAt, length, data), newGuarded(t, dev, scaled, scaledAt, length, nil)
	require.NoError(t, submit(dev, func(rec *engine.Recording) { device.RecordEncode(ctx, rec, dst.view, src.view) }))
	require.True(t, bytes.Equal(dst.around(codes), bytesOf(t, dst.whole)), "encoded bytes differ")
	requireState(t, host.state, device)

	require.NoError(t, host.Roll(ctx))
	require.NoError(t, submit(dev, device.RecordRoll))
	requireState(t, host.state, device)
}

func TestDeviceGivesTheHostsBits(t *testing.T) {
	for _, plain := range []engine.DType{engine.F32, engine.F16, engine.BF16} {
		for _, scaled := range []engine.DType{engine.E4M3, engine.E5M2, engine.F16} {
			windows := []int{2}
			if scaled == engine.E4M3 { // a window of 1 has pipelines of its own
				windows = append(windows, 1)
			}
			t.Run(plain.String()+"-"+scaled.String(), func(t *testing.T) {
				dev := enginetest.Device(t)
				rapid.Check(t, func(t *rapid.T) { castsMatchHost(t, dev, plain, scaled, windows) })
			})
		}
	}
}

func TestEveryGeometryInShortSpans(t *testing.T) {
	for name, card := range map[string]string{"gpu": "rtx4090", "own": ""} {
		t.Run(name, func(t *testing.T) {
			dev := enginetest.Open(t, engine.Options{})
			*geometryOf(dev) = geometry{workgroup: workgroupOf(streamAs(dev, card)), span: 9000}
			rapid.Check(t, func(t *rapid.T) { castsMatchHost(t, dev, engine.F32, engine.E4M3, []int{2}) })
		})
	}
}

func TestAmaxSeesEveryElementAndNoOther(t *testing.T) {
	s := site{t, enginetest.Device(t)}
	const offset, length = 3, 27
	for _, dtype := range []engine.DType{engine.F32, engine.F16, engine.BF16} {
		for at := range offset + length + 3 {
			values := make([]float32, offset+length+3)
			values[at] = -6
			view, err := s.tensor(dtype, values, len(values)).Slice(offset, offset+length)
			require.NoError(t, err)
			m := s.meta(engine.E4M3)
			s.run(nil, func(rec *engine.Recording) { m.RecordObserve(rec, view) })
			if at >= offset && at < offset+length {
				s.expect(m, 1, 0, 6)
			} else {
				s.expect(m, 1, 0, 0)
			}
		}
	}
}

func TestTensorLargerThanABinding(t *testing.T) {
	s := site{t, enginetest.Open(t, engine.Options{Baseline: true})}
	length := int(s.dev.Info().Limits.BindingBytes/4) + 1003
	m, src, dst := s.meta(engine.E4M3), s.tensor(engine.F32, nil, length), s.tensor(engine.E4M3, nil, length)
	s.run(nil, func(rec *engine.Recording) {
		rec.Fill(src.Range(), math.Float32bits(1))
		rec.Fill(src.Range().Sub(src.Bytes()-4, 4), math.Float32bits(-3))
		m.RecordEncode(t.Context(), rec, dst, src)
	})
	s.expect(m, 128, 0, 3)
	want := append(bytes.Repeat([]byte{0x70}, length-1), 0xfc) // 128, and -384 last
	assert.True(t, bytes.Equal(want, bytesOf(t, dst)))
}

// The warm-up ends, and starts again after the NaN, without a new recording.
func TestOneRecordingServesEveryStep(t *testing.T) {
	s := site{t, enginetest.Device(t)}
	ctx, host := t.Context(), newMeta(t, nil, engine.E4M3, Window(3))
	m, kept := s.meta(engine.E4M3, Window(3)), s.meta(engine.E4M3, Window(3))
	src, codes, dst := s.tensor(engine.F32, nil, 2), s.tensor(engine.E4M3, nil, 2), s.tensor(engine.F32, nil, 2)

	rec := s.dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()
	m.RecordEncode(ctx, rec, codes, src)
	kept.RecordCopyFrom(rec, m)
	m.RecordRoll(rec)
	kept.RecordDecode(rec, dst, codes)

	for _, x := range []float32{1, 50, 0.01, 900, 2, nan(), 3000, 0.5, 4, 1e6} {
		values, data := []float32{x, 0.3}, make([]byte, 2)
		require.NoError(t, src.SetFloats(ctx, values))
		before := s.dev.Stats().Submissions
		require.NoError(t, rec.Submit(ctx))
		require.Equal(t, before+1, s.dev.Stats().Submissions, "nothing is read back in between")

		require.NoError(t, host.Encode(ctx, data, values))
		require.NoError(t, host.Decode(values, data))
		require.NoError(t, host.Roll(ctx))
		require.Equal(t, bitsOf(values...), bitsOf(enginetest.Floats(t, dst)...))
		requireState(t, host.state, m)
	}
}

func streamAs(dev *engine.Device, card string) profile.Stream {
	info := dev.Info()
	info.As = card
	return kernel.ProfileFor(info).Stream
}
