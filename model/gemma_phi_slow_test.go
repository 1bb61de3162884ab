//go:build slow

package model_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

func TestGemmaAndPhiMatchTransformers(t *testing.T) {
	for _, name := range []string{"gemma3", "gemma3-vision", "gemma4", "gemma4-unified", "gemma4-moe", "phi3", "phi4"} {
		t.Run(name, func(t *testing.T) {
			g, examples := tiny(t, name, model.GeneratorConfig{Blocks: 256})
			checkBatched(t, g, examples, tinyTokens)
			checkAlone(t, g, examples, tinyTokens)
			assert.Positive(t, g.Stats().Cache.Hit)
			for _, e := range examples[1:] {
				assert.InDeltaSlice(t, e.Scores, score(t, g, e), 2e-4)
				assert.Equal(t, e.Greedy, generate(t, g, model.Request{Prompt: e.Prompt, MaxTokens: tinyTokens, Draft: model.NGramDraft}))
			}

			g, _ = tiny(t, name, model.GeneratorConfig{Blocks: 26, WindowBlocks: 18, StepTokens: 14})
			checkBatched(t, g, examples, tinyTokens)
			assert.Positive(t, g.Stats().Preemptions)
		})
	}
}

func TestGemmaAndPhiGenerateAsLlamaCpp(t *testing.T) {
	for _, name := range []string{"gemma3", "gemma4", "gemma4-moe", "phi4"} {
		t.Run(name, func(t *testing.T) {
			g := newGenerator(t, load(t, enginetest.Device(t), tinyFile(name, "model.gguf")), exactCache)
			e := longest(t, name, "llama.cpp.json")
			assert.Equal(t, e.Greedy, generate(t, g, model.Request{Prompt: e.Prompt, MaxTokens: tinyTokens}))
			assert.InDeltaSlice(t, e.Scores, score(t, g, e), llamaCppTolerance)
			checkBatched(t, g, readExamples(t, tinyFile(name, "expected.json")), tinyTokens)
		})
	}
}

func TestConversationsWithGemmaAndPhi(t *testing.T) {
	for _, name := range []string{"gemma4", "phi4"} {
		t.Run(name, func(t *testing.T) {
			g, fresh := chatGenerator(t, tinyFile(name, ""), 0), chatGenerator(t, tinyFile(name, ""), 0)
			c := converse(t, g, model.ConversationConfig{Context: 60})
			say(t, c, "hi", saying("ahoy"))
			say(t, c, "ale", saying("cup")) // Phi outgrows its short context here
			checkLastReply(t, fresh, c, say(t, c, "gum", saying("cup")))
			require.True(t, c.Undo()) // to before Gemma's window
			checkLastReply(t, fresh, c, say(t, c, "fig", saying("cup")))

			for _, text := range []string{"cod", "map", "oak"} {
				say(t, c, text, saying("cup"))
			}
			require.Less(t, len(c.Messages()), 12, "old turns were dropped")
			path := filepath.Join(t.TempDir(), "saved")
			require.NoError(t, c.SaveFile(t.Context(), path))
			restored, err := fresh.RestoreConversationFile(t.Context(), path)
			require.NoError(t, err)
			assert.InDeltaSlice(t, say(t, c, "sky", saying("cup")).logProbs, say(t, restored, "sky", saying("cup")).logProbs, 1e-3)
		})
	}
}

// The tolerances allow for a key that rounds the other way.
func TestLargeActivationsOnEveryPath(t *testing.T) {
	half := model.Options{Precision: attention.Half}
	for _, c := range []struct {
		options   model.Options
		cache     engine.DType
		tolerance float64
	}{
		{model.Options{Precision: attention.Full}, engine.F32, 1e-3},
		{half, engine.F16, 0.05},
		{half, engine.E4M3, 0.3},
		{half, engine.Int8, 0.1},
		{model.Options{Precision: attention.Half, Quantize: model.Q8_0}, engine.F16, 0.2},
	} {
		for _, stepTokens := range []int{1, 0} {
			t.Run(fmt.Sprint(c.options.Quantize, c.cache, stepTokens), func(t *testing.T) {
				checkLargeActivations(t, c.options, c.cache, stepTokens, c.tolerance)
			})
		}
	}
}
