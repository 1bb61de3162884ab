package tune

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/internal/tuning"
)

func TestTheFastestRightTileWins(t *testing.T) {
	start, wrong, fast, byNoise := ops.Size{Rows: 1}, ops.Size{Rows: 2}, ops.Size{Rows: 3}, ops.Size{Rows: 4}
	var rejected []error
	s := &tileSearch{dev: enginetest.Device(t), progress: func(v Variant) { rejected = append(rejected, v.Rejected) }}
	s.measure = func(_ ops.Load, size ops.Size) (time.Duration, error) {
		if size == wrong {
			return 1, tuning.ErrFailed
		}
		return map[ops.Size]time.Duration{start: 200, fast: 100, byNoise: 98}[size], nil
	}
	winner, gain, err := s.tune(t.Context(), ops.OneToken, start, []ops.Size{wrong, fast, byNoise})
	require.NoError(t, err)
	assert.Equal(t, fast, winner)
	assert.Equal(t, Gain{200, 100}, gain)
	assert.Equal(t, []error{tuning.ErrFailed, nil, nil}, rejected)

	_, _, err = s.tune(t.Context(), ops.OneToken, wrong, []ops.Size{fast})
	require.ErrorContains(t, err, "the default linear kernel for 1 token fails")
}

func TestLinearRefusesBadInput(t *testing.T) {
	dev := enginetest.Device(t)
	for _, hidden := range []int{-8, 12, 1 << 20} {
		_, err := Linear(t.Context(), dev, LinearOptions{Hidden: hidden})
		require.ErrorIs(t, err, engine.ErrInvalid)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Linear(ctx, dev, LinearOptions{Hidden: 8})
	require.ErrorIs(t, err, context.Canceled)
}
