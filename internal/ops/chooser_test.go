//go:build slow

package ops

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
	"github.com/vkattn/vkattn/internal/tuning"
	"github.com/vkattn/vkattn/spirv"
)

// gatedProduct is the layer of TestLinear, so that the tests share what the driver compiles.
func gatedProduct(tokens int) product {
	return product{fusionSpec{weightsSpec: weightsSpec{Codec: codec.BF16}, Norm: true, Bias: true, Activation: SiLU, Gated: true}, tokens, 168}
}

func quantizedProduct(tokens int) product {
	o := gatedProduct(tokens)
	o.fusion.Codec, o.columns = codec.Q8_0, 192
	return o
}

// plant makes c compile one spec with a fault.
func plant(t *testing.T, f enginetest.Fault, c *Chooser, faulty spec) {
	module, constants, err := kernel.Specialize(faulty)
	require.NoError(t, err)
	module, err = f.Plant(module)
	require.NoError(t, err)
	compile := c.compile
	c.compile = func(s spec) (*engine.Pipeline, error) {
		if s != faulty {
			return compile(s)
		}
		return c.dev.Pipeline(module, engine.PipelineOptions{Constants: constants, SubgroupSize: s.Module().Lanes})
	}
}

func TestAPlantedFaultIsCaughtAndAvoided(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	own, gpu := tilingFor(kernel.Profile(dev)), portableTiling()
	// These set them apart from the last resort, and change nothing for bf16.
	own.fastUnpack, gpu.fastUnpack = true, true
	narrow := own
	if narrow.subgroup() == 0 {
		narrow.lanes = 16
	}
	type planted struct {
		tiling Tiling
		o      operation
		fault  enginetest.Fault
	}
	cases := map[string]planted{
		"matvec_packs": {gpu, quantizedProduct(1), enginetest.Subtracts},
		"matvec":       {own, gatedProduct(1), enginetest.Subtracts},
		"matmul":       {gpu, gatedProduct(70), enginetest.Subtracts},
		"embed":        {own, lookUp{codec.BF16}, enginetest.ShiftsRight},
		"head_norm":    {narrow, headNorm{}, enginetest.Subtracts},
		"argmax":       {narrow, argmax{}, enginetest.TakesTies},
	}
	if own.takesPacks() {
		cases["matvec_rows"] = planted{own, quantizedProduct(1), enginetest.Subtracts}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			chooser := newChooser(dev, c.tiling)
			plant(t, c.fault, chooser, c.o.spec(c.tiling))
			tiling, _, err := chooser.choose(c.o)
			require.NoError(t, err)
			assert.Equal(t, portableTiling(), tiling)
			require.ErrorContains(t, chooser.Warning(), name+" kernel is not used: it failed its self-check on this device: it gave")

			chooser = newChooser(dev, c.tiling)
			tiling, _, err = chooser.choose(c.o)
			require.NoError(t, err)
			assert.Equal(t, portableTiling(), tiling, "the failure is remembered")
		})
	}
}

func TestAFaultInAnyPortableKernelIsCaught(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	for f, operations := range map[enginetest.Fault][]operation{
		enginetest.Adds:         {adjustLogits, findPeaks, tallyBins, groupCandidates, reportOdds, softCap{}},
		enginetest.Multiplies:   {chooseExperts{}},
		enginetest.Subtracts:    {addNorm{}, sigmoidGate{}, sumExperts{}},
		enginetest.TakesLess:    {drawTokens, feedTokens},
		enginetest.TakesUnequal: {groupChoices{}},
	} {
		for _, o := range operations {
			c := newChooser(dev, portableTiling())
			plant(t, f, c, o.spec(c.tiling))
			_, _, err := c.choose(o)
			assert.ErrorContains(t, err, "even the portable "+o.spec(c.tiling).Module().Name+" kernel", "%T", o)
		}
	}
}

