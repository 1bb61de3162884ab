package family

import "github.com/vkattn/vkattn/internal/hfconfig"

// Qwen2 is Llama with biases on Q, K and V, and optional windows in its last layers.
func init() {
	register(family{
		name:    "qwen2",
		classes: []string{"Qwen2ForCausalLM", "Qwen2Model"},
		defaults: map[string]any{
			"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
			"num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768,
			"sliding_window": 4096,
		},
		windows: qwenWindows,
		diagram: func(c *hfconfig.Config, shape Shape) Diagram {
			return likeLlama(c, shape, func(b *llamaBlock) {
				a := &b.attention
				a.Q.Bias, a.K.Bias, a.V.Bias = true, true, true
			})
		},
		gguf: ggufForm{architecture: "qwen2"},
	})
}

func qwenWindows(c *hfconfig.Config, layers int) []int {
	used := hfconfig.Get(c, "use_sliding_window", false)
	return slidingWindows(c, layers, used, func(layer int) bool {
		return layer >= hfconfig.Get(c, "max_window_layers", 28)
	})
}
