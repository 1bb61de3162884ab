//go:build slow

package attention

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/tuning"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/spirv"
)

// attendToOnes runs a step whose values are all 1, and so whose outputs must be.
func attendToOnes(t *testing.T, a *Attention, cacheType engine.DType, keys, queries int, options ...PlanOption) error {
	c := a.Config()
	cache, err := paged.New(a.dev, paged.Config{Layers: 1, KVHeads: c.KVHeads, HeadDim: c.HeadDim, ValueDim: c.ValueDim, Type: cacheType, Blocks: 8})
	require.NoError(t, err)
	defer func() { assert.NoError(t, cache.Close()) }()
	batch, err := cache.Append(cache.NewSequence().Tokens(keys).Queries(queries))
	require.NoError(t, err)
	plan, err := a.Plan(batch, options...)
	require.NoError(t, err)
	rec := a.dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()
	filled := func(word uint32, shape ...int) *engine.Tensor {
		tensor := enginetest.Tensor(t, a.dev, engine.F16, nil, shape...)
		rec.Fill(tensor.Range(), word)
		return tensor
	}
	const ones = 0x3c00_3c00
	args := Args{
		Layer: cache.Layer(0), Q: filled(ones, queries, c.QHeads, c.HeadDim), Out: filled(0, queries, c.QHeads, c.ValueDim),
		K: filled(ones, keys, c.KVHeads, c.HeadDim), V: filled(ones, keys, c.KVHeads, c.ValueDim),
	}
	a.Forward(rec, plan, args)
	if err := rec.Submit(t.Context()); err != nil {
		return err
	}
	for _, x := range enginetest.Floats(t, args.Out) {
		require.InDelta(t, 1, x, 2e-3)
	}
	return nil
}

func TestSelfCheckRunsOnceForEachSpecialization(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	dev := enginetest.Open(t, engine.Options{})
	dispatches := func(cacheType engine.DType) int64 {
		a, err := New(dev, Config{QHeads: 2, KVHeads: 1, HeadDim: 8})
		require.NoError(t, err)
		before := dev.Stats().Dispatches
		require.NoError(t, attendToOnes(t, a, cacheType, 20, 1))
		require.NoError(t, a.Warning())
		return dev.Stats().Dispatches - before
	}
	const scatterAndDecode = 2
	assert.Greater(t, dispatches(engine.F16), int64(scatterAndDecode))
	assert.EqualValues(t, scatterAndDecode, dispatches(engine.F16))
	assert.Greater(t, dispatches(engine.E4M3), int64(scatterAndDecode))

	file, err := tuning.Load(dev.Info())
	require.NoError(t, err)
	assert.Len(t, file.Passed, 2)
	dev = enginetest.Open(t, engine.Options{})
	assert.EqualValues(t, scatterAndDecode, dispatches(engine.F16), "in a later process")

	require.NoError(t, tuning.Update(dev.Info(), func(f *tuning.File) {
		for name := range f.Passed {
			f.Passed[name] = false
		}
	}))
	a, err := New(enginetest.Open(t, engine.Options{}), Config{QHeads: 2, KVHeads: 1, HeadDim: 8})
	require.NoError(t, err)
	require.NoError(t, attendToOnes(t, a, engine.F16, 20, 1))
	require.ErrorContains(t, a.Warning(), "failed its self-check")
	assert.Equal(t, "32 lanes through shared memory", a.Path().Name)
}

