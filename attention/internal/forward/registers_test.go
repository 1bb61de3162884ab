//go:build compileonly

package forward

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/profile"
)

// kernelsFor returns what a chip gets for a paged cache. A model has f32 queries and outputs, and RoPE.
func kernelsFor(t *testing.T, dev *engine.Device, dim, group int, cache codec.Codec, model bool) Kernels {
	heads := geometry.Heads{Query: 8 * group, KV: 8, KeyDim: dim, ValueDim: dim}
	g, err := geometry.New(kernel.Profile(dev), heads, geometry.Settings{})
	require.NoError(t, err)
	format := kvstore.Format{Codec: cache, BlockSize: 64, Heads: heads.KV, KeyDim: dim, ValueDim: dim}
	if cache.Scaled() {
		format.Scales = kvstore.DynamicScales
	}
	spec := Spec{
		Result: Result{QueryHeads: heads.Query, Type: engine.F16, Aligned: true},
		Store:  format.Geometry(), QueryType: engine.F16, QueryAligned: true, FastUnpack: true,
	}
	if model {
		spec.Result.Type, spec.QueryType, spec.Rotary.Dim = engine.F32, engine.F32, dim
	}
	return Kernels{Path: &Path{Geometry: g}, Spec: spec}
}

// TestKernelsFitTheirRegisters compiles what a chip would get, and runs nothing. -v prints the figures.
func TestKernelsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	for _, dim := range []int{64, 128} {
		for _, group := range []int{1, 4, 7} {
			for _, cache := range []codec.Codec{codec.F16, codec.E4M3} {
				t.Run(fmt.Sprintf("head size %d, ratio %d, %v", dim, group, cache), func(t *testing.T) {
					t.Parallel()
					compileKernels(t, dev, kernelsFor(t, dev, dim, group, cache, false))
				})
			}
		}
	}
}

func compileKernels(t *testing.T, dev *engine.Device, k Kernels) {
	if statistics := enginetest.FitsRegisters(t, dev, k.decode()); dev.Info().VendorID == profile.AMD {
		assert.GreaterOrEqual(t, statistics["Subgroups per SIMD"], int64(4), "decode's subgroups per SIMD")
	}
	enginetest.FitsRegisters(t, dev, k.prefill())
	enginetest.FitsRegisters(t, dev, k.reduce(schedule.Narrow))
	enginetest.FitsRegisters(t, dev, k.reduce(schedule.Wide))
	if k.Path.Geometry.HasMatrices() {
		enginetest.FitsRegisters(t, dev, k.matrix())
	}
	if k.Spec.Addresses = dev.Info().Features.Addresses; k.Spec.Addresses {
		enginetest.FitsRegisters(t, dev, k.decode())
	}
}
