//go:build slow

package ops

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

func checkRouted(t *testing.T, tiling Tiling, f fusionSpec, tokens int) {
	f.Routed = true
	dev, o := enginetest.Device(t), product{f, tokens, 256}
	pipeline, err := o.spec(tiling).pipeline(dev)
	require.NoError(t, err)
	assert.NoError(t, selfCheck(dev, o, tiling, pipeline), "%s, %v, %d tokens", o.spec(tiling).Module().Name, f.Codec, tokens)
}

func TestExpertsOfEveryCodec(t *testing.T) {
	for _, c := range codec.Where(codec.Codec.HoldsWeights) {
		checkRouted(t, tilingFor(kernel.Profile(enginetest.Device(t))), fusionSpec{weightsSpec: weightsSpec{Codec: c}}, 1)
	}
}

func TestExpertsOnEveryKernel(t *testing.T) {
	dev := enginetest.Device(t)
	own := tilingFor(kernel.Profile(dev))
	gated := fusionSpec{weightsSpec: weightsSpec{Codec: codec.MXFP4}, Norm: true, Bias: true, Gated: true, Activation: ClampedSiLU}
	checkRouted(t, own, gated, 4)
	checkRouted(t, own.withMatrices(), gated, 70)
	for _, tokens := range []int{1, 4, 70} {
		checkRouted(t, portableTiling(), gated, tokens)
	}
	checkRouted(t, own, fusionSpec{weightsSpec: weightsSpec{Codec: codec.F16}, Multiply: true, Activation: ClampedSiLU}, 1)

	mixtureCase{codec.MXFP4, 9, 3, 64, 32, false}.check(t, dev, own, 1)
	mixtureCase{codec.BF16, 3, 2, 40, 24, false}.check(t, dev, portableTiling(), 1, 150)
}

// Every token takes both experts, since f16 could turn a near tie.
func TestLargeActivationsOfExpertsOnMatrices(t *testing.T) {
	dev := enginetest.Device(t)
	s := testSample(t, dev, tilingFor(kernel.Profile(dev)).withMatrices())
	m, want := mixtureCase{codec.BF16, 2, 2, 40, 24, false}.draw(s)
	checkMixture(t, s, m, want, s.normals(1e7, 40*40), halfTolerance)
}
