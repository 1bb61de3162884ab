package family

import "github.com/vkattn/vkattn/internal/hfconfig"

// Mistral is Llama with a sliding window in every layer.
func init() {
	register(family{
		name:    "mistral",
		classes: []string{"MistralForCausalLM", "MistralModel"},
		defaults: map[string]any{
			"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
			"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
			"sliding_window": 4096, "eos_token_id": 2,
		},
		windows: func(c *hfconfig.Config, layers int) []int {
			return slidingWindows(c, layers, true, func(int) bool { return true })
		},
		diagram: func(c *hfconfig.Config, shape Shape) Diagram {
			return likeLlama(c, shape, func(*llamaBlock) {})
		},
	})
}
