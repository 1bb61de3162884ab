package family

import "github.com/vkattn/vkattn/internal/hfconfig"

// Qwen3.5-MoE is Qwen3.5 with experts in every block, beside a shared one that has a gate of its own.
func init() {
	modules := withExperts("gate", qwen35Modules)
	modules["model.layers.#.mlp.shared_expert_gate"] = "blk.#.ffn_gate_inp_shexp"
	for _, name := range []string{"gate", "up", "down"} {
		modules["model.layers.#.mlp.shared_expert."+name+"_proj"] = "blk.#.ffn_" + name + "_shexp"
	}
	register(family{
		name:       "qwen3_5_moe_text",
		multimodal: "qwen3_5_moe",
		classes:    []string{"Qwen3_5MoeForCausalLM", "Qwen3_5MoeTextModel", "Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeModel"},
		defaults: map[string]any{
			"vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
			"num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25,
			"num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
			"intermediate_size": 512, // no layer has this size
		},
		diagram: qwen35MoEDiagram,
		gguf: ggufForm{architecture: "qwen35moe", partialRoPE: true, experts: true, modules: modules, configure: func(t *Translation) {
			configureQwen35(t)
			t.readExperts("moe_intermediate_size")
			t.values["shared_expert_intermediate_size"] = t.size("expert_shared_feed_forward_length", 0, maxWidth)
		}},
	})
}

func qwen35MoEDiagram(c *hfconfig.Config, shape Shape) Diagram {
	return likeQwen35(c, shape, func(b *llamaBlock) {
		f, shared := &b.feedForward, b.path+"mlp.shared_expert."
		f.Gate.Module, f.Up.Module, f.Down.Module = shared+"gate_proj", shared+"up_proj", shared+"down_proj"
		f.Inner = readInner(c, "shared_expert_intermediate_size")
		f.Experts = readExperts(c, b, "gate", "moe_intermediate_size")
		f.Experts.Normalize, f.Experts.SharedGate = true, b.path+"mlp.shared_expert_gate"
	})
}
