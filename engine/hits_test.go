package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

func TestStepsInTheApplicationsCommandBufferKeepTheirHits(t *testing.T) {
	app := newApplication(t, engine.Options{}, engine.Options{})
	cache, err := paged.New(app.guest, paged.Config{Layers: 1, KVHeads: 1, HeadDim: 8, Type: engine.F32, BlockSize: 1, Blocks: 4})
	require.NoError(t, err)
	defer func() { assert.NoError(t, cache.Close()) }()
	kv := enginetest.Tensor(t, app.guest, engine.F32, make([]float32, 8), 1, 8)

	for id, commitsEarly := range []bool{false, true} {
		ids, rec := []int32{int32(id)}, app.guest.Record()
		batch, err := cache.Append(cache.NewSequence().IDs(ids))
		require.NoError(t, err)
		cache.Layer(0).Write(rec, batch, kv, kv)
		app.frame(func(_ *vk.Caller, commands vk.Handle) {
			require.NoError(t, rec.Encode(t.Context(), commands))
			if commitsEarly {
				require.NoError(t, batch.Commit())
			}
		})
		require.NoError(t, rec.Complete(t.Context()))
		require.NoError(t, rec.Close())
		if !commitsEarly {
			require.NoError(t, batch.Commit())
		}
		assert.Equal(t, 1, cache.Match("", ids).Len())
	}
}
