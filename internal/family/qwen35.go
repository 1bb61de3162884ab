package family

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

// Limits of package deltanet.
const (
	maxDeltaHeads = 512
	maxDeltaDim   = 256
	maxTaps       = 9
)

// qwen35Period is how many blocks have one with attention, unless the config says otherwise.
const qwen35Period = 4

// Qwen3.5 has a gated delta net instead of attention in most blocks. Where it has attention, the
// output is gated and RoPE turns a part of each head. The weights of its norms are stored less 1.
func init() {
	register(family{
		name:       "qwen3_5_text",
		multimodal: "qwen3_5",
		classes:    []string{"Qwen3_5ForCausalLM", "Qwen3_5TextModel", "Qwen3_5ForConditionalGeneration", "Qwen3_5Model"},
		defaults: map[string]any{
			"vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
			"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
			"partial_rotary_factor": 0.25,
		},
		diagram: func(c *hfconfig.Config, shape Shape) Diagram { return likeQwen35(c, shape, func(*llamaBlock) {}) },
		gguf:    ggufForm{architecture: "qwen35", partialRoPE: true, modules: qwen35Modules, configure: configureQwen35},
	})
}

// likeQwen35 returns Qwen3.5's diagram. Vary may change the feed-forward layer of each block.
func likeQwen35(c *hfconfig.Config, shape Shape, vary func(*llamaBlock)) Diagram {
	c.Refuse([]string{"true"}, "attn_output_gate")
	c.Refuse([]string{`"swish"`, `"silu"`}, "output_gate_type")
	if name := hfconfig.Get(c, "hidden_act", "silu"); activations[name] != abi.SiLU {
		c.Unsupported("hidden_act is %q, and the convolution of a gated delta net has only silu", name)
	}
	rope := newRoPEReader(c, ropeParameters(c), shape.Heads.Dim, readContext(c))
	rope.partial, rope.ignored = true, []string{"mrope_section", "mrope_interleaved"} // text has one position on all three axes

	heads := readDeltaHeads(c)
	shape.recurrent = recurrentBlocks(c, shape.Layers)
	d := likeLlamaWith(c, shape, rope.read(), func(b *llamaBlock) {
		b.biasAttention(hfconfig.Get(c, "attention_bias", false))
		a := &b.attention
		a.QNorm, a.KNorm = b.path+"self_attn.q_norm", b.path+"self_attn.k_norm"
		// Each head's rows are followed by those of its gate.
		a.Q.Fused = Place{Total: 2 * a.Heads.Query * a.Heads.Dim, Run: a.Heads.Dim, Gap: a.Heads.Dim}
		a.Gate = a.Q
		a.Gate.Fused.First = a.Heads.Dim
		if shape.recurrent[b.index] {
			b.mixer = qwen35DeltaNet(b, heads, hfconfig.Get(c, wholeGainsKey, false))
		}
		vary(b)
	})
	d.NormOffset, d.Companion = offsetOfNorms(c), "mtp."
	return d
}

func qwen35DeltaNet(b *llamaBlock, heads DeltaHeads, converted bool) DeltaNet {
	path := b.path + "linear_attn."
	return DeltaNet{
		Norm:        b.attention.Norm,
		QKV:         Linear{Module: path + "in_proj_qkv"},
		Gates:       Linear{Module: path + "in_proj_z"},
		Betas:       Linear{Module: path + "in_proj_b"},
		Decays:      Linear{Module: path + "in_proj_a"},
		Out:         Linear{Module: path + "out_proj"},
		Convolution: path + "conv1d", HeadNorm: path + "norm", Rates: path + "A_log", Biases: path + "dt_bias",
		DeltaHeads: heads, Converted: converted,
	}
}

