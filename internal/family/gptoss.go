package family

import (
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

// gpt-oss has attention sinks, a window in every other layer, YaRN, and experts with biases and a clamped gate.
func init() {
	register(family{
		name:    "gpt_oss",
		classes: []string{"GptOssForCausalLM", "GptOssModel"},
		defaults: map[string]any{
			"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
			"num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
			"sliding_window": 128, "num_experts": 128, "num_experts_per_tok": 4, "rms_norm_eps": 1e-5, "rope_theta": 150000,
			"rope_parameters": map[string]any{"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096},
		},
		windows: func(c *hfconfig.Config, layers int) []int {
			return slidingWindows(c, layers, true, func(layer int) bool { return layer%2 == 0 })
		},
		reads:   []string{"quantization_config"},
		diagram: gptOSSDiagram,
		gguf: ggufForm{
			architecture: "gpt-oss", experts: true, configure: configureGPTOSS,
			modules: withExperts("router", map[string]string{
				"model.layers.#.post_attention_layernorm": "blk.#.post_attention_norm",
				"model.layers.#.self_attn.sinks":          "blk.#.attn_sinks.weight",
			}),
		},
	})
}

func gptOSSDiagram(c *hfconfig.Config, shape Shape) Diagram {
	if hfconfig.Get(c.Object("quantization_config"), "quant_method", "") != "mxfp4" {
		c.Refuse(nil, "quantization_config")
	}
	c.DefaultIfNull("rope_parameters")
	return likeLlama(c, shape, func(b *llamaBlock) {
		b.biasAttention(hfconfig.Get(c, "attention_bias", true))
		b.attention.Sinks = b.path + "self_attn.sinks"

		e := readExperts(c, b, "router", "intermediate_size")
		e.Router.Bias, e.Bias, e.Interleaved, e.Transposed, e.Normalize = true, true, true, true, true
		e.Steepness, e.Limit = float32(c.Positive("swiglu_alpha", 1.702)), float32(c.Positive("swiglu_limit", 7))
		b.feedForward.Experts, b.feedForward.Activation = e, abi.ClampedSiLU
	})
}

func configureGPTOSS(t *Translation) {
	t.readExperts("intermediate_size")
	t.metadata.Refuse([]string{"2"}, t.key("attention.sliding_window_pattern"))
	t.values["sliding_window"] = t.size("attention.sliding_window", 0, maxWindow)
	t.values["attention_bias"] = t.has("blk.0.attn_q.bias")
	if base := t.number("rope.freq_base_swa"); base != 0 && base != t.number("rope.freq_base") {
		t.metadata.Refuse(nil, t.key("rope.freq_base_swa"))
	}
	// Files do not record this, and every gpt-oss was trained so.
	t.values["rope_parameters"].(map[string]any)["truncate"] = false
}