func TestAFaultInIntegerDotsCostsOnlyThose(t *testing.T) {
	dev, o := enginetest.Open(t, engine.Options{}), quantizedProduct(1)
	if !dev.Info().Features.IntegerDots {
		return
	}
	plain := portableTiling()
	plain.lanes, plain.shuffle = kernel.Profile(dev).Lanes, true
	dots := plain
	dots.dots = true
	chooser := newChooser(dev, dots)
	plant(t, enginetest.Subtracts, chooser, o.spec(dots))
	tiling, _, err := chooser.choose(o)
	require.NoError(t, err)
	assert.Equal(t, plain, tiling)
	require.ErrorContains(t, chooser.Warning(), "matvec_packs kernel is not used")
}

func TestAFaultInNarrowingCostsOnlyTheMatrices(t *testing.T) {
	for name, edit := range map[string]func(*spirv.Module) (*spirv.Module, error){
		"wrong":   enginetest.Multiplies.Plant,
		"refused": func(*spirv.Module) (*spirv.Module, error) { return nil, engine.ErrDriver },
	} {
		t.Setenv(tuning.Variable, t.TempDir())
		dev, plain := enginetest.Open(t, engine.Options{}), portableTiling()
		if plain.matrices = kernel.Profile(dev).Matrices; !plain.matrices.Present() {
			return
		}
		kernel.EditsOf(dev)["narrow"] = edit
		chooser := newChooser(dev, plain.withMatrices())
		tiling, _, err := chooser.choose(gatedProduct(70))
		require.NoError(t, err, name)
		assert.Equal(t, plain, tiling, name)
		require.ErrorContains(t, chooser.Warning(), "matmul_matrix kernel is not used", name)
	}
}

// Of the drivers in CI, Lavapipe 26.2 has cooperative matrices. Elsewhere the fault is in the last resort.
func TestAFaultInTheMatrixKernelCostsOnlyTheMatrices(t *testing.T) {
	dev, o := enginetest.Open(t, engine.Options{}), gatedProduct(70)
	plain := portableTiling()
	plain.matrices = kernel.Profile(dev).Matrices
	chooser := newChooser(dev, plain.withMatrices())
	plant(t, enginetest.Subtracts, chooser, o.spec(chooser.tiling))
	tiling, _, err := chooser.choose(o)
	if !plain.matrices.Present() {
		require.ErrorContains(t, err, "even the portable matmul kernel")
		return
	}
	require.NoError(t, err)
	assert.Equal(t, plain, tiling)
	require.ErrorContains(t, chooser.Warning(), "matmul_matrix kernel is not used")
}

func TestAFaultInTheLastResortIsAnError(t *testing.T) {
	chooser := newChooser(enginetest.Open(t, engine.Options{}), portableTiling())
	plant(t, enginetest.TakesTies, chooser, argmax{}.spec(chooser.tiling))
	p := NewPass(chooser, 0)
	defer func() { assert.NoError(t, p.Close()) }()
	p.kernel(argmax{})
	require.ErrorIs(t, p.Rec.Err(), engine.ErrDriver)
	require.ErrorContains(t, p.Rec.Err(), "even the portable argmax kernel")
}

func TestEachSpecializationIsCheckedOnceOnItsOwnPipeline(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	dispatches := func(dev *engine.Device, o operation) int64 {
		chooser, before := newChooser(dev, tilingFor(kernel.Profile(dev)).withMatrices()), dev.Stats().Dispatches
		compile := chooser.compile
		chooser.compile = func(s spec) (*engine.Pipeline, error) {
			assert.Equal(t, o.spec(chooser.tiling), s)
			return compile(s)
		}
		_, _, err := chooser.choose(o)
		require.NoError(t, err)
		require.NoError(t, chooser.Warning())
		return dev.Stats().Dispatches - before
	}
	operations := []operation{gatedProduct(1), gatedProduct(3), lookUp{codec.F16}, headNorm{}, addNorm{}, softCap{}, groupChoices{}, sumExperts{}, argmax{}}
	dev := enginetest.Open(t, engine.Options{})
	for _, o := range operations {
		assert.EqualValues(t, 1, dispatches(dev, o))
		assert.Zero(t, dispatches(dev, o))
	}
	if kernel.Profile(dev).Matrices.Present() {
		assert.EqualValues(t, 2, dispatches(dev, gatedProduct(70)), "its inputs are narrowed first")
		assert.Zero(t, dispatches(dev, gatedProduct(70)))
	}
	later := enginetest.Open(t, engine.Options{})
	assert.Zero(t, dispatches(later, argmax{}), "in a later process")
}

