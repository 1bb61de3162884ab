//go:build slow

package model_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
)

func TestExpertsMatchTransformers(t *testing.T) {
	for _, name := range expertModels {
		t.Run(name, func(t *testing.T) {
			g, examples := tiny(t, name, model.GeneratorConfig{Blocks: 256, States: 64})
			checkBatched(t, g, examples, tinyTokens)
			checkAlone(t, g, examples, tinyTokens)
			assert.Positive(t, g.Stats().Cache.Hit)

			blocks := 26
			if name == "qwen3-moe-mixed" { // every layer has a window
				blocks = 18
			}
			g, _ = tiny(t, name, model.GeneratorConfig{Blocks: blocks, States: 40, StepTokens: 14})
			checkBatched(t, g, examples, tinyTokens)
			assert.Positive(t, g.Stats().Preemptions)
		})
	}
}

func TestExpertsGenerateAsLlamaCpp(t *testing.T) {
	for _, name := range expertFiles {
		t.Run(name, func(t *testing.T) {
			g := newGenerator(t, load(t, enginetest.Device(t), tinyFile(name, "model.gguf")), exactCache)
			e := longest(t, name, "llama.cpp.json")
			assert.Equal(t, e.Greedy, generate(t, g, model.Request{Prompt: e.Prompt, MaxTokens: tinyTokens}))
			checkBatched(t, g, readExamples(t, tinyFile(name, "expected.json")), tinyTokens)
		})
	}
}

func TestExpertsWhoseGatesHaveAnotherType(t *testing.T) {
	dir := variant(t, "qwen3-moe", nil)
	changeWeights(t, dir, func(tensors map[string]stored) {
		for name, s := range tensors {
			if strings.HasSuffix(name, "gate_proj.weight") {
				values := make([]float32, len(s.data)/2)
				codec.F16.Definition().Weights.Widen(values, s.data)
				tensors[name] = stored{safetensors.F32, s.shape, littleEndian(t, values)}
			}
		}
	})
	checkFolder(t, dir)
}
