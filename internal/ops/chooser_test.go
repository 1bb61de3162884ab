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

// A fault replaces one SPIR-V opcode by another, as if a driver had miscompiled it.
type fault struct{ from, to uint32 }

var (
	subtracts   = fault{129, 131} // OpFAdd, OpFSub
	takesTies   = fault{186, 190} // OpFOrdGreaterThan, OpFOrdGreaterThanEqual
	shiftsRight = fault{196, 194} // OpShiftLeftLogical, OpShiftRightLogical
)

// plant makes c compile one spec with the fault.
func (f fault) plant(t *testing.T, c *Chooser, faulty spec) {
	const headerWords = 5
	module, constants, err := kernel.Specialize(faulty)
	require.NoError(t, err)
	code := module.Code()
	for at := headerWords; at < len(code); at += int(code[at] >> 16) {
		if code[at]&0xffff == f.from {
			code[at] ^= f.from ^ f.to
		}
	}
	require.NotEqual(t, module.Code(), code)
	module, err = spirv.Parse(kernel.Bytes(code))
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
	for name, c := range map[string]struct {
		tiling Tiling
		o      operation
		fault  fault
	}{
		"matvec":    {own, gatedProduct(1), subtracts},
		"matmul":    {gpu, gatedProduct(70), subtracts},
		"embed":     {own, lookUp{codec.BF16}, shiftsRight},
		"head_norm": {narrow, headNorm{}, subtracts},
		"argmax":    {narrow, argmax{}, takesTies},
	} {
		t.Run(name, func(t *testing.T) {
			chooser := newChooser(dev, c.tiling)
			c.fault.plant(t, chooser, c.o.spec(c.tiling))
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

func TestAFaultInAnySamplingKernelIsCaught(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	adds, takesLess := fault{131, 129}, fault{175, 177} // OpFSub, OpFAdd; OpSGreaterThanEqual, OpSLessThan
	for k, f := range map[samplingKernel]fault{
		adjustLogits: adds, findPeaks: adds, tallyBins: adds, groupCandidates: adds, reportOdds: adds, drawTokens: takesLess,
	} {
		c := newChooser(dev, portableTiling())
		f.plant(t, c, k.spec(c.tiling))
		_, _, err := c.choose(k)
		assert.ErrorContains(t, err, "even the portable "+string(k)+" kernel")
	}
}

// Of the drivers in CI, Lavapipe 26.2 has cooperative matrices. Elsewhere the fault is in the last resort.
func TestAFaultInTheMatrixKernelCostsOnlyTheMatrices(t *testing.T) {
	dev, o := enginetest.Open(t, engine.Options{}), gatedProduct(70)
	plain := portableTiling()
	plain.matrices = kernel.Profile(dev).Matrices
	chooser := newChooser(dev, plain.withMatrices())
	subtracts.plant(t, chooser, o.spec(chooser.tiling))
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
	takesTies.plant(t, chooser, argmax{}.spec(chooser.tiling))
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
