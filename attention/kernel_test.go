package attention_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/paged"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

func appended(seen, tokens int) paged.Entry {
	return paged.Entry{Seen: seen, New: tokens, Queries: tokens}
}

// mixed has prefill, chunked prefill, decode, and sequences with no queries or no keys.
var mixed = []paged.Entry{
	appended(0, 37), appended(300, 1), {Seen: 5, New: 2}, appended(70, 21), {Queries: 2}, appended(0, 1), {Seen: 9, Queries: 30},
}

// small is the config of the tests that are not about shapes. They share its pipelines.
var small = attention.Config{QHeads: 2, KVHeads: 1, HeadDim: 8}

func requireRight(t *testing.T, dev *engine.Device, c trial.Case) {
	t.Helper()
	require.NoError(t, trial.Check(t.Context(), dev, c))
}

func newTrial(t testing.TB, dev *engine.Device, c trial.Case) *trial.Trial {
	t.Helper()
	tr, err := trial.New(t.Context(), dev, c)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, tr.Close()) })
	return tr
}

// runCases runs each case as a parallel subtest, since compiling takes most of their time.
func runCases(t *testing.T, cases map[string]trial.Case) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requireRight(t, enginetest.Device(t), c)
		})
	}
}

func TestShapes(t *testing.T) {
	decodes := []paged.Entry{appended(70, 1), appended(3, 1)}
	cases := map[string]trial.Case{
		"SmolLM2":      {Config: attention.Config{QHeads: 9, KVHeads: 3, HeadDim: 64}, Sequences: mixed, LSE: true},
		"head size 1":  {Config: attention.Config{QHeads: 3, HeadDim: 1}, Sequences: mixed, BlockSize: 1, Input: engine.F16, Output: engine.F16},
		"ratio of 128": {Config: attention.Config{QHeads: 128, KVHeads: 1, HeadDim: 8}, Sequences: decodes, BlockSize: 1024},
		"Qwen2 decode": {Config: attention.Config{QHeads: 7, KVHeads: 1, HeadDim: 128}, Sequences: decodes, Type: engine.E4M3},
	}
	if !testing.Short() {
		cases["latent"] = trial.Case{
			Config: attention.Config{QHeads: 4, KVHeads: 1, HeadDim: 576, ValueDim: 512}, Sequences: mixed[:2], Type: engine.BF16,
		}
		for _, dim := range []int{64, 128} {
			cases[fmt.Sprint("a long prompt at head size ", dim)] = trial.Case{
				Config:    attention.Config{QHeads: 5, KVHeads: 1, HeadDim: dim, Position: attention.RotateHalf, RoPE: attention.RoPE{Dim: 64}},
				Sequences: []paged.Entry{appended(7, 131), appended(70, 1), appended(0, 9)}, LSE: true,
			}
		}
	}
	runCases(t, cases)
}

// everything turns on every score option at once.
func everything(c trial.Case) trial.Case {
	c.Config.Masking, c.Config.Window, c.Config.Softcap = attention.Asymmetric, 40, 3
	c.Config.Position, c.Config.RoPE.Dim = attention.RotateHalf, 16
	c.Config.Slopes = slices.Repeat([]float32{0.05}, c.Config.QHeads)
	c.Config.Relative = attention.RelativeBias{Buckets: 8, MaxDistance: 20, Bidirectional: true}
	c.Mask, c.Bias, c.Sinks, c.LSE, c.Splits = trial.ByRow, trial.BySequence, true, true, 3
	return c
}

// Devices without these subgroup sizes run them through shared memory.
func TestGPUGeometries(t *testing.T) {
	cases := map[string]trial.Case{}
	for _, lanes := range []int{32, 64} {
		cases[fmt.Sprint(lanes, " lanes")] = trial.Case{
			Config:  attention.Config{QHeads: 4, KVHeads: 2, HeadDim: 2 * lanes},
			Options: attention.Options{"lanes": lanes}, Sequences: mixed, LSE: true,
		}
	}
	cases["every option"] = everything(trial.Case{
		Config:  attention.Config{QHeads: 3, KVHeads: 1, HeadDim: 24},
		Options: attention.Options{"lanes": 32}, Sequences: mixed, Type: engine.E4M3, BlockSize: 6,
	})
	if !testing.Short() {
		cases["a team of 64"] = trial.Case{
			Config:  attention.Config{QHeads: 2, KVHeads: 1, HeadDim: 576, ValueDim: 512},
			Options: attention.Options{"lanes": 64}, Sequences: []paged.Entry{appended(40, 1), appended(3, 9)},
		}
	}
	runCases(t, cases)
}

