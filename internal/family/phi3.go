package family

import "github.com/vkattn/vkattn/internal/hfconfig"

// Phi-3 and Phi-4 are Llama with fused matrices. RoPE may turn only a part of each head, and
// may be LongRoPE, under which a sequence that outgrows the short context is computed again.
func init() {
	register(family{
		name:    "phi3",
		classes: []string{"Phi3ForCausalLM", "Phi3Model"},
		defaults: map[string]any{
			"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32, "num_attention_heads": 32,
			"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "eos_token_id": 32000,
		},
		windows: func(c *hfconfig.Config, layers int) []int {
			// Models without a window give one that is longer than their context.
			used := hfconfig.Get(c, "sliding_window", 0) < hfconfig.Get(c, "max_position_embeddings", 0)
			return slidingWindows(c, layers, used, func(int) bool { return true })
		},
		diagram: phi3,
		gguf: ggufForm{architecture: "phi3", partialRoPE: true, configure: configurePhi3, modules: map[string]string{
			"model.layers.#.self_attn.qkv_proj": "blk.#.attn_qkv",
			"model.layers.#.mlp.gate_up_proj":   "blk.#.ffn_up",
		}},
	})
}

func phi3(c *hfconfig.Config, shape Shape) Diagram {
	r := newRoPEReader(c, ropeParameters(c), shape.Heads.Dim, readContext(c))
	r.partial, r.Recomputes = true, true
	if r.kind == "su" || r.kind == "yarn" { // the first configs called it so
		r.kind = "longrope"
	}
	return likeLlamaWith(c, shape, r.read(), func(b *llamaBlock) {
		a, f := &b.attention, &b.feedForward
		queries, keys := a.Heads.Query*a.Heads.Dim, a.Heads.KV*a.Heads.Dim
		qkv := func(first int) Linear {
			return Linear{Module: b.path + "self_attn.qkv_proj", Fused: Place{First: first, Total: queries + 2*keys}}
		}
		gateUp := func(first int) Linear {
			return Linear{Module: b.path + "mlp.gate_up_proj", Fused: Place{First: first, Total: 2 * f.Inner}}
		}
		a.Q, a.K, a.V = qkv(0), qkv(queries), qkv(queries+keys)
		f.Gate, f.Up = gateUp(0), gateUp(f.Inner)
	})
}

func configurePhi3(t *Translation) {
	t.values["sliding_window"] = t.number("attention.sliding_window")
	t.values["original_max_position_embeddings"] = t.size("rope.scaling.original_context_length", t.size("context_length", 0, maxContext), maxContext)
	if kind := hfconfig.Get(t.metadata, t.key("rope.scaling.type"), ""); kind == "yarn" {
		t.metadata.Unsupported("%s is yarn, want longrope or none", t.key("rope.scaling.type"))
	}
}
