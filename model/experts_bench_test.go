//go:build models

package model_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
)

// randomQwen saves a Qwen3-MoE of random bf16 weights, or without experts its dense twin, which has as
// many active weights. Its vocabulary is small, so that the layers are all that counts.
func randomQwen(b *testing.B, layers, hidden, inner, experts, chosen int) string {
	const vocabulary, headDim, kvHeads = 256, 128, 2
	noise := make([]uint16, max(experts*2, chosen)*inner*hidden)
	for i := range noise {
		noise[i] = uint16(math.Float32bits((rand.Float32()-0.5)/16) >> 16)
	}
	shapes := map[string][]int{"model.embed_tokens.weight": {vocabulary, hidden}, "lm_head.weight": {vocabulary, hidden}, "model.norm.weight": {hidden}}
	block := map[string][]int{
		"input_layernorm.weight": {hidden}, "post_attention_layernorm.weight": {hidden},
		"self_attn.q_norm.weight": {headDim}, "self_attn.q_proj.weight": {hidden, hidden}, "self_attn.o_proj.weight": {hidden, hidden},
		"self_attn.k_norm.weight": {headDim}, "self_attn.k_proj.weight": {kvHeads * headDim, hidden}, "self_attn.v_proj.weight": {kvHeads * headDim, hidden},
	}
	feedForward := map[string][]int{
		"mlp.gate_proj.weight": {chosen * inner, hidden}, "mlp.up_proj.weight": {chosen * inner, hidden}, "mlp.down_proj.weight": {hidden, chosen * inner},
	}
	if experts > 0 {
		feedForward = map[string][]int{
			"mlp.gate.weight": {experts, hidden}, "mlp.experts.gate_up_proj": {experts, 2 * inner, hidden}, "mlp.experts.down_proj": {experts, hidden, inner},
		}
	}
	maps.Copy(block, feedForward)
	for layer := range layers {
		for name, shape := range block {
			shapes[fmt.Sprintf("model.layers.%d.%s", layer, name)] = shape
		}
	}
	var entries []safetensors.Entry
	for name, shape := range shapes {
		count := 1
		for _, size := range shape {
			count *= size
		}
		entries = append(entries, safetensors.Raw(name, safetensors.BF16, kernel.Bytes(noise[rand.IntN(len(noise)-count+1):][:count]), shape...))
	}

	dir := b.TempDir()
	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	require.NoError(b, err)
	require.NoError(b, safetensors.Write(file, nil, entries...))
	require.NoError(b, file.Close())
	config, err := json.Marshal(object{
		"model_type": "qwen3_moe", "vocab_size": vocabulary, "num_hidden_layers": layers, "hidden_size": hidden,
		"head_dim": headDim, "num_attention_heads": hidden / headDim, "num_key_value_heads": kvHeads,
		"num_experts": experts, "num_experts_per_tok": chosen, "moe_intermediate_size": inner, "intermediate_size": chosen * inner,
	})
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	return dir
}

// BenchmarkExperts should give a step/dense of at most 1.5, with 4 of 64 experts. It downloads nothing.
func BenchmarkExperts(b *testing.B) {
	const experts, chosen = 64, 4
	dev := benchDevice(b)
	layers, hidden, inner := 4, 2048, 1024
	if dev.Info().Kind == engine.CPU {
		layers, hidden, inner = 1, 1024, 512
	}
	dirs := []string{randomQwen(b, layers, hidden, inner, experts, chosen), randomQwen(b, layers, hidden, inner, 0, chosen)}
	prompt := make([]int32, 256)
	for i := range prompt {
		prompt[i] = int32(i)
	}
	for name, quantize := range map[string]model.Quantization{"bf16": 0, "q4_0": model.Q4_0} {
		b.Run(name, func(b *testing.B) {
			var generators []*model.Generator
			for _, dir := range dirs {
				m, err := model.Load(b.Context(), dev, dir, model.Options{Quantize: quantize})
				require.NoError(b, err)
				b.Cleanup(func() { require.NoError(b, m.Close()) })
				generators = append(generators, newGenerator(b, m, model.GeneratorConfig{Blocks: 32}))
			}
			steps, prompts := [2]time.Duration{never, never}, [2]time.Duration{never, never}
			for b.Loop() {
				for i, g := range generators {
					steps[i] = min(steps[i], decodeStep(b, g, model.Request{Prompt: prompt[:16]}, 1))
					began := time.Now()
					_, err := g.Score(b.Context(), prompt)
					require.NoError(b, err)
					prompts[i] = min(prompts[i], time.Since(began))
				}
			}
			b.ReportMetric(milliseconds(steps[0]), "step-ms")
			b.ReportMetric(steps[0].Seconds()/steps[1].Seconds(), "step/dense")
			b.ReportMetric(prompts[0].Seconds()/prompts[1].Seconds(), "prompt/dense")
		})
	}
}