// These run a GPU's geometry on the device's own subgroups.
func TestVendorGeometries(t *testing.T) {
	intel, nvidia := enginetest.Open(t, engine.Options{As: "a770"}), enginetest.Open(t, engine.Options{As: "rtx4090"})
	run := func(name string, dev *engine.Device, c trial.Case) {
		c.Options = attention.Options{"lanes": dev.Info().Features.SubgroupSize, "matrices": false}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requireRight(t, dev, c)
		})
	}
	long := []paged.Entry{appended(2500, 1), appended(40, 1)}
	run("rows over several subgroups", intel, trial.Case{
		Config: attention.Config{QHeads: 7, KVHeads: 1, HeadDim: 128}, Sequences: mixed, LSE: true,
	})
	run("FP8 in pairs", nvidia, trial.Case{
		Config:    attention.Config{QHeads: 4, KVHeads: 2, HeadDim: 48, ValueDim: 64, Position: attention.RotateHalf},
		Sequences: append(long, appended(3, 1)), Type: engine.E4M3, Layout: paged.NHD, BlockSize: 6,
	})
	run("FP8 in pairs, in one split", intel, trial.Case{
		Config: attention.Config{QHeads: 1, HeadDim: 16}, Sequences: long, Splits: 1, Type: engine.E5M2, KeyScale: 0.05, ValueScale: 3,
	})
	if !testing.Short() {
		run("integers in pairs", nvidia, trial.Case{
			Config:    attention.Config{QHeads: 2, KVHeads: 1, HeadDim: 128, ValueDim: 96},
			Sequences: append(long, appended(3, 30)), Type: engine.KeysAndValues(engine.Int4, engine.Int8), Centred: true, LSE: true,
		})
	}
	run("one key at a time", intel, trial.Case{Config: attention.Config{QHeads: 1, HeadDim: 256}, Sequences: long[1:]})
	run("many splits", nvidia, trial.Case{
		Config: attention.Config{QHeads: 2, HeadDim: 60}, Sequences: long, Splits: 75, LSE: true, Sinks: true,
	})
}

func TestWindowSidesAndSlopesBySequence(t *testing.T) {
	cases := map[string]trial.Case{}
	for _, impl := range []string{attention.Tuned, attention.Reference} {
		for _, sides := range [][3]int{{0, 20, 3}, {0, 0, 1}, {0, 1, 0}, {9, 40, 2}} {
			c := trial.Case{Config: small, Impl: impl, Sequences: mixed, Slopes: true, LSE: true}
			c.Config.Masking, c.Config.Window, c.Config.WindowBehind, c.Config.WindowAhead = attention.Local, sides[0], sides[1], sides[2]
			cases[fmt.Sprint(impl, sides)] = c
		}
	}
	runCases(t, cases)
}

func TestAngleTablesOverAPagedCache(t *testing.T) {
	cases := map[string]trial.Case{}
	for _, impl := range []string{attention.Tuned, attention.Reference} {
		c := trial.Case{Config: rotary(attention.ByPosition), Impl: impl, Sequences: mixed, Angles: true}
		c.Config.Masking, c.Config.RoPE.TrainedFreqs = attention.NoMasking, true
		cases[impl] = c
		c.Sequences, c.Trees, c.Padded = []paged.Entry{appended(50, 4)}, []attention.Tree{{Parents: []int{-1, 0, 0, 2}}}, true
		cases[impl+", a padded tree"] = c
	}
	runCases(t, cases)
}

func TestEveryPath(t *testing.T) {
	cases := map[string]trial.Case{}
	for _, path := range attention.Paths(enginetest.Device(t).Info()) {
		cases[path.Name] = everything(trial.Case{
			Config: attention.Config{QHeads: 2, KVHeads: 1, HeadDim: 20, ValueDim: 12}, Options: path.Options, Sequences: mixed, Type: engine.E5M2,
		})
	}
	cases["reference"] = everything(trial.Case{Config: attention.Config{QHeads: 2, HeadDim: 20}, Impl: attention.Reference, Sequences: mixed})
	runCases(t, cases)
}

func TestRoPEAtLongPositions(t *testing.T) {
	config := small
	config.Position = attention.RotateEveryOther
	far := attention.Tree{Parents: []int{-1, 0, 1}, Positions: []int{1_000_000, 1_000_001, 1_000_007}}
	requireRight(t, enginetest.Device(t), trial.Case{
		Config: config, Sequences: []paged.Entry{appended(5, 3)}, Trees: []attention.Tree{far}, Type: engine.F32,
	})
}

