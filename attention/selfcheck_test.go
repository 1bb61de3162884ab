package attention

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/tuning"
)

func TestSelfCheckRunsOnceForEachShape(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	dev := enginetest.Open(t, engine.Options{})
	dispatches := func(valueDim int) int64 {
		before := dev.Stats().Dispatches
		a, err := Instantiate(dev, AsIntel, Config{QHeads: 6, KVHeads: 2, HeadDim: 8, ValueDim: valueDim}, nil)
		require.NoError(t, err)
		require.NoError(t, a.Warning())
		return dev.Stats().Dispatches - before
	}
	dispatches(8)
	assert.Zero(t, dispatches(8))

	f := dev.Info().Features
	file, err := tuning.Load(dev.Info())
	require.NoError(t, err)
	assert.Equal(t, f.Addresses, file.Passed[addressPath+", 3x8x8"])
	assert.Equal(t, f.Shuffle, file.Passed[pathName(f.MinSubgroupSize, 0, false)+", 3x8x8"])
	assert.Equal(t, f.Shuffle || f.Addresses, dispatches(5) > 0)
}

func TestAPathThatFailsItsSelfCheckIsNotUsed(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	for name, dim := range map[string]int{asMiscompiling: 8, asMispairing: 48} {
		a, err := Instantiate(dev, name, Config{QHeads: 3, KVHeads: 1, HeadDim: dim}, nil)
		require.NoError(t, err)
		assert.Equal(t, "32 lanes through shared memory", a.Path().Name, name)
		if dev.Info().Features.Shuffle {
			assert.ErrorContains(t, a.Warning(), "disagrees with the portable kernels", name)
		}
	}
}

func TestSavedFindingsChooseThePath(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	dev, config := enginetest.Device(t), Config{QHeads: 2, KVHeads: 1, HeadDim: 8}
	after := func(change func(*tuning.File)) *Attention {
		require.NoError(t, tuning.Update(dev.Info(), change))
		a, err := New(dev, config)
		require.NoError(t, err)
		return a
	}
	untuned := after(func(*tuning.File) {})
	require.NoError(t, untuned.Warning())

	tuned := after(func(f *tuning.File) { f.Winners["2x8x8"] = Options{"decode_step": 2} })
	require.NoError(t, tuned.Warning())
	assert.Equal(t, 2, tuned.Path().Options["decode_step"])

	config.Deterministic = true
	assert.Equal(t, untuned.Path(), after(func(*tuning.File) {}).Path())
	config.Deterministic = false

	config.Precision = Full
	exact := after(func(f *tuning.File) { f.Winners["2x8x8"]["matrices"] = true })
	require.NoError(t, exact.Warning())
	assert.Equal(t, tuned.Path(), exact.Path())
	config.Precision = AsStored

	impossible := after(func(f *tuning.File) { f.Winners["2x8x8"] = Options{"decode_step": 3} })
	require.ErrorContains(t, impossible.Warning(), "damaged tuning file")
	assert.Equal(t, untuned.Path(), impossible.Path())

	require.NoError(t, os.WriteFile(tuning.Path(dev.Info()), []byte(`{"version": 1, "pas`), 0o600))
	cut, err := New(dev, config)
	require.NoError(t, err)
	require.ErrorContains(t, cut.Warning(), "damaged tuning file")
	assert.Equal(t, untuned.Path(), cut.Path())

	if dev.Info().Features.Addresses {
		failed := after(func(f *tuning.File) { f.Passed[addressPath+", 2x8x8"] = false })
		require.ErrorContains(t, failed.Warning(), addressPath)
		assert.Equal(t, false, failed.Path().Options["addresses"])
	}
	if lanes := kernel.SubgroupSize(dev.Info(), 0); lanes > 0 {
		failed := after(func(f *tuning.File) { f.Passed[pathName(lanes, lanes, false)+", 2x8x8"] = false })
		require.ErrorContains(t, failed.Warning(), "disagrees with the portable kernels")
		assert.Equal(t, "32 lanes through shared memory", failed.Path().Name)
	}
}

func gpu(vendor uint32, lowest, highest int, matrices ...engine.MatrixShape) engine.Info {
	return engine.Info{
		VendorID: vendor, Kind: engine.Discrete, Limits: engine.Limits{SharedBytes: 48 << 10, WorkgroupSize: 1024},
		Features: engine.Features{Shuffle: true, SubgroupSize: highest, MinSubgroupSize: lowest, MaxSubgroupSize: highest, Matrices: matrices},
	}
}

func TestGPUsGetTheirOwnGeometry(t *testing.T) {
	config, err := Config{QHeads: 32, KVHeads: 8, HeadDim: 128}.complete()
	require.NoError(t, err)
	type shape = engine.MatrixShape
	for name, want := range map[string]struct {
		info   engine.Info
		lanes  int
		matrix kernel.MatrixTile
	}{
		"NVIDIA":          {gpu(nvidia, 32, 32, shape{M: 16, N: 8, K: 8}, shape{M: 16, N: 16, K: 16}, shape{M: 16, N: 8, K: 16}), 32, kernel.MatrixTile{M: 16, N: 16, K: 16}},
		"AMD GCN":         {gpu(kernel.AMD, 64, 64), 64, kernel.MatrixTile{}},
		"AMD RDNA 3":      {gpu(kernel.AMD, 32, 64, shape{M: 16, N: 16, K: 16}), 32, kernel.MatrixTile{M: 16, N: 16, K: 16}},
		"Intel":           {gpu(kernel.Intel, 16, 32, shape{M: 8, N: 16, K: 16}), 16, kernel.MatrixTile{}},
		"unusable shapes": {gpu(nvidia, 32, 32, shape{M: 1, N: 16, K: 16}, shape{M: 16, N: 64, K: 16}), 32, kernel.MatrixTile{}},
	} {
		g, err := newGeometry(want.info, &config, settings{})
		require.NoError(t, err, name)
		assert.Equal(t, want.lanes, g.lanes, name)
		assert.Equal(t, want.matrix, g.matrixTile, name)
		assert.Equal(t, want.lanes, g.width, name)
		assert.Positive(t, g.handover.TileKeys, name)

		attn := &tuned{config: config, geometry: g}
		assert.Equal(t, g.hasMatrices(), attn.multipliesInHalf(engine.F16, engine.F16), name)
		assert.False(t, attn.multipliesInHalf(engine.BF16, engine.F16), name)
		attn.config.Precision = Half
		assert.Equal(t, g.hasMatrices(), attn.multipliesInHalf(engine.F32, engine.E4M3), name)
	}
}