// Each fault is a geometry that the kernel cannot serve, as if its driver had miscompiled it.
func TestAPlantedFaultIsCaughtAndAvoided(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{As: "a770"})
	for name, c := range map[string]struct {
		plant           func(*geometry.Geometry)
		cacheType       engine.DType
		queries, splits int
	}{
		"decode leaves heads unwritten":  {func(g *geometry.Geometry) { g.Decode.TileRows, g.Decode.Rows, g.RowTeams = 3, 1, 1 }, engine.F16, 1, 1},
		"paired decode misses lanes":     {func(g *geometry.Geometry) { g.PairedTeam = 3 }, engine.E4M3, 1, 1},
		"prefill leaves rows unwritten":  {func(g *geometry.Geometry) { g.Prefill.Width /= 2 }, engine.F16, 100, 1},
		"the reduction repeats splits":   {func(g *geometry.Geometry) { g.Reduce.Team = 3 }, engine.F16, 1, 3},
		"the wide reduction drops lanes": {func(g *geometry.Geometry) { g.WideReduce.Team = 3 }, engine.F16, 1, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			a, err := New(dev, Config{QHeads: 3, KVHeads: 1, HeadDim: 16})
			require.NoError(t, err)
			c.plant(&a.impl.(tuned).paths.Current().Geometry)
			require.NoError(t, attendToOnes(t, a, c.cacheType, 100, c.queries, Splits(c.splits)))
			require.ErrorContains(t, a.Warning(), "failed its self-check")
			assert.Equal(t, "32 lanes through shared memory", a.Path().Name)
		})
	}
}

func TestAFaultInTheMatrixKernelCostsOnlyTheMatrices(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{As: "rtx4090"})
	a, err := New(dev, Config{QHeads: 1, HeadDim: 8})
	require.NoError(t, err)
	g := &a.impl.(tuned).paths.Current().Geometry
	require.Equal(t, len(dev.Info().Features.Matrices) > 0, g.HasMatrices())
	if !g.HasMatrices() {
		return
	}
	assert.Equal(t, 2e-3, a.Tolerance(engine.F16, engine.F16))
	assert.Equal(t, 1e-5, a.Tolerance(engine.BF16, engine.F16))
	half, err := New(dev, Config{QHeads: 1, HeadDim: 8, Precision: Half})
	require.NoError(t, err)
	assert.Equal(t, 2e-3, half.Tolerance(engine.F32, engine.E4M3))

	// The kernel that knows the fragments gives way to the one that does not, and that to the plain one.
	// Each gets a cache type that is yet to be checked.
	for _, c := range []struct {
		givenUp   string
		cacheType engine.DType
	}{{"fragments", engine.F16}, {"matrices", engine.BF16}} {
		if g = &half.impl.(tuned).paths.Current().Geometry; c.givenUp == "fragments" && !g.Matrices.Fragments.Known() {
			continue
		}
		g.Matrix.Width /= 2
		require.NoError(t, attendToOnes(t, half, c.cacheType, 100, 100))
		require.ErrorContains(t, half.Warning(), "cooperative matrices")
		require.Equal(t, false, half.Path().Options[c.givenUp], c.givenUp)
	}
	assert.Equal(t, 1e-5, half.Tolerance(engine.F16, engine.F16))
}

func TestARefusedProbeCostsOnlyTheFragments(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	probes := 0
	for range 2 {
		dev := enginetest.Open(t, engine.Options{As: "rtx4090"})
		if !kernel.Profile(dev).Matrices.Present() {
			return
		}
		kernel.EditsOf(dev)["probe_fragments"] = func(*spirv.Module) (*spirv.Module, error) {
			probes++
			return nil, engine.ErrDriver
		}
		a, err := New(dev, Config{QHeads: 1, HeadDim: 8})
		require.NoError(t, err)
		require.ErrorContains(t, a.Warning(), "fragments of cooperative matrices are not used")
		assert.Contains(t, a.Path().Name, "cooperative matrices")
	}
	assert.Equal(t, 1, probes, "a later process remembers")
}

func TestAFaultInDecodeOnFragmentsIsAvoided(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	dev := enginetest.Open(t, engine.Options{As: "rtx4090"})
	if !kernel.Profile(dev).Matrices.Present() {
		return
	}
	kernel.EditsOf(dev)["decode_fragments"] = enginetest.Subtracts.Plant
	require.NoError(t, tuning.Update(dev.Info(), func(f *tuning.File) { f.Winners["1x16x16"] = Options{"decode_matrices": true} }))
	a, err := New(dev, Config{QHeads: 1, HeadDim: 16})
	require.NoError(t, err)
	require.NoError(t, attendToOnes(t, a, engine.F16, 100, 1))
	require.ErrorContains(t, a.Warning(), "failed its self-check")
	assert.Equal(t, false, a.Path().Options["fragments"])
}