func TestSharedPrefix(t *testing.T) {
	dev := enginetest.Device(t)
	var sequences []paged.Entry
	for i := range 70 {
		sequences = append(sequences, appended(1000+i%7*9, 1))
	}
	sequences[40] = appended(1000, 5) // ends one group, and the next starts after it

	dispatches := func(shared bool, capacity int) int64 {
		tr := newTrial(t, dev, trial.Case{
			Config: small, Options: attention.Options{"shared_prefix": shared, "decode_groups": 1, "prefill_groups": 1},
			Sequences: sequences, SharedPrefix: 1000, LSE: true, Capacity: capacity,
		})
		before := dev.Stats().Dispatches
		require.NoError(t, tr.Run(t.Context()))
		count := dev.Stats().Dispatches - before
		require.NoError(t, tr.Check(t.Context(), 1000))
		return count
	}
	assert.Greater(t, dispatches(true, 0), dispatches(false, 0), "a shared prefix is a pass of its own, with a reduction")
	sequences[40] = appended(1000, 1)
	assert.Greater(t, dispatches(true, 1200), dispatches(false, 1200), "in a plan that is to be replayed")
}

func TestTinyWorkBudget(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{WorkBudget: time.Microsecond})
	tr := newTrial(t, dev, trial.Case{Config: small, Sequences: mixed, LSE: true})
	before := dev.Stats().Submissions
	require.NoError(t, tr.Run(t.Context()))
	assert.Greater(t, dev.Stats().Submissions-before, int64(10))
	require.NoError(t, tr.Check(t.Context(), 1000))
}

// The pool is past the smallest binding limit, and sequences span its pieces.
func TestPoolInPieces(t *testing.T) {
	c := trial.Case{Config: small, Sequences: mixed, LSE: true, BlockSize: 256, Type: engine.F32, Blocks: 40_000}
	c.Sequences = append(slices.Clone(mixed), appended(2000, 1), appended(1500, 40))
	for name, options := range map[string]engine.Options{"as the device is": {}, "split bindings": {Baseline: true}} {
		t.Run(name, func(t *testing.T) {
			dev, centred := enginetest.Open(t, options), c
			requireRight(t, dev, c)
			if !testing.Short() { // each piece has its own copy of the centres
				centred.Type, centred.Centred = engine.KeysAndValues(engine.Int4, engine.F32), true
				requireRight(t, dev, centred)
			}
		})
	}
}

// Queries and outputs are past the smallest binding limit, so they are bound a window at a time.
func TestTensorsPastOneBinding(t *testing.T) {
	const sequences, padded = 3, 1 << 20
	dev := enginetest.Device(t)
	attn, err := attention.New(dev, small)
	require.NoError(t, err)
	plan, err := attn.PlanLengths(slices.Repeat([]paged.Entry{appended(0, 1)}, sequences))
	require.NoError(t, err)
	qkv, out := enginetest.Tensor(t, dev, engine.F32, nil, sequences, padded, 4, 8), enginetest.Tensor(t, dev, engine.F32, nil, sequences, padded, 2, 8)
	firstToken := func(tensor *engine.Tensor, sequence int) *engine.Tensor {
		rows, err := tensor.Reshape(sequences*padded, tensor.Dim(2)*8)
		require.NoError(t, err)
		row, err := rows.Slice(sequence*padded, sequence*padded+1)
		require.NoError(t, err)
		return row
	}
	for i := range sequences {
		require.NoError(t, firstToken(qkv, i).SetFloats(t.Context(), slices.Repeat([]float32{float32(i + 1)}, 32)))
	}
	enginetest.Run(t, dev, func(rec *engine.Recording) { attn.Forward(rec, plan, attention.Args{QKV: qkv, Out: out}) })
	for i := range sequences {
		assert.InDeltaSlice(t, slices.Repeat([]float32{float32(i + 1)}, 16), enginetest.Floats(t, firstToken(out, i)), 1e-6)
	}
}

// Where a token has many more heads than decode has rows, prefill serves it.
func TestSplitsHoldForOneTokenInEitherKernel(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	dispatches := func(splits int) int64 {
		tr := newTrial(t, dev, trial.Case{
			Config: attention.Config{QHeads: 8, KVHeads: 1, HeadDim: 8}, Sequences: []paged.Entry{appended(63, 1)}, Splits: splits,
			Options: attention.Options{"lanes": 4, "decode_team": 4, "decode_rows": 1},
		})
		before := dev.Stats().Dispatches
		require.NoError(t, tr.Run(t.Context()))
		count := dev.Stats().Dispatches - before
		require.NoError(t, tr.Check(t.Context(), 8))
		return count
	}
	assert.Equal(t, dispatches(1)+1, dispatches(2), "two splits need a reduction")
}
