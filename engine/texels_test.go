package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

// subtractTexels has a buffer between its images, so that a mix-up of descriptors shows.
const subtractTexels = `
	layout(binding = 0, rgba32ui) readonly uniform uimageBuffer A;
	layout(binding = 1) writeonly buffer Out { vec4 difference; };
	layout(binding = 2, rgba32ui) readonly uniform uimageBuffer B;
	void main() { difference = uintBitsToFloat(imageLoad(A, 0)) - uintBitsToFloat(imageLoad(B, 0)); }`

func TestTexelsWorkExactlyWhenReported(t *testing.T) {
	driver := &faultyDriver{command: vk.CreateBufferView, nth: 2, result: vk.ErrorOutOfHostMemory}
	native := func(_ vk.Command, _ []uintptr, next func() vk.Result) vk.Result { return next() }
	bothMemories(t, func(t *testing.T, dev *engine.Device) {
		_, err := dev.Pipeline(compile(t, subtractTexels), engine.PipelineOptions{})
		if dev.Info().Features.Texels {
			require.NoError(t, err)
			checkTexels(t, dev)
		} else {
			require.ErrorIs(t, err, engine.ErrUnsupported)
		}
	})

	dev, err := engine.OpenWith(driver.over(native).invoke, engine.Options{})
	require.NoError(t, err)
	if dev.Info().Features.Texels {
		subtract := subtractor(t, dev)
		a, b := enginetest.Tensor(t, dev, engine.F32, []float32{5, 6, 7, 8}, 4), enginetest.Tensor(t, dev, engine.F32, []float32{1, 1, 1, 1}, 4)
		require.ErrorIs(t, second(subtract(a.Range(), b.Range())), engine.ErrOutOfMemory)
		got, err := subtract(a.Range(), b.Range())
		require.NoError(t, err)
		assert.Equal(t, []float32{4, 5, 6, 7}, got)
	}
	require.NoError(t, dev.Close())
	assert.Zero(t, driver.objects, "the device frees the views of open tensors")
}

func subtractor(t *testing.T, dev *engine.Device) func(a, b engine.Range) ([]float32, error) {
	t.Helper()
	p, err := dev.Pipeline(compile(t, subtractTexels), engine.PipelineOptions{})
	require.NoError(t, err)
	out := enginetest.Tensor(t, dev, engine.F32, make([]float32, 4), 4)
	return func(a, b engine.Range) ([]float32, error) {
		rec := dev.Record()
		defer func() { assert.NoError(t, rec.Close()) }()
		rec.Dispatch(p, engine.Grid{X: 1}, engine.Bind("B", b), engine.Bind("Out", out.Range()), engine.Bind("A", a))
		if err := rec.Submit(t.Context()); err != nil {
			return nil, err
		}
		return out.Floats(t.Context())
	}
}

func checkTexels(t *testing.T, dev *engine.Device) {
	t.Helper()
	subtract := subtractor(t, dev)
	run := func(first float32) {
		values := make([]float32, 128)
		copy(values, []float32{1, 2, 3, 4})
		copy(values[64:], []float32{first, 20, 30, 40})
		x := enginetest.Tensor(t, dev, engine.F32, values, 128)
		var created int64
		for range 2 {
			created = dev.Stats().ObjectsCreated
			got, err := subtract(x.Range().Sub(256, 16), x.Range())
			require.NoError(t, err)
			assert.Equal(t, []float32{first - 1, 18, 27, 36}, got)
		}
		assert.Equal(t, created, dev.Stats().ObjectsCreated, "views are kept")
		require.NoError(t, x.Close())
	}
	run(10)
	live := dev.Stats().ObjectsAlive
	run(11)
	assert.Equal(t, live, dev.Stats().ObjectsAlive, "views go with their tensor")

	rec := dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()
	p, err := dev.Pipeline(compile(t, subtractTexels), engine.PipelineOptions{})
	require.NoError(t, err)
	rec.Dispatch(p, engine.Grid{X: 1}, engine.Bind("A", rec.Scratch(16)), engine.Bind("B", rec.Scratch(16)), engine.Bind("Out", rec.Scratch(16)))
	require.ErrorIs(t, rec.Err(), engine.ErrInvalid)
	assert.ErrorContains(t, rec.Err(), "NewTensor")
}
