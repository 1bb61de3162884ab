//go:build compileonly

package ops

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/roofline"
	"github.com/vkattn/vkattn/internal/kernel"
)

// stepFusions are those of a Llama's step, then what Qwen2 and Flan-T5 add. The other
// families leave something out of these.
var stepFusions = []struct {
	name string
	fusionSpec
}{
	{"qkv and logits", fusionSpec{Norm: true}},
	{"out and down", fusionSpec{Residual: true}},
	{"gate and up", fusionSpec{Norm: true, Activation: SiLU, Gated: true}},
	{"qkv with biases", fusionSpec{Norm: true, Bias: true}},
	{"gate and up with GELU", fusionSpec{Norm: true, Activation: GELUTanh, Gated: true}},
}

// chipTiling is what the chip would get with f16 and bytes allowed. No probe can run here, and all keep denormals.
func chipTiling(dev *engine.Device) Tiling {
	t := tilingFor(kernel.Profile(dev))
	t.fastUnpack = true
	t = t.withDots(kernel.Profile(dev))
	if t.matrices.Preferred {
		return t.withMatrices()
	}
	return t
}

// fitsOnce returns a check that a kernel fits its registers, which compiles each only once.
func fitsOnce(t *testing.T, dev *engine.Device) func(name string, s spec) {
	seen := map[spec]bool{}
	return func(name string, s spec) {
		if !seen[s] {
			seen[s] = true
			pipeline, err := s.pipeline(dev)
			require.NoError(t, err)
			enginetest.PipelineFits(t, dev, s.Module().Name+name, pipeline)
		}
	}
}

// TestKernelsFitTheirRegisters compiles every kernel that a model's step takes from
// this package, and runs nothing. -v prints the figures.
func TestKernelsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	tiling, fits := chipTiling(dev), fitsOnce(t, dev)
	linear := func(fusion int, c codec.Codec, columns int, most Load) {
		f := stepFusions[fusion]
		f.Codec = c
		for load := range most + 1 {
			o, sizes := product{f.fusionSpec, load.Tokens(), columns}, tiling
			if load != OnMatrices {
				sizes = tiling.with(OnMatrices, Size{})
			}
			fits(fmt.Sprintf(", %v, %s, %v, %d columns", load, f.name, c, columns), o.spec(sizes))
			sizes.dots = false
			fits(fmt.Sprintf(", %v, %s, %v, %d columns, in f32", load, f.name, c, columns), o.spec(sizes))
		}
	}
	// Every fusion is compiled in one type and width. The one that holds most is in the others too.
	const gateAndUp = 2
	// These keep most codes in flight, most scales, and most work on a code.
	heaviest := []codec.Codec{codec.Q8_0, codec.Q5_K, codec.Q2_K, codec.Q6_K, codec.IQ4_XS}
	for fusion := range stepFusions {
		linear(fusion, codec.BF16, 4096, OnMatrices)
	}
	linear(gateAndUp, codec.BF16, 576, OnMatrices)
	linear(gateAndUp, codec.Q5_0, 576, OneToken)
	for _, c := range codec.Where(codec.Codec.HoldsWeights) {
		most := OnMatrices
		if c.Quantized() && !slices.Contains(heaviest, c) {
			most = OneToken
		}
		linear(gateAndUp, c, 4096, most)
		fits(", "+c.String(), lookUp{c}.spec(tiling))
	}
	fits("", headNorm{}.spec(tiling))
	fits("", addNorm{}.spec(tiling))
	fits("", softCap{}.spec(tiling))
	fits("", sigmoidGate{}.spec(tiling))
}

