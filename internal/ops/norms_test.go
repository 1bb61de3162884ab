package ops

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
)

func TestAddNormalizedOverwritesWhatItDoesNotKeep(t *testing.T) {
	const rows, width, divisor = 3, 1044, 8
	dev := enginetest.Device(t)
	for name, tiling := range tilings(dev) {
		in, x := random(t, dev, engine.F32, rows, width)
		tensor, gains := random(t, dev, engine.F32, width)
		out := enginetest.Tensor(t, dev, engine.F32, slices.Repeat([]float32{float32(math.NaN())}, rows*width), rows, width)
		p := newTestPass(t, dev, tiling)
		p.AddNormalized(NormSum{Gains: tensor, Added: 1, Divisor: divisor}, in, out)
		require.NoError(t, p.Rec.Submit(t.Context()))
		for i := range x {
			x[i] /= divisor
		}
		var want []float64
		for row := range slices.Chunk(x, width) {
			want = append(want, reference.RMSNorm(row, gains, testEpsilon)...)
		}
		assert.InDeltaSlice(t, want, enginetest.Floats(t, out), 1e-5, name)
	}
}

func TestSoftCapLeavesDamageVisible(t *testing.T) {
	dev, infinity := enginetest.Device(t), float32(math.Inf(1))
	logits := enginetest.Tensor(t, dev, engine.F32, []float32{math.MaxFloat32, -math.MaxFloat32, infinity, -infinity, float32(math.NaN())}, 1, 5)
	p := newTestPass(t, dev, portableTiling())
	p.SoftCap(logits, 30)
	require.NoError(t, p.Rec.Submit(t.Context()))
	got := enginetest.Floats(t, logits)
	assert.InDeltaSlice(t, []float32{30, -30}, got[:2], 1e-5)
	assert.Equal(t, []float32{infinity, -infinity}, got[2:4])
	assert.True(t, math.IsNaN(float64(got[4])))
}