func readDeltaHeads(c *hfconfig.Config) DeltaHeads {
	h := DeltaHeads{
		KeyHeads: c.Size("linear_num_key_heads", 16, maxDeltaHeads), ValueHeads: c.Size("linear_num_value_heads", 32, maxDeltaHeads),
		KeyDim: c.Size("linear_key_head_dim", 128, maxDeltaDim), ValueDim: c.Size("linear_value_head_dim", 128, maxDeltaDim),
		Taps: c.Size("linear_conv_kernel_dim", 4, maxTaps),
	}
	switch {
	case h.ValueHeads%h.KeyHeads != 0:
		c.Malformed("linear_num_value_heads is %d, want a multiple of the %d key heads", h.ValueHeads, h.KeyHeads)
	case h.KeyDim%4 != 0 || h.ValueDim%8 != 0:
		c.Unsupported("linear_key_head_dim and linear_value_head_dim are %d and %d, want multiples of 4 and of 8", h.KeyDim, h.ValueDim)
	case h.Taps < 2:
		c.Unsupported("linear_conv_kernel_dim is %d, want 2 to %d", h.Taps, maxTaps)
	}
	return h
}

// recurrentBlocks says of each block whether it has a delta net.
func recurrentBlocks(c *hfconfig.Config, blocks int) []bool {
	types, period := hfconfig.Get[[]string](c, "layer_types", nil), c.Size("full_attention_interval", qwen35Period, maxLayers)
	recurrent := make([]bool, blocks)
	for i := range recurrent {
		recurrent[i] = (i+1)%period != 0
		if len(types) == blocks {
			recurrent[i] = types[i] == "linear_attention"
		}
	}
	if !slices.Contains(recurrent, false) {
		c.Unsupported("layer_types has no full_attention, and a cache needs one such layer")
	}
	return recurrent
}

var qwen35Modules = map[string]string{
	"model.layers.#.self_attn.q_norm":         "blk.#.attn_q_norm",
	"model.layers.#.self_attn.k_norm":         "blk.#.attn_k_norm",
	"model.layers.#.post_attention_layernorm": "blk.#.post_attention_norm",
	"model.layers.#.linear_attn.in_proj_qkv":  "blk.#.attn_qkv",
	"model.layers.#.linear_attn.in_proj_z":    "blk.#.attn_gate",
	"model.layers.#.linear_attn.in_proj_b":    "blk.#.ssm_beta",
	"model.layers.#.linear_attn.in_proj_a":    "blk.#.ssm_alpha",
	"model.layers.#.linear_attn.conv1d":       "blk.#.ssm_conv1d",
	"model.layers.#.linear_attn.A_log":        "blk.#.ssm_a",
	"model.layers.#.linear_attn.dt_bias":      "blk.#.ssm_dt.bias",
	"model.layers.#.linear_attn.norm":         "blk.#.ssm_norm",
	"model.layers.#.linear_attn.out_proj":     "blk.#.ssm_out",
}

func configureQwen35(t *Translation) {
	valueHeads := t.size("ssm.time_step_rank", 0, maxDeltaHeads)
	t.values["linear_num_key_heads"], t.values["linear_num_value_heads"] = t.size("ssm.group_count", 0, maxDeltaHeads), valueHeads
	t.values["linear_key_head_dim"] = t.size("ssm.state_size", 0, maxDeltaDim)
	t.values["linear_value_head_dim"] = t.size("ssm.inner_size", 0, maxWidth) / valueHeads
	t.values["linear_conv_kernel_dim"] = t.size("ssm.conv_kernel", 0, maxTaps)
	t.values["full_attention_interval"] = t.size("full_attention_interval", qwen35Period, maxLayers)

	// The last blocks may be a draft model, which transformers does not use either.
	all := t.size("block_count", 0, maxLayers)
	blocks := all - hfconfig.Get(t.metadata, t.key("nextn_predict_layers"), 0)
	if blocks < 1 || blocks > all {
		t.metadata.Malformed("%s leaves %d of the %d blocks", t.key("nextn_predict_layers"), blocks, all)
		return
	}
	t.values["num_hidden_layers"] = blocks
	for _, name := range t.file.Names() {
		var block int
		_, err := fmt.Sscanf(name, "blk.%d.", &block)
		if err == nil && block >= blocks && block < all {
			t.consumed[name] = true
		} else if strings.HasSuffix(name, ".attn_q.bias") {
			t.values["attention_bias"] = true
		}
	}

	if recurrent := hfconfig.Get[[]bool](t.metadata, t.key("attention.recurrent_layers"), nil); recurrent != nil {
		var types []string
		for _, is := range recurrent[:min(blocks, len(recurrent))] {
			types = append(types, map[bool]string{true: "linear_attention", false: "full_attention"}[is])
		}
		t.values["layer_types"] = types
	}
}
