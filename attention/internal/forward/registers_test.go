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
func kernelsFor(t *testing.T, dev *engine.Device, dim, group int, cache codec.Pair, model bool) Kernels {
	heads := geometry.Heads{Query: 8 * group, KV: 8, KeyDim: dim, ValueDim: dim}
	g, err := geometry.New(kernel.Profile(dev), heads, geometry.Settings{})
	require.NoError(t, err)
	format := kvstore.Format{Codecs: cache, BlockSize: 64, Heads: heads.KV, KeyDim: dim, ValueDim: dim}
	if cache.Values.Scaled() {
		format.Scales = kvstore.DynamicScales
	}
	format.Centred = cache.Keys.IsInteger() && group == 7 // as in Qwen2.5
	spec := Spec{
		Result: Result{QueryHeads: heads.Query, Type: engine.F16, Aligned: true},
		Store:  format.Geometry(), QueryType: engine.F16, QueryAligned: true, FastUnpack: true,
	}
	if model {
		spec.Result.Type, spec.QueryType, spec.Rotary.Dim = engine.F32, engine.F32, dim
	}
	return Kernels{Geometry: &g, Spec: spec}
}

// TestKernelsFitTheirRegisters compiles what a chip would get, and runs nothing. -v prints the figures.
func TestKernelsFitTheirRegisters(t *testing.T) { forEachLayer(t, compileKernels) }

func TestKernelsOnMatricesFitTheirRegisters(t *testing.T) { forEachLayer(t, compileOnMatrices) }

func forEachLayer(t *testing.T, compile func(*testing.T, *engine.Device, Kernels)) {
	dev := enginetest.Compiler(t)
	for _, dim := range []int{64, 128, 256} {
		for _, cache := range []codec.Codec{codec.F16, codec.E4M3, codec.Int8, codec.Int4} {
			run := func(name string, group int, model bool) {
				t.Run(fmt.Sprintf("head size %d, %v, %s", dim, cache, name), func(t *testing.T) {
					t.Parallel()
					compile(t, dev, kernelsFor(t, dev, dim, group, codec.Both(cache), model))
				})
			}
			for _, group := range []int{1, 4, 7} {
				run(fmt.Sprint("a model of ratio ", group), group, true)
			}
			run("f16 queries", 4, false)
		}
	}
	// The generator gives biased keys a finer type than their values, and the manual suggests int8/int4.
	for _, cache := range []codec.Pair{
		{Keys: codec.Int8, Values: codec.Int4}, {Keys: codec.F16, Values: codec.Int8}, {Keys: codec.F16, Values: codec.Int4}, {Keys: codec.F32, Values: codec.Int8},
	} {
		for _, group := range []int{4, 7} {
			t.Run(fmt.Sprintf("head size 128, %v keys and %v values, a model of ratio %d", cache.Keys, cache.Values, group), func(t *testing.T) {
				t.Parallel()
				compile(t, dev, kernelsFor(t, dev, 128, group, cache, true))
			})
		}
	}
}

// The kernels for an application's own pools, and decode with what its callers often add.
func TestPoolKernelsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	enginetest.FitsRegisters(t, dev, locateSpec{})
	enginetest.FitsRegisters(t, dev, dealSpec{})
	for _, tables := range []engine.DType{0, engine.F32, engine.F16, engine.BF16} {
		enginetest.FitsRegisters(t, dev, anglesSpec{anglesWidth, tables})
	}
	k := kernelsFor(t, dev, 128, 4, codec.Both(codec.F16), false)
	k.Spec.ALiBi = true
	enginetest.FitsRegisters(t, dev, k.decode())
	enginetest.FitsRegisters(t, dev, k.prefill())
}

func compileKernels(t *testing.T, dev *engine.Device, k Kernels) {
	g := k.Geometry
	decode, prefill := enginetest.FitsRegisters(t, dev, k.decode()), enginetest.FitsRegisters(t, dev, k.prefill())
	switch vendor := dev.Info().VendorID; {
	case vendor == profile.AMD:
		assert.GreaterOrEqual(t, decode["Subgroups per SIMD"], int64(4), "decode's subgroups per SIMD")
	case vendor == profile.NVIDIA && g.Heads.KeyDim == 128: // what ggml's shaders take
		extra := 0 // sums that each row keeps: one for each side's int4 offsets, and one for a centre
		for _, c := range []codec.Codec{k.Spec.Store.Codecs.Keys, k.Spec.Store.Codecs.Values} {
			if c == codec.Int4 {
				extra++
			}
		}
		if k.Spec.Store.Centred {
			extra++
		}
		assert.LessOrEqual(t, decode["Number of GPRs"], int64(136+extra*g.Decode.Rows), "decode")
		assert.LessOrEqual(t, prefill["Number of GPRs"], int64(203+extra*g.Prefill.Rows), "prefill")
	}
	if g.Heads.Group() != 4 {
		return
	}
	if k.Spec.Store.Codecs.Keys == codec.F16 { // the reductions never see the cache
		enginetest.FitsRegisters(t, dev, k.reduce(schedule.Narrow))
		enginetest.FitsRegisters(t, dev, k.reduce(schedule.Wide))
	}
	if k.Spec.Addresses = dev.Info().Features.Addresses; k.Spec.Addresses {
		enginetest.FitsRegisters(t, dev, k.decode())
	}
}

// compileOnMatrices takes an NVIDIA chip's fragments to be those of the named card, since no probe can run.
func compileOnMatrices(t *testing.T, dev *engine.Device, k Kernels) {
	if !k.Geometry.HasMatrices() {
		return
	}
	if dev.Info().VendorID != profile.NVIDIA {
		enginetest.FitsRegisters(t, dev, k.matrix())
		return
	}
	p, s := *kernel.Profile(dev), geometry.Settings{MatrixDecode: geometry.Yes}
	p.Matrices.Fragments = profile.Named("rtx4090").Matrices.Fragments
	g, err := geometry.New(&p, k.Geometry.Heads, s)
	require.NoError(t, err)
	k.Geometry = &g
	enginetest.FitsRegisters(t, dev, k.fragments(geometry.Prefill))
	k.Geometry, err = g.WithMatrixDecode(&p, s)
	require.NoError(t, err)
	if k.Geometry != nil {
		enginetest.FitsRegisters(t, dev, k.fragments(geometry.Decode))
	}
}