// No path over an application's pools does without these.
func TestAFaultInLocatingOrDealingIsAnError(t *testing.T) {
	for name, fault := range map[string]enginetest.Fault{"locate": enginetest.TakesLess, "deal": enginetest.TakesUnequal} {
		t.Setenv(tuning.Variable, t.TempDir())
		dev := enginetest.Open(t, engine.Options{})
		kernel.EditsOf(dev)[name] = fault.Plant
		a, err := New(dev, Config{QHeads: 1, HeadDim: 8})
		require.NoError(t, err)
		plan, err := a.PlanLengths([]paged.Entry{{New: 1, Queries: 1}})
		require.NoError(t, err)
		zeros := func(shape ...int) *engine.Tensor { return enginetest.Tensor(t, dev, engine.F16, nil, shape...) }
		rec := dev.Record()
		a.Forward(rec, plan, Args{
			Pools: Pools{Keys: zeros(2, 16, 1, 8), Values: zeros(2, 16, 1, 8), Table: enginetest.Tensor(t, dev, engine.I32, []float32{1, 0}, 1, 2)},
			Q:     zeros(1, 1, 8), K: zeros(1, 1, 8), V: zeros(1, 1, 8), Out: zeros(1, 1, 8),
		})
		require.ErrorContains(t, rec.Err(), "even the portable", name)
		require.NoError(t, rec.Close())
	}
}

// Every path shares scatter, so nothing is left to fall back on.
func TestAFaultInScatterIsAnError(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	kernel.Profile(dev).ScatterLanes = 3
	a, err := New(dev, Config{QHeads: 1, HeadDim: 32})
	require.NoError(t, err)
	err = attendToOnes(t, a, engine.E4M3, 100, 1)
	require.ErrorIs(t, err, engine.ErrDriver)
	assert.ErrorContains(t, err, "even the portable")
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

	winner := after(func(f *tuning.File) { f.Winners["2x8x8"] = Options{"decode_step": 2} })
	require.NoError(t, winner.Warning())
	assert.Equal(t, 2, winner.Path().Options["decode_step"])

	config.Deterministic = true
	assert.Equal(t, untuned.Path(), after(func(*tuning.File) {}).Path())
	config.Deterministic = false

	config.Precision = Full
	exact := after(func(f *tuning.File) { f.Winners["2x8x8"]["matrices"] = true })
	require.NoError(t, exact.Warning())
	assert.Equal(t, winner.Path().Options, exact.Path().Options)
	assert.NotContains(t, exact.Path().Name, "matrices")
	config.Precision = AsStored

	impossible := after(func(f *tuning.File) { f.Winners["2x8x8"] = Options{"decode_step": 3} })
	require.ErrorContains(t, impossible.Warning(), "damaged tuning file")
	assert.Equal(t, untuned.Path(), impossible.Path())

	require.NoError(t, os.WriteFile(tuning.Path(dev.Info()), []byte(`{"version": 1, "pas`), 0o600))
	cut, err := New(dev, config)
	require.NoError(t, err)
	require.ErrorContains(t, cut.Warning(), "damaged tuning file")
	assert.Equal(t, untuned.Path(), cut.Path())
}

func TestAFaultWithAddressesCostsOnlyTheAddresses(t *testing.T) {
	info := enginetest.Device(t).Info()
	t.Setenv(tuning.Variable, t.TempDir())
	if !info.Features.Addresses {
		return
	}
	attend := func(change func(*tuning.File)) *Attention {
		require.NoError(t, tuning.Update(info, change))
		a, err := New(enginetest.Open(t, engine.Options{}), Config{QHeads: 2, KVHeads: 1, HeadDim: 8})
		require.NoError(t, err)
		require.NoError(t, attendToOnes(t, a, engine.F16, 20, 1))
		return a
	}
	right := attend(func(f *tuning.File) { f.Winners["2x8x8"] = Options{"addresses": true} })
	require.NoError(t, right.Warning())
	failed := attend(func(f *tuning.File) {
		for name := range f.Passed {
			f.Passed[name] = false
		}
	})
	require.ErrorContains(t, failed.Warning(), "failed its self-check")
	assert.Equal(t, false, failed.Path().Options["addresses"])
	assert.Equal(t, right.Path().Name, failed.Path().Name)
}
