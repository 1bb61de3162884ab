//go:build compileonly

package ops

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

// TestKernelsFitTheirRegisters compiles the linear layers that an AMD or Intel
// chip would get, and runs nothing. -v prints the figures.
func TestKernelsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	own := tilingFor(kernel.Profile(dev))
	tilings := map[string]Tiling{"plain": own}
	if matrices, ok := own.withMatrices(kernel.Profile(dev).Matrices); ok && kernel.Profile(dev).Matrices.Preferred {
		tilings["matrices"] = matrices
	}
	fusion := fusionSpec{weightsSpec: weightsSpec{codec.BF16, true}, Norm: true, Bias: true, Activation: SiLU, Gated: true}
	for name, tiling := range tilings {
		for _, tokens := range []int{1, 4, 16, 512} {
			p := newTestPass(t, dev, tiling)
			pipeline := p.linearPipeline(fusion, tiling.tile(tiling.lanes, tokens, 4096))
			require.NoError(t, p.Rec.Err())
			enginetest.PipelineFits(t, dev, fmt.Sprintf("%s, %d tokens", name, tokens), pipeline)
		}
	}
}
