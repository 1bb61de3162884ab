package paged_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

func TestEveryCodecRoundsAsItsReference(t *testing.T) {
	const tokens = 7
	for _, c := range codec.Where(codec.Codec.HoldsCache) {
		if c.Definition().Include == "floats" && c != codec.E4M3 {
			continue // other tests cover these, and each would compile kernels of its own
		}
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			config := small(2)
			config.Layers, config.Type = 1, engine.DType(c)
			f := newFixture(t, config)
			source := rand.New(rand.NewPCG(uint64(c), 0))
			k, v := f.empty(0, tokens)
			var want [][]float32
			for _, tensor := range []*engine.Tensor{k, v} {
				values := make([]float32, tensor.Len())
				for i := range values {
					values[i] = float32(source.NormFloat64())
				}
				require.NoError(t, tensor.SetFloats(t.Context(), values))
				want = append(want, reference.Store(config.Type, values, len(values)/tokens/config.KVHeads, 0))
			}
			seq, err := f.Import(t.Context(), tokens, []*engine.Tensor{k}, []*engine.Tensor{v})
			require.NoError(t, err)
			check := func() {
				k, v := f.empty(0, tokens)
				require.NoError(t, f.submit(func(rec *engine.Recording) { seq.Export(rec, 0, k, v) }))
				f.equal(want[0], enginetest.Floats(t, k))
				f.equal(want[1], enginetest.Floats(t, v))
			}
			check()

			// This layout takes the kernels' other path, an element at a time.
			swapped, err := seq.SwapOut(t.Context())
			require.NoError(t, err)
			config.Layout = paged.HDN
			f = newFixture(t, config)
			seq, err = f.SwapIn(t.Context(), swapped)
			require.NoError(t, err)
			check()
		})
	}
}
