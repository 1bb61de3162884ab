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