// The shapes are those of Qwen3-30B-A3B and gpt-oss.
func TestExpertsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	tiling, fits := chipTiling(dev), fitsOnce(t, dev)
	for _, o := range []operation{chooseExperts{}, groupChoices{}, sumExperts{}} {
		fits("", o.spec(tiling))
	}
	for name, o := range map[string]product{
		"gate and up, bf16":  {fusion: fusionSpec{weightsSpec: weightsSpec{Codec: codec.BF16}, Norm: true, Gated: true, Activation: SiLU}, columns: 2048},
		"gate and up, Q4_K":  {fusion: fusionSpec{weightsSpec: weightsSpec{Codec: codec.Q4_K}, Norm: true, Gated: true, Activation: SiLU}, columns: 2048},
		"down, Q6_K":         {fusion: fusionSpec{weightsSpec: weightsSpec{Codec: codec.Q6_K}}, columns: 768},
		"gate and up, MXFP4": {fusion: fusionSpec{weightsSpec: weightsSpec{Codec: codec.MXFP4}, Norm: true, Bias: true, Gated: true, Activation: ClampedSiLU}, columns: 2880},
	} {
		o.fusion.Routed = true
		exact := tiling.with(OnMatrices, Size{})
		exact.dots = false
		for _, o.tokens = range []int{1, 4, 16, 32, 128, 256} {
			fits(fmt.Sprintf(", experts, %s, %d tokens", name, o.tokens), o.spec(tiling))
			fits(fmt.Sprintf(", experts, %s, %d tokens, in f32", name, o.tokens), o.spec(exact))
		}
	}
}

func TestSamplingKernelsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	for _, o := range samplingOperations {
		s := o.spec(chipTiling(dev))
		pipeline, err := s.pipeline(dev)
		require.NoError(t, err)
		enginetest.PipelineFits(t, dev, s.Module().Name, pipeline)
	}
}

// The matrices have three tiles, by the number of tokens.
func TestTilesOnMatricesFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	for _, c := range []codec.Codec{codec.F16, codec.BF16, codec.Q8_0, codec.Q4_K, codec.Q6_K, codec.MXFP4} {
		f := fusionSpec{weightsSpec: weightsSpec{Codec: c}, Norm: true, Activation: SiLU, Gated: true}
		for _, tokens := range []int{32, 128, 512} {
			o := product{fusion: f, tokens: tokens, columns: 4096}
			if s, ok := o.spec(chipTiling(dev)).(matrixSpec); ok {
				t.Log(c, tokens)
				enginetest.FitsRegisters(t, dev, s)
				enginetest.FitsRegisters(t, dev, s.narrow(kernel.Profile(dev)))
				if c == codec.BF16 || c == codec.MXFP4 { // gpt-oss's experts
					s.Routed, s.Bias, s.Activation = true, true, ClampedSiLU
					enginetest.FitsRegisters(t, dev, s)
				}
			}
		}
	}
}

// TestRoofline holds one token's linear layers to half of what the chip can issue, or to
// all of it where each weight is looked up in a table.
func TestRoofline(t *testing.T) {
	dev := enginetest.Compiler(t)
	hold := func(name string, s spec, laneBytes int64, target float64) {
		roofline.Hold(t, roofline.Kernel{
			Name:    name,
			Compile: func() (*engine.Pipeline, error) { return s.pipeline(dev) },
			Bytes:   float64(laneBytes), Readers: 1, Target: target,
		})
	}
	for _, c := range []codec.Codec{codec.F16, codec.BF16} {
		for _, f := range stepFusions[1:3] {
			f.Codec = c
			s := product{f.fusionSpec, 1, 4096}.spec(chipTiling(dev)).(matvecSpec)
			hold(fmt.Sprintf("matvec, %s, %v", f.name, c), s, c.Bytes(8*(s.Rows-1)), 0.5)
		}
	}
	for _, c := range []codec.Codec{codec.Q8_0, codec.Q4_K, codec.Q6_K, codec.IQ4_XS} {
		for _, in := range []string{"f32", "bytes"} {
			f, tiling := stepFusions[2], chipTiling(dev)
			require.True(t, tiling.dots)
			f.Codec, tiling.dots = c, in == "bytes"
			s := product{f.fusionSpec, 1, 4096}.spec(tiling).(packsSpec)
			const blockPacks = 8
			target := 0.5
			if c == codec.IQ4_XS {
				target = 1
			}
			hold(fmt.Sprintf("matvec, %s, %v by %s", f.name, c, in), s, c.Bytes(blockPacks*codec.PackElements*(s.Rows-1))/blockPacks, target)
		}
	}
}
