package family

import (
	"slices"

	"github.com/vkattn/vkattn/internal/hfconfig"
)

// Qwen3-MoE is Qwen3 with experts in all or some of its blocks. A window is in every layer or none.
func init() {
	register(family{
		name:    "qwen3_moe",
		classes: []string{"Qwen3MoeForCausalLM", "Qwen3MoeModel"},
		defaults: map[string]any{
			"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
			"num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
			"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
		},
		windows: func(c *hfconfig.Config, layers int) []int {
			if !hfconfig.Get(c, "use_sliding_window", false) || !c.Has("sliding_window") {
				return make([]int, layers)
			}
			return slices.Repeat([]int{c.Size("sliding_window", 0, maxWindow)}, layers)
		},
		diagram: qwen3MoEDiagram,
		gguf: ggufForm{
			architecture: "qwen3moe", experts: true,
			modules: withExperts("gate", map[string]string{
				"model.layers.#.self_attn.q_norm": "blk.#.attn_q_norm",
				"model.layers.#.self_attn.k_norm": "blk.#.attn_k_norm",
			}),
			configure: func(t *Translation) {
				t.readExperts("moe_intermediate_size")
				t.values["norm_topk_prob"], t.values["attention_bias"] = true, t.has("blk.0.attn_q.bias")
			},
		},
	})
}

func qwen3MoEDiagram(c *hfconfig.Config, shape Shape) Diagram {
	dense, step := hfconfig.Get[[]int](c, "mlp_only_layers", nil), c.Size("decoder_sparse_step", 1, maxLayers)
	return likeLlama(c, shape, func(b *llamaBlock) {
		b.biasAttention(hfconfig.Get(c, "attention_bias", false))
		b.attention.QNorm = b.path + "self_attn.q_norm"
		b.attention.KNorm = b.path + "self_attn.k_norm"
		if hfconfig.Get(c, expertsKey(c), 0) == 0 || (b.index+1)%step != 0 || slices.Contains(dense, b.index) {
			return
		}
		b.feedForward.Experts = readExperts(c, b, "gate", "moe_intermediate_size")
		b.feedForward.Experts.Normalize = hfconfig.Get(c, "norm_topk_prob", false)
	})
}
