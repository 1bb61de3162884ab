//go:build compileonly

package paths

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/attention/internal/selfcheck"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/tuning"
)

func TestTilesShrinkUntilTheyFitTheirRegisters(t *testing.T) {
	t.Setenv(tuning.Variable, tuning.Off)
	heads := geometry.Heads{Query: 8, KV: 8, KeyDim: 128, ValueDim: 128}
	c := &Chooser{dev: enginetest.Compiler(t), heads: heads}
	require.NoError(t, c.use(map[string]any{"prefill_team": 8, "prefill_rows": 8, "prefill_step": 1, "fast_unpack": false}))
	format := kvstore.Format{Codecs: codec.Both(codec.F16), BlockSize: 64, Heads: 8, KeyDim: 128, ValueDim: 128}
	chain := selfcheck.Chain{Kernel: geometry.Prefill, Kernels: forward.Kernels{Path: c.Current(), Geometry: &c.Current().Geometry, Spec: forward.Spec{
		Result: forward.Result{QueryHeads: 8, Type: engine.F32, Aligned: true},
		Store:  format.Geometry(), QueryType: engine.F32, QueryAligned: true, FastUnpack: true,
	}}}
	require.True(t, c.spills(&chain), "a lane holds 256 floats")
	for c.spills(&chain) {
		smaller, ok := smallerThan(&chain)
		require.True(t, ok)
		require.NoError(t, c.replace(chain.Kernels.Path, smaller))
		chain.Kernels.Path, chain.Kernels.Geometry = c.Current(), &c.Current().Geometry
	}
}
