package attention_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/paged"
)

var (
	kernelCount = flag.Int("kernels", 0, "how many kernel shapes TestRandomCases draws; 0 is 12, or 6 with -short")
	firstKernel = flag.Int("first-kernel", 0, "the seed of the first of them")
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// drawKernel draws all that selects a pipeline. Its choices are even, where
// rapid's would favour the first. A card means its geometry on the device's own subgroups.
func drawKernel(r *rand.Rand, paths []attention.Path) (c trial.Case, trees bool, card string) {
	often, seldom := func() bool { return r.IntN(2) == 0 }, func() bool { return r.IntN(4) == 0 }
	wide := []engine.DType{engine.F32, engine.F16, engine.BF16}
	config := &c.Config
	config.KVHeads, config.HeadDim = pick(r, 1, 2, 3), pick(r, 2, 7, 8, 10, 16, 16, 24, 32)
	config.QHeads = config.KVHeads * pick(r, 1, 2, 3, 5)
	c.Input, c.Output, c.Type = pick(r, wide...), pick(r, wide...), pick(r, append(wide, engine.E4M3, engine.E5M2)...)
	c.Storage = pick(r, trial.Paged, trial.Paged, trial.Paged, trial.Dense, trial.Uncached)
	c.Layout, c.BlockSize = pick(r, paged.HND, paged.NHD, paged.HDN), pick(r, 1, 3, 4, 16, 64, 100)
	if c.Storage == trial.Dense {
		c.Type, c.DenseStride = pick(r, wide...), r.IntN(3)
	} else if often() {
		config.ValueDim = pick(r, 1, 8, 13, 40)
	}
	if c.Type >= engine.E4M3 && c.Storage == trial.Paged && often() {
		c.KeyScale, c.ValueScale = 0.05, 3
	}
	c.Fused, c.Padded, c.Misaligned, c.LSE, c.Sinks = often(), seldom(), seldom(), often(), seldom()
	config.Deterministic, trees = seldom(), seldom()

	config.Masking = pick(r, attention.Causal, attention.Causal, attention.NoMasking, attention.Local, attention.Symmetric, attention.Asymmetric)
	if config.Masking >= attention.Symmetric || seldom() {
		c.Mask = pick(r, trial.ByRow, trial.BySequence, trial.Broadcast)
	}
	if config.Masking == attention.Local || seldom() {
		config.Window = pick(r, 1, 5, 33, 100)
	}
	if seldom() {
		c.Bias = pick(r, trial.ByRow, trial.BySequence, trial.Broadcast)
	}
	if seldom() {
		config.Softcap = pick[float32](r, 1.5, 50, 1e4)
	}
	if seldom() {
		config.Scale = pick[float32](r, 1, -0.3)
	}
	if seldom() {
		config.Relative = attention.RelativeBias{Buckets: pick(r, 6, 32), MaxDistance: pick(r, 20, 128), Bidirectional: often()}
	}
	config.Position = pick(r, attention.NoPosition, attention.RotateHalf, attention.RotateEveryOther, attention.ALiBi)
	if config.Position == attention.RotateHalf || config.Position == attention.RotateEveryOther {
		config.RoPE.Dim, c.InvFreqs = pick(r, config.HeadDim/2*2, config.HeadDim/2*2, min(config.HeadDim/2*2, 16), 2), seldom()
	}
	if often() {
		c.Options = pick(r, paths...).Options
	} else if often() {
		card = pick(r, "a770", "rtx4090")
	}
	c.Slopes, c.Angles = seldom(), config.RoPE.Dim > 0 && !c.InvFreqs && often()
	if c.Storage == trial.Paged && c.KeyScale == 0 && often() {
		keys, values := pick(r, engine.Int8, engine.Int4, c.Type), pick(r, engine.Int8, engine.Int4, c.Type)
		c.Type, c.Centred = engine.KeysAndValues(keys, values), often()
	}
	return c, trees, card
}

// steps draws all that needs no new pipeline.
func steps(c trial.Case, trees bool) *rapid.Generator[trial.Case] {
	return rapid.Custom(func(t *rapid.T) trial.Case {
		c := c
		c.Seed, c.Splits = rapid.Uint64().Draw(t, "seed"), rapid.SampledFrom([]int{0, 0, 1, 2, 9}).Draw(t, "splits")
		c.Capacity = rapid.SampledFrom([]int{0, 0, 500, 100_000}).Draw(t, "capacity")
		sides := rapid.SampledFrom([]int{0, 0, 0, 1, 3, 40})
		c.Config.WindowBehind, c.Config.WindowAhead = sides.Draw(t, "behind"), sides.Draw(t, "ahead")
		c.ReleaseWindow = c.Config.Window > 0 && !trees && rapid.Bool().Draw(t, "release")
		for range rapid.IntRange(1, 5).Draw(t, "sequences") {
			e := appended(rapid.IntRange(0, 400).Draw(t, "seen"), rapid.SampledFrom([]int{1, 35, 2, 0, 9, 70}).Draw(t, "new"))
			if c.Storage == trial.Uncached {
				e.Seen = 0
			}
			var tree attention.Tree
			if trees && rapid.Bool().Draw(t, "tree") {
				tree = drawTree(t, e)
			} else if !c.Fused && !c.ReleaseWindow && rapid.Bool().Draw(t, "uneven") {
				e.Queries = rapid.IntRange(0, 50).Draw(t, "queries")
			}
			if c.Sequences = append(c.Sequences, e); trees {
				c.Trees = append(c.Trees, tree)
			}
		}
		if c.Storage == trial.Dense {
			c.Sequences = append(c.Sequences, paged.Entry{Seen: 470}) // the cache's length selects a pipeline
			if trees {
				c.Trees = append(c.Trees, attention.Tree{})
			}
		}
		return c
	})
}

// drawTree lists the tokens in any order, so that a child may come before its parent.
func drawTree(t *rapid.T, e paged.Entry) attention.Tree {
	order := make([]int, e.New)
	for i := range order {
		order[i] = i
	}
	order = rapid.Permutation(order).Draw(t, "order")
	tree := attention.Tree{Parents: make([]int, e.New)}
	for i, token := range order {
		tree.Parents[token] = append([]int{-1}, order...)[i-rapid.IntRange(0, i).Draw(t, "parent")]
	}
	if rapid.Bool().Draw(t, "positions") {
		tree.Positions = rapid.SliceOfN(rapid.IntRange(max(e.Seen-10, 0), e.Seen+40), e.New, e.New).Draw(t, "position")
	}
	return tree
}

func TestRandomCases(t *testing.T) {
	count := *kernelCount
	if count == 0 {
		if count = 12; testing.Short() {
			count = 6
		}
	}
	var paths []attention.Path
	for _, path := range attention.Paths(enginetest.Device(t).Info()) {
		if path.Options["matrices"] != true || *kernelCount > 0 { // these take long to compile
			paths = append(paths, path)
		}
	}
	for seed := *firstKernel; seed < *firstKernel+count; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			dev := enginetest.Device(t)
			kernel, trees, card := drawKernel(rand.New(rand.NewPCG(uint64(seed), 0)), paths)
			if card != "" {
				dev = enginetest.Open(t, engine.Options{As: card})
				kernel.Options = attention.Options{"lanes": dev.Info().Features.SubgroupSize, "matrices": false}
			}
			generator := steps(kernel, trees)
			for example := range 8 {
				c := generator.Example(8*seed + example)
				require.NoError(t, trial.Check(t.Context(), dev, c), "%+v", c)
			}
		})
	}
}
