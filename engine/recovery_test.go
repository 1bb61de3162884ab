package engine_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

func TestSavedSequenceOutlivesALostDevice(t *testing.T) {
	lost := false
	dev := openFake(t, engine.Options{}, func(c vk.Command, _ []uintptr, next func() vk.Result) vk.Result {
		if lost && c == vk.QueueSubmit {
			return vk.ErrorDeviceLost
		}
		return next()
	})
	config, values := paged.Config{Layers: 1, KVHeads: 1, HeadDim: 2, Blocks: 2}, []float32{1, 2, 3, 4, 5, 6}
	cache, err := paged.New(dev, config)
	require.NoError(t, err)
	tokens := enginetest.Tensor(t, dev, engine.F32, values, 3, 2)
	sequence, err := cache.Import(t.Context(), 3, []*engine.Tensor{tokens}, []*engine.Tensor{tokens})
	require.NoError(t, err)
	var saved bytes.Buffer
	require.NoError(t, sequence.Save(t.Context(), &saved))

	lost = true
	batch, err := cache.Append(sequence.Tokens(3))
	require.NoError(t, err)
	rec := dev.Record()
	cache.Layer(0).Write(rec, batch, tokens, tokens)
	require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrDeviceLost)
	batch.Abort()
	require.ErrorIs(t, sequence.Save(t.Context(), &bytes.Buffer{}), engine.ErrDeviceLost)
	require.NoError(t, cache.Close())
	require.NoError(t, dev.Close())

	dev = enginetest.Open(t, engine.Options{})
	cache, err = paged.New(dev, config)
	require.NoError(t, err)
	sequence, err = cache.Restore(t.Context(), &saved)
	require.NoError(t, err)
	k, v := enginetest.Tensor(t, dev, engine.F32, nil, 3, 2), enginetest.Tensor(t, dev, engine.F32, nil, 3, 2)
	enginetest.Run(t, dev, func(rec *engine.Recording) { sequence.Export(rec, 0, k, v) })
	assert.Equal(t, values, enginetest.Floats(t, k))
	assert.Equal(t, values, enginetest.Floats(t, v))
}
