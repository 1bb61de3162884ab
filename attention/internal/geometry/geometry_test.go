package geometry

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/profile"
)

var llama8B = Heads{Query: 32, KV: 8, KeyDim: 128, ValueDim: 128}

func gpu(vendor uint32, lowest, highest int, matrices ...profile.Matrix) profile.Profile {
	return profile.New(profile.Hardware{
		Vendor: vendor, Kind: profile.Discrete, Limits: profile.Limits{SharedBytes: 48 << 10, WorkgroupSize: 1024},
		Subgroups: profile.LaneRange{Min: lowest, Max: highest}, Matrices: matrices,
	}, "")
}

func TestGPUsGetTheirOwnGeometry(t *testing.T) {
	type shape = profile.Matrix
	square := shape{M: 16, N: 16, K: 16}
	for name, want := range map[string]struct {
		profile profile.Profile
		lanes   int
		matrix  shape
	}{
		"NVIDIA":          {gpu(profile.NVIDIA, 32, 32, shape{M: 16, N: 8, K: 8}, square, shape{M: 16, N: 8, K: 16}), 32, square},
		"AMD GCN":         {gpu(profile.AMD, 64, 64), 64, shape{}},
		"AMD RDNA 3":      {profile.Named("rx7900"), 32, square},
		"Intel":           {gpu(profile.Intel, 16, 32, shape{M: 8, N: 16, K: 16}), 16, shape{}},
		"unusable shapes": {gpu(profile.NVIDIA, 32, 32, shape{M: 1, N: 16, K: 16}, shape{M: 16, N: 64, K: 16}), 32, shape{}},
	} {
		g, err := New(&want.profile, llama8B, Settings{})
		require.NoError(t, err, name)
		assert.Equal(t, want.lanes, g.Lanes, name)
		assert.Equal(t, want.lanes, g.Shuffles, name)
		assert.Equal(t, want.matrix, g.Matrices.Shape, name)
		assert.Positive(t, g.Handover.TileKeys, name)
	}
}

func TestADeviceActingAsACardKeepsItsShapes(t *testing.T) {
	lavapipe := profile.Hardware{
		Kind: profile.CPU, Subgroups: profile.LaneRange{Min: 8, Max: 8}, Limits: profile.Limits{SharedBytes: 32 << 10, WorkgroupSize: 1024},
	}
	for _, card := range profile.Cards() {
		own, acted := profile.Named(card), profile.New(lavapipe, card)
		want, err := New(&own, llama8B, Settings{Matrices: No})
		require.NoError(t, err)
		got, err := New(&acted, llama8B, Settings{Matrices: No})
		require.NoError(t, err)
		if want.Lanes != 8 {
			want.Shuffles = 0
		}
		assert.Equal(t, want, got, card)
	}
}

func TestOnlyACPUDriversOwnTilingGrowsForLongPrompts(t *testing.T) {
	cpu := profile.New(profile.Hardware{Kind: profile.CPU, Subgroups: profile.LaneRange{Min: 8, Max: 8}}, "")
	own, err := New(&cpu, llama8B, Settings{})
	require.NoError(t, err)
	long := own.ForLongPrompts()
	require.NotNil(t, long)
	assert.Equal(t, 2*own.Prefill.TileRows, long.Prefill.TileRows)

	pinned, err := New(&cpu, llama8B, Settings{}.Pinned(&own))
	require.NoError(t, err)
	assert.Equal(t, long, pinned.ForLongPrompts())

	given, err := New(&cpu, llama8B, Settings{Prefill: Tiling{Rows: 3}})
	require.NoError(t, err)
	assert.Nil(t, given.ForLongPrompts())
	for _, card := range profile.Cards() {
		p := profile.Named(card)
		g, err := New(&p, llama8B, Settings{})
		require.NoError(t, err)
		assert.Nil(t, g.ForLongPrompts(), card)
	}
}
