//go:build radv

package attention

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// TestAMDKernelsFitTheirRegisters compiles what an AMD chip would get, and runs
// nothing. Use it under `tools/setup/with-driver radv-CHIP`; -v prints the figures.
func TestAMDKernelsFitTheirRegisters(t *testing.T) {
	dev, err := engine.Open(engine.Options{CacheDir: engine.NoCache})
	require.NoError(t, err)
	defer func() { assert.NoError(t, dev.Close()) }()
	require.Contains(t, dev.Info().Driver, "radv")

	for _, dim := range []int{64, 128} {
		for _, group := range []int{1, 4, 7} {
			for _, format := range []kvstore.Format{{Type: engine.F16}, {Type: engine.E4M3, Scales: kvstore.DynamicScales}} {
				config, err := Config{QHeads: 4 * group, KVHeads: 4, HeadDim: dim}.complete()
				require.NoError(t, err)
				g, err := newGeometry(dev.Info(), &config, settings{})
				require.NoError(t, err)
				format.BlockSize, format.Heads, format.KeyDim, format.ValueDim = preferredBlockSize, 4, dim, dim
				spec := softmaxSpec{
					resultSpec: resultSpec{QueryHeads: config.QHeads, Type: engine.F16, Aligned: true, lanes: g.lanes},
					Geometry:   format.Geometry(), QueryType: engine.F16, QueryAligned: true, FastUnpack: true,
				}

				name := fmt.Sprintf("%s, head size %d, ratio %d, %v", dev.Info().Name, dim, group, format.Type)
				assert.GreaterOrEqual(t, compileForAMD(t, dev, name, decodeSpec{spec, g.decode, g.rowTeams}), int64(4), "%s: decode's subgroups per SIMD", name)
				compileForAMD(t, dev, name, prefillSpec{spec, g.prefill, g.handover})
				compileForAMD(t, dev, name, reduceSpec{spec.resultSpec, g.reduceWidth, g.reduceTeam, dim})
			}
		}
	}
}

// compileForAMD returns the kernel's subgroups per SIMD.
func compileForAMD[S kernel.Spec](t *testing.T, dev *engine.Device, name string, spec S) int64 {
	pipeline, err := kernel.Pipeline(dev, spec)
	require.NoError(t, err)
	statistics, err := pipeline.Statistics()
	require.NoError(t, err)
	name += ", " + spec.Module().Name
	for _, waste := range []string{"Spilled SGPRs", "Spilled VGPRs", "Scratch size"} {
		require.Contains(t, statistics, waste)
		assert.Zero(t, statistics[waste], "%s: %s", name, waste)
	}
	t.Logf("%s: %d VGPRs, %d subgroups per SIMD, %d instructions", name, statistics["VGPRs"], statistics["Subgroups per SIMD"], statistics["Instructions"])
	return statistics["Subgroups per SIMD"]
}