func TestASpillStepsDownToASmallerTile(t *testing.T) {
	chooser := newChooser(enginetest.Device(t), portableTiling().with(OneToken, Size{Rows: 4, Tokens: 1, Passes: 4}))
	chooser.spills = func(spec, *engine.Pipeline) bool { return true }
	chooser.settled[OneToken] = true
	tiling, _, err := chooser.choose(gatedProduct(1))
	require.NoError(t, err)
	assert.Equal(t, 4, tiling.sizes[OneToken].Rows, "a winner of tuning stays")

	chooser.settled[OneToken] = false
	clear(chooser.proven)
	tiling, _, err = chooser.choose(gatedProduct(1))
	require.NoError(t, err)
	assert.Equal(t, 2, tiling.sizes[OneToken].Rows)
	require.NoError(t, chooser.Warning())
}

func TestEveryCardsTilesFitAndStepDownToAnEnd(t *testing.T) {
	for _, card := range profile.Cards() {
		p := profile.Named(card)
		for load := range loads {
			tiling := tilingFor(&p)
			if load == OnMatrices {
				tiling = tiling.withMatrices()
			}
			o := gatedProduct(load.Tokens())
			o.columns = 4096
			for steps, more := 0, true; more; steps++ {
				require.Less(t, steps, 8)
				shared, err := kernel.SharedBytes(o.spec(tiling))
				require.NoError(t, err)
				assert.LessOrEqual(t, shared, p.Limits.SharedBytes, "%s, %v", card, tiling.sizes[load])
				tiling, more = tiling.smaller(load)
			}
			shared, err := kernel.SharedBytes(o.spec(portableTiling()))
			require.NoError(t, err)
			assert.LessOrEqual(t, shared, 16<<10, "the least that Vulkan promises")
		}
	}
}

func TestWinnersOfTuningAreUsed(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	dev := enginetest.Open(t, engine.Options{})
	own := tilingFor(kernel.Profile(dev))
	winner := own.candidates(OneToken)[1]
	require.NoError(t, SaveWinners(dev, map[Load]Size{OneToken: winner, OnMatrices: gpuSizes[OnMatrices][0]}))
	chooser, err := NewChooser(dev, false)
	require.NoError(t, err)
	require.NoError(t, chooser.Warning())
	assert.Equal(t, own.with(OneToken, winner).sizes, chooser.tiling.sizes, "and no f16 unless it is allowed")

	unknown := Size{Rows: 3, Tokens: 1, Passes: 1}
	require.False(t, slices.Contains(own.candidates(OneToken), unknown))
	require.NoError(t, SaveWinners(dev, map[Load]Size{OneToken: unknown}))
	chooser, err = NewChooser(dev, false)
	require.NoError(t, err)
	require.ErrorContains(t, chooser.Warning(), "damaged tuning file")
	assert.Equal(t, own.sizes, chooser.tiling.sizes)
}

func TestAContestRecordsARivalThatPassesItsCheck(t *testing.T) {
	contest, err := NewContest(t.Context(), enginetest.Open(t, engine.Options{As: "a770"}), 40, 2*3*40*80)
	require.NoError(t, err)
	defer func() { assert.NoError(t, contest.Close()) }()
	assert.Len(t, contest.layers, 4, "two pairs hold the bytes")
	for load, wantPairs := range map[Load]int{OneToken: 2, ManyTokens: 1} {
		rivals := contest.Rivals(load)
		require.NotContains(t, rivals, contest.Best(load))
		if len(rivals) == 0 { // the deeper tile needs 32 KiB
			require.Less(t, kernel.Profile(contest.sample.Rec.Device()).Limits.SharedBytes, 32<<10)
			continue
		}
		pass, pairs, err := contest.Record(load, rivals[0])
		require.NoError(t, err)
		assert.Equal(t, wantPairs, pairs)
		require.NoError(t, pass.Rec.Submit(t.Context()))
		require.NoError(t, pass.Close())
	}
}
