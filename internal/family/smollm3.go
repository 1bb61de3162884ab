package family

import "github.com/vkattn/vkattn/internal/hfconfig"

// SmolLM3 is Llama without RoPE in every fourth layer. Only those layers may have a window.
func init() {
	register(family{
		name:    "smollm3",
		classes: []string{"SmolLM3ForCausalLM", "SmolLM3Model"},
		defaults: map[string]any{
			"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
			"num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768,
			"tie_word_embeddings": true, "eos_token_id": 128001, "rope_theta": 2000000,
		},
		windows: func(c *hfconfig.Config, layers int) []int {
			rotates := smolLM3Rotates(c, layers)
			used := hfconfig.Get(c, "use_sliding_window", false)
			return slidingWindows(c, layers, used, func(layer int) bool { return rotates[layer] == 0 })
		},
		diagram: func(c *hfconfig.Config, shape Shape) Diagram {
			rotates := smolLM3Rotates(c, shape.Layers)
			return likeLlama(c, shape, func(b *llamaBlock) {
				b.biasAttention(hfconfig.Get(c, "attention_bias", false))
				b.biasFeedForward(hfconfig.Get(c, "mlp_bias", false))
				if rotates[b.index] == 0 {
					b.attention.RoPE = nil
				}
			})
		},
		gguf: ggufForm{architecture: "smollm3", interleaved: true},
	})
}

// smolLM3Rotates returns no_rope_layers, in which, despite the name, 0 means no RoPE.
func smolLM3Rotates(c *hfconfig.Config, layers int) []int {
	rotates := hfconfig.Get[[]int](c, "no_rope_layers", nil)
	if len(rotates) >= layers {
		return rotates
	}
	if rotates != nil {
		c.Malformed("it has %d no_rope_layers for %d layers", len(rotates), layers)
	}
	rotates = make([]int, layers)
	for i := range rotates {
		rotates[i] = (i + 1) % c.Size("no_rope_layer_interval", 4, maxLayers)
	}
	return rotates
}
