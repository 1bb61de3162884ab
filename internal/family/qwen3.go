package family

import "github.com/vkattn/vkattn/internal/hfconfig"

// Qwen3 is Llama with a norm on each query and key head, and Qwen2's windows.
func init() {
	register(family{
		name:    "qwen3",
		classes: []string{"Qwen3ForCausalLM", "Qwen3Model"},
		defaults: map[string]any{
			"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
			"num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
			"sliding_window": 4096,
		},
		windows: qwenWindows,
		diagram: func(c *hfconfig.Config, shape Shape) Diagram {
			return likeLlama(c, shape, func(b *llamaBlock) {
				b.biasAttention(hfconfig.Get(c, "attention_bias", false))
				b.attention.QNorm = b.path + "self_attn.q_norm"
				b.attention.KNorm = b.path + "self_attn.k_norm"
			})
		},
		gguf: ggufForm{architecture: "qwen3", modules: map[string]string{
			"model.layers.#.self_attn.q_norm": "blk.#.attn_q_norm",
			"model.layers.#.self_attn.k_norm": "blk.#.attn_k_norm",
		}},
	})
}
