//go:build compileonly

package attention

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// TestKernelsFitTheirRegisters compiles what an AMD or Intel chip would get, and
// runs nothing. -v prints the figures.
func TestKernelsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	for _, dim := range []int{64, 128} {
		for _, group := range []int{1, 4, 7} {
			for _, format := range []kvstore.Format{{Codec: codec.F16}, {Codec: codec.E4M3, Scales: kvstore.DynamicScales}} {
				config, err := Config{QHeads: 4 * group, KVHeads: 4, HeadDim: dim}.complete()
				require.NoError(t, err)
				format.BlockSize, format.Heads, format.KeyDim, format.ValueDim = preferredBlockSize, 4, dim, dim
				t.Run(fmt.Sprintf("head size %d, ratio %d, %v", dim, group, format.Codec), func(t *testing.T) {
					t.Parallel()
					compileKernels(t, dev, &config, format)
				})
			}
		}
	}
}

func compileKernels(t *testing.T, dev *engine.Device, config *Config, format kvstore.Format) {
	g, err := newGeometry(dev.Info(), config, settings{})
	require.NoError(t, err)
	spec := softmaxSpec{
		resultSpec: resultSpec{QueryHeads: config.QHeads, Type: engine.F16, Aligned: true, lanes: g.lanes},
		Geometry:   format.Geometry(), QueryType: engine.F16, QueryAligned: true, FastUnpack: true,
	}
	if statistics := enginetest.FitsRegisters(t, dev, g.decodeSpec(&spec)); dev.Info().VendorID == kernel.AMD {
		assert.GreaterOrEqual(t, statistics["Subgroups per SIMD"], int64(4), "decode's subgroups per SIMD")
	}
	enginetest.FitsRegisters(t, dev, prefillSpec{spec, g.prefill, g.handover})
	enginetest.FitsRegisters(t, dev, g.reduceSpec(&spec, false))
	enginetest.FitsRegisters(t, dev, g.reduceSpec(&spec, true))
	if g.hasMatrices() {
		enginetest.FitsRegisters(t, dev, matrixSpec{spec, g.matrix, g.matrixTile})
	}
	if spec.addresses = dev.Info().Features.Addresses; spec.addresses {
		enginetest.FitsRegisters(t, dev, g.decodeSpec(&spec))
	}
}
