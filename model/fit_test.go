package model_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

// refusal returns the figures of a load that must not fit.
func refusal(t *testing.T, dev *engine.Device, path string, o model.Options) *model.MemoryError {
	t.Helper()
	o.Progress = model.ProgressFunc(func(_, _ int64) { t.Error("the weights began to load") })
	_, err := model.Load(t.Context(), dev, path, o)
	require.ErrorIs(t, err, engine.ErrOutOfMemory)
	figures, ok := errors.AsType[*model.MemoryError](err)
	require.True(t, ok, err)
	return figures
}

func TestACacheBeyondTheDevicesBudget(t *testing.T) {
	dev := enginetest.Device(t)
	config := model.GeneratorConfig{Blocks: 1 << 18, BlockSize: 1024, CacheType: engine.F32}
	figures := refusal(t, dev, ggufFolder+"smollm3.gguf", model.Options{Generator: config})
	assert.EqualValues(t, 4*2*2*8*4<<28, figures.Cache, "layers, K and V, heads, their size, bytes and tokens")
	assert.Positive(t, figures.FittingTokens)
	assert.LessOrEqual(t, figures.Free, dev.Info().Memory)
	assert.Regexp(t, `needs 0.0 MiB for weights, 128.00 GiB for the f32 cache of 268435456 tokens and 64.\d MiB for scratch, `+
		`and .* has .*iB free; a cache of \d+ tokens would fit`, figures.Error())
}

func TestWhatIsSaidToFitDoes(t *testing.T) {
	const path, slack = "testdata/tiny/qwen3", 1 << 20
	dev := enginetest.Device(t)
	model.SetMemory(t, dev, 0)
	least := refusal(t, dev, path, model.Options{})
	assert.Contains(t, least.Error(), "no cache would fit")

	model.SetMemory(t, dev, least.Weights*6/16+least.Cache+least.Scratch)
	assert.Contains(t, refusal(t, dev, path, model.Options{}).Error(), "such as this model in Q5_K_M")
	forced, err := model.Load(t.Context(), dev, path, model.Options{Overcommit: true})
	require.NoError(t, err)
	require.NoError(t, newGenerator(t, forced, model.GeneratorConfig{Blocks: 4}).Close())
	require.NoError(t, forced.Close())

	model.SetMemory(t, dev, least.Weights+least.Cache+least.Scratch+slack)
	m := load(t, dev, path)
	assert.Equal(t, least.Weights, m.Info().WeightBytes)
	room, err := m.Room(model.GeneratorConfig{})
	require.NoError(t, err)
	_, err = m.NewGenerator(model.GeneratorConfig{Blocks: room + 1})
	figures, ok := errors.AsType[*model.MemoryError](err)
	require.True(t, ok, err)
	assert.Equal(t, room*64, figures.FittingTokens)

	halved, err := m.Room(model.GeneratorConfig{DraftModel: m})
	require.NoError(t, err)
	assert.LessOrEqual(t, halved, room/2, "a draft model has a cache of its own")

	before := dev.Stats().LiveBytes
	newGenerator(t, m, model.GeneratorConfig{Blocks: room})
	assert.InEpsilon(t, slack, dev.Stats().LiveBytes-before, 0.1, "the cache and the activations take what was left")
}

func TestADriverThatGivesMoreThanItsBudget(t *testing.T) {
	dev := enginetest.Device(t)
	before := dev.Stats().LiveBytes
	assert.True(t, model.DriverGives(dev, 300<<20))
	assert.Equal(t, before, dev.Stats().LiveBytes)

	roomy := load(t, dev, "testdata/tiny/qwen3")
	require.NoError(t, roomy.Warning())
	model.SetBudget(t, dev, 0)
	newGenerator(t, roomy, model.GeneratorConfig{Blocks: 4})
	assert.ErrorContains(t, roomy.Warning(), "for the f16 cache of 256 tokens")
	assert.ErrorContains(t, load(t, dev, "testdata/tiny/qwen3").Warning(), "memory budget, which may be slow: the model needs")
}

func TestProgressRunsFromNothingToAll(t *testing.T) {
	var steps []int64
	var whole int64
	progress := model.ProgressFunc(func(done, total int64) { steps, whole = append(steps, done), total })
	m, err := model.Load(t.Context(), enginetest.Device(t), ggufFolder+"qwen3.gguf", model.Options{Progress: progress})
	require.NoError(t, err)
	defer func() { assert.NoError(t, m.Close()) }()
	assert.Equal(t, m.Info().WeightBytes, whole)
	assert.Equal(t, []int64{0, whole}, []int64{steps[0], steps[len(steps)-1]})
	assert.True(t, slices.IsSorted(steps))
	assert.Greater(t, len(steps), 10)
}
