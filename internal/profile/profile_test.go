package profile

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var lavapipe = Hardware{
	Kind: CPU, Driver: driverLavapipe, Subgroups: LaneRange{8, 8}, Matrices: []Matrix{{8, 8, 8}}, Addresses: true, Texels: true,
	Limits: Limits{SharedBytes: 32 << 10, WorkgroupSize: 1024, BindingBytes: 128 << 20, Groups: [3]int{65535, 65535, 65535}},
}

func TestParseCard(t *testing.T) {
	for name, want := range map[string]string{"": "", " ": "", "rtx4090": "rtx4090", " RTX4090\n": "rtx4090"} {
		got, err := ParseCard(name)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err := ParseCard("RTX 4090")
	require.ErrorContains(t, err, `"RTX 4090"`)
	for _, card := range Cards() {
		assert.ErrorContains(t, err, card)
	}
}

func TestWhatTheCardsDecide(t *testing.T) {
	type decisions struct {
		lanes, units    int
		matrix          Matrix
		prefersMatrices bool
	}
	for card, want := range map[string]decisions{
		"rtx4090":    {32, 128, Matrix{16, 16, 16}, true},
		"rx7900":     {32, 96, Matrix{16, 16, 16}, true},
		"radeon780m": {32, 12, Matrix{16, 16, 16}, true},
		"rx580":      {lanes: 64, units: 36},
		"a770":       {8, 64, Matrix{8, 8, 16}, false},
		"m2":         {lanes: 32, units: 16},
	} {
		p := Named(card)
		assert.Equal(t, want, decisions{p.Lanes, p.ComputeUnits, p.Matrices.Shape, p.Matrices.Preferred}, card)
		assert.False(t, p.ForCPU(), card)
		assert.Equal(t, p.Lanes, p.Shuffles(p.Lanes), card)
	}
}

func TestACPUDriverAsACard(t *testing.T) {
	own, card := New(lavapipe, ""), New(lavapipe, "rtx4090")
	assert.True(t, own.ForCPU() && own.Texels)
	assert.False(t, own.Matrices.Preferred)

	assert.False(t, card.ForCPU() || card.Texels)
	assert.Equal(t, Rates{8e12, 8e12, 8e12}, card.Rates)
	assert.Equal(t, Named("rtx4090").Rates, card.Rates)
	assert.Equal(t, 32, card.Lanes)
	assert.Zero(t, card.Shuffles(32), "the driver has 8 lanes")
	assert.Equal(t, Matrix{8, 8, 8}, card.Matrices.Shape)
	assert.True(t, card.Matrices.Preferred && card.Matrices.Emulated)
	assert.False(t, New(lavapipe, "rx580").Matrices.Present())
}

func drawHardware(t *rapid.T) Hardware {
	power := func(label string, low, high int) int { return 1 << rapid.IntRange(low, high).Draw(t, label) }
	h := Hardware{
		Kind:      rapid.SampledFrom([]Kind{Discrete, Integrated, Virtual, CPU}).Draw(t, "kind"),
		Vendor:    rapid.SampledFrom([]uint32{0, AMD, Apple, Intel, NVIDIA}).Draw(t, "vendor"),
		Driver:    rapid.Uint32Range(0, 14).Draw(t, "driver"),
		Addresses: rapid.Bool().Draw(t, "addresses"),
		Matrices:  rapid.SliceOfN(rapid.SampledFrom([]Matrix{{8, 8, 8}, {16, 16, 16}, {16, 8, 16}, {64, 64, 64}}), 0, 3).Draw(t, "matrices"),
		Limits: Limits{
			SharedBytes: power("shared", 14, 17), WorkgroupSize: power("workgroup", 7, 11), BindingBytes: int64(power("binding", 27, 32)),
			Groups: [3]int{power("x", 15, 30), 65535, 65535},
		},
	}
	if rapid.Bool().Draw(t, "shuffles") {
		least := power("lanes", 2, 6)
		h.Subgroups = LaneRange{least, least * power("range", 0, 2)}
	}
	return h
}

func TestACardAsksNothingThatTheDeviceLacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHardware(t)
		p := New(h, rapid.SampledFrom(append(Cards(), "")).Draw(t, "card"))
		assert.LessOrEqual(t, p.Limits.SharedBytes, h.Limits.SharedBytes)
		assert.LessOrEqual(t, p.Limits.BindingBytes, h.Limits.BindingBytes)
		assert.LessOrEqual(t, p.Limits.Groups[0], h.Limits.Groups[0])
		assert.LessOrEqual(t, max(p.Limits.WorkgroupSize, p.Stream.Width), h.Limits.WorkgroupSize)
		assert.True(t, h.Addresses || !p.Addresses)
		assert.Equal(t, New(h, "").Quirks, p.Quirks)
		for _, lanes := range []int{p.Shuffles(p.Lanes), p.Matrices.Lanes} {
			assert.True(t, lanes == 0 || h.Subgroups.Min <= lanes && lanes <= h.Subgroups.Max, "%d lanes", lanes)
		}
		assert.True(t, 0 < p.Rates.Least && p.Rates.Least <= p.Rates.Start && p.Rates.Start <= p.Rates.Most, p.Rates)
		if own := New(h, "").Rates; h.Kind != CPU {
			assert.True(t, p.Rates.Start <= own.Start && p.Rates.Most <= own.Most && !p.Rates.Fixed(), "its watchdog is real")
		}
		if p.Matrices.Present() {
			assert.Contains(t, h.Matrices, p.Matrices.Shape)
		}
	})
}
