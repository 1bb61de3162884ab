package engine_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

func second[T any](_ T, err error) error { return err }

func TestTypesRoundTrip(t *testing.T) {
	bothMemories(t, func(t *testing.T, dev *engine.Device) {
		for dtype, one := range map[engine.DType][]byte{
			engine.F32: {0, 0, 0x80, 0x3f}, engine.F16: {0, 0x3c}, engine.BF16: {0x80, 0x3f}, engine.E4M3: {0x38}, engine.E5M2: {0x3c},
			engine.I32: {1, 0, 0, 0}, engine.U32: {1, 0, 0, 0}, engine.U8: {1},
		} {
			tensor := enginetest.Tensor(t, dev, dtype, []float32{1, 0, 96}, 3)
			raw := make([]byte, tensor.Bytes())
			require.NoError(t, tensor.Download(t.Context(), raw))
			assert.Equal(t, one, raw[:dtype.Size()], dtype)
			if dtype.IsFloat() {
				assert.Equal(t, []float32{1, 0, 96}, enginetest.Floats(t, tensor))
			} else {
				ints, err := tensor.Ints(t.Context())
				require.NoError(t, err)
				assert.Equal(t, []int32{1, 0, 96}, ints)
			}

			text, err := json.Marshal(dtype)
			require.NoError(t, err)
			var back engine.DType
			require.NoError(t, json.Unmarshal(text, &back))
			assert.Equal(t, dtype, back)
		}
	})
}

func TestRaggedWritesSpareTheirNeighbours(t *testing.T) {
	bothMemories(t, func(t *testing.T, dev *engine.Device) {
		const size = 23
		tensor, ctx := enginetest.Tensor(t, dev, engine.U8, nil, size), t.Context()
		rapid.Check(t, func(t *rapid.T) {
			want := bytes.Repeat([]byte{0xee}, size)
			require.NoError(t, tensor.Upload(ctx, want))
			from := rapid.IntRange(0, size).Draw(t, "from")
			to := rapid.IntRange(from, size).Draw(t, "to")
			view, err := tensor.Slice(from, to)
			require.NoError(t, err)
			for i := from; i < to; i++ {
				want[i] = byte(1 + (i-from)%4)
			}
			rec := dev.Record()
			switch rapid.IntRange(0, 2).Draw(t, "way") {
			case 0:
				require.NoError(t, view.Upload(ctx, want[from:to]))
			case 1:
				rec.Upload(view.Range(), want[from:to])
			case 2:
				rec.Fill(view.Range(), 0x04030201)
			}
			whole, part := make([]byte, size), make([]byte, to-from)
			rec.Download(whole, tensor.Range())
			require.NoError(t, rec.Submit(ctx))
			require.NoError(t, rec.Close())
			require.NoError(t, view.Download(ctx, part))
			require.Equal(t, want, whole)
			require.Equal(t, want[from:to], part)
		})
	})
}

func TestLargeTransfersUseBoundedStaging(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	data := make([]byte, 40<<20+4)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	tensor := enginetest.Tensor(t, dev, engine.I32, nil, len(data)/4)
	require.NoError(t, tensor.Upload(t.Context(), data))
	got, err := tensor.Ints(t.Context())
	require.NoError(t, err)
	back, err := binary.Append(nil, binary.LittleEndian, got)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, back))
	assert.Less(t, dev.Stats().ReservedBytes, tensor.Bytes()+24<<20)
}

func TestSmallTensorsShareAllocationsAndGiveThemBack(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	var tensors []*engine.Tensor
	for range 5000 { // more than the 4,096 allocations that Vulkan guarantees
		tensor, err := dev.NewTensor(engine.F32, 1000)
		require.NoError(t, err)
		tensors = append(tensors, tensor)
	}
	full := dev.Stats()
	assert.Less(t, full.ObjectsAlive, int64(12))
	assert.Equal(t, int64(5000*4096), full.LiveBytes)
	for _, tensor := range tensors {
		require.NoError(t, tensor.Close())
	}
	assert.Zero(t, dev.Stats().LiveBytes)
	assert.Less(t, dev.Stats().ReservedBytes, full.ReservedBytes)
}

func TestViews(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	tensor := enginetest.Tensor(t, dev, engine.F16, nil, 100, 3)
	rows, err := tensor.Slice(50, 53)
	require.NoError(t, err)
	assert.Equal(t, "f16[3 3]", rows.String())
	wider, skip := rows.Range().Aligned()
	assert.Equal(t, [2]int64{44, 64}, [2]int64{skip, wider.Size()})
	assert.Equal(t, rows.Range(), wider.Sub(skip, 18))
	assert.True(t, rows.Range().Overlaps(tensor.Range().Sub(0, 301)))
	assert.False(t, rows.Range().Overlaps(tensor.Range().Sub(0, 300)))

	flat, err := rows.Reshape(9)
	require.NoError(t, err)
	require.NoError(t, flat.Close())
	require.NoError(t, tensor.Err(), "closing a view leaves the tensor")
	require.NoError(t, tensor.Close())
	assert.ErrorIs(t, second(flat.Floats(t.Context())), engine.ErrClosed)
	assert.Empty(t, enginetest.Floats(t, enginetest.Tensor(t, dev, engine.F32, nil, 0, 7)))
}

func TestBadTensorCalls(t *testing.T) {
	dev, ctx := enginetest.Device(t), t.Context()
	floats, octets := enginetest.Tensor(t, dev, engine.F32, []float32{1, 2}, 2), enginetest.Tensor(t, dev, engine.U8, nil, 1)
	var none *engine.Tensor
	for text, err := range map[string]error{
		"type is unset":           second(dev.NewTensor(0, 1)),
		"negative size":           second(dev.NewTensor(engine.F32, 2, -1)),
		"rows [1, 3)":             second(floats.Slice(1, 3)),
		"does not hold the 2":     second(floats.Reshape(3)),
		"got 7 bytes":             floats.Upload(ctx, make([]byte, 7)),
		"got 3 values":            floats.SetFloats(ctx, make([]float32, 3)),
		"which holds floats":      floats.SetInts(ctx, make([]int32, 2)),
		"which holds integers":    second(octets.Floats(ctx)),
		"value 0 is 256":          octets.SetInts(ctx, []int32{256}),
		"nil tensor":              second(none.Floats(ctx)),
		`"fp64" is not one of f3`: second(engine.ParseDType("fp64")),
	} {
		require.ErrorIs(t, err, engine.ErrInvalid, text)
		assert.ErrorContains(t, err, text)
	}
	require.ErrorIs(t, second(dev.NewTensor(engine.F32, math.MaxInt, math.MaxInt)), engine.ErrLimit)
	require.ErrorIs(t, second(dev.NewTensor(engine.U8, int(dev.Info().Limits.AllocationBytes)+1)), engine.ErrLimit)
	assert.Equal(t, []float32{1, 2}, enginetest.Floats(t, floats))
}
