//go:build compileonly

package model

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

// TestKernelsFitTheirRegisters compiles the linear layers that an AMD or Intel
// chip would get, and runs nothing. -v prints the figures.
func TestKernelsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	own := tilingFor(dev.Info())
	tilings := map[string]tiling{"plain": own}
	if matrices, ok := own.withMatrices(dev.Info()); ok && kernel.PrefersMatrices(dev.Info()) {
		tilings["matrices"] = matrices
	}
	fusion := fusionSpec{Type: engine.BF16, Norm: true, Bias: true, Activation: silu, Gated: true}
	for name, tiling := range tilings {
		for _, tokens := range []int{1, 4, 16, 512} {
			p := newTestPass(t, dev, tiling)
			pipeline := p.linearPipeline(fusion, tiling.tile(tiling.lanes, tokens, 4096))
			require.NoError(t, p.rec.Err())
			enginetest.PipelineFits(t, dev, fmt.Sprintf("%s, %d tokens", name, tokens), pipeline)
		}
	}
}
