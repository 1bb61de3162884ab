package kernels

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

func TestSelfCheckCatchesAWrongKernel(t *testing.T) {
	// The shared device would fail the test for the failed check.
	dev, err := engine.Open(engine.Options{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, dev.Close()) }()
	shape := Shape{KeyHeads: 1, ValueHeads: 1, KeyDim: 8, ValueDim: 8, Taps: 4}
	portable := geometryFor(kernel.Profile(dev), shape, true)
	wrong := portable
	wrong.step.KeyDim = 4

	k, warning, err := choose(dev, shape, wrong, portable)
	require.NoError(t, err)
	assert.Equal(t, portable, k.geometry)
	require.ErrorContains(t, warning, "self-check")

	_, _, err = choose(dev, shape, wrong, wrong)
	require.ErrorIs(t, err, engine.ErrDriver)
}

// A device that acts as a card has no shuffles of its width, and so would never run a GPU's longest chunks.
func TestAGPUsTeamsWithTheDevicesShuffles(t *testing.T) {
	dev := enginetest.Device(t)
	gpu := *kernel.Profile(dev)
	gpu.CPUThreads, gpu.Registers = 0, 255
	dims := []int{36, 128}
	if testing.Short() {
		dims = dims[:1]
	}
	for _, dim := range dims {
		shape := Shape{KeyHeads: 1, ValueHeads: 1, KeyDim: dim, ValueDim: dim, Taps: 4}
		_, err := prove(dev, shape, geometryFor(&gpu, shape, false), true)
		require.NoError(t, err, dim)
	}
}
