package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/tuning"
)

func TestUnknownCard(t *testing.T) {
	_, err := engine.Open(engine.Options{As: "voodoo2"})
	require.ErrorIs(t, err, engine.ErrInvalid)
	require.ErrorContains(t, err, `"voodoo2" is not one of a770, m2`)
	assert.NotContains(t, err.Error(), "VKATTN_AS")

	host, _ := enginetest.Device(t).AsHost()
	t.Setenv("VKATTN_AS", "voodoo2")
	for _, err := range []error{second(engine.Open(engine.Options{})), second(engine.Borrow(host, engine.Options{}))} {
		require.ErrorIs(t, err, engine.ErrInvalid)
		require.ErrorContains(t, err, "VKATTN_AS")
	}
	assert.Equal(t, "m2", enginetest.Open(t, engine.Options{As: "M2"}).Info().As, "the option comes first")
}

func TestEveryCardStaysWithinTheDeviceAndIsTunedApart(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	t.Setenv("VKATTN_AS", "")
	own := enginetest.Open(t, engine.Options{Baseline: true}).Info()
	files := []string{tuning.Path(own)}
	for _, card := range engine.Cards() {
		t.Setenv("VKATTN_AS", card)
		dev := enginetest.Open(t, engine.Options{Baseline: true})
		info, p := dev.Info(), kernel.Profile(dev)
		assert.Equal(t, card, info.As)
		assert.Equal(t, own.Limits, info.Limits, "Info stays the device's")
		assert.Equal(t, kernel.ProfileFor(info), *p)
		assert.Equal(t, []int{16 << 10, 128, 128 << 20}, []int{p.Limits.SharedBytes, p.Limits.WorkgroupSize, int(p.Limits.BindingBytes)})
		assert.False(t, p.ForCPU() || p.Addresses || p.Matrices.Present() || p.Shuffles(p.Lanes) > 0)
		assert.NotContains(t, files, tuning.Path(info))
		files = append(files, tuning.Path(info))
	}
}
