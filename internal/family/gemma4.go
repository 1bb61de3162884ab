package family

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/vkattn/vkattn/internal/hfconfig"
)

// Gemma 4 is Gemma 3 with plain norms, also of values, and larger heads in the layers without a
// window. Its last layers may read the keys and values of earlier ones, and each block may end
// with an embedding of its own, or have experts beside its feed-forward layer. The
// "unified" models have the same text model.
func init() {
	f := family{
		name:       "gemma4_text",
		multimodal: "gemma4",
		classes:    []string{"Gemma4ForCausalLM", "Gemma4TextModel", "Gemma4ForConditionalGeneration", "Gemma4Model"},
		defaults: map[string]any{
			"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
			"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
			"sliding_window": 512, "tie_word_embeddings": true, "eos_token_id": 1, "hidden_size_per_layer_input": 256,
		},
		reads: []string{"final_logit_softcapping", "use_bidirectional_attention"},
		windows: func(c *hfconfig.Config, layers int) []int {
			windows := slidingWindows(c, layers, true, func(layer int) bool { return (layer+1)%gemmaPeriod != 0 })
			windows[layers-1] = 0
			return windows
		},
		perLayer: gemma4Shapes,
		diagram:  gemma4,
		gguf: ggufForm{architecture: "gemma4", experts: true, configure: configureGemma4, modules: gemmaModules(map[string]string{
			"model.embed_tokens_per_layer":             "per_layer_token_embd",
			"model.per_layer_model_projection":         "per_layer_model_proj",
			"model.per_layer_projection_norm":          "per_layer_proj_norm",
			"model.layers.#.per_layer_input_gate":      "blk.#.inp_gate",
			"model.layers.#.per_layer_projection":      "blk.#.proj",
			"model.layers.#.post_per_layer_input_norm": "blk.#.post_norm",
			"model.layers.#.layer_scalar":              "blk.#.layer_output_scale.weight",

			"model.layers.#.router.proj":                  "blk.#.ffn_gate_inp",
			"model.layers.#.router.scale":                 "blk.#.ffn_gate_inp.scale",
			"model.layers.#.router.per_expert_scale":      "blk.#.ffn_down_exps.scale",
			"model.layers.#.experts.gate_proj":            "blk.#.ffn_gate_exps",
			"model.layers.#.experts.up_proj":              "blk.#.ffn_up_exps",
			"model.layers.#.experts.gate_up_proj":         "blk.#.ffn_gate_up_exps",
			"model.layers.#.experts.down_proj":            "blk.#.ffn_down_exps",
			"model.layers.#.pre_feedforward_layernorm_2":  "blk.#.pre_ffw_norm_2",
			"model.layers.#.post_feedforward_layernorm_1": "blk.#.post_ffw_norm_1",
			"model.layers.#.post_feedforward_layernorm_2": "blk.#.post_ffw_norm_2",
		})},
	}
	register(f)

	f.name, f.multimodal, f.gguf = "gemma4_unified_text", "gemma4_unified", ggufForm{}
	f.classes = []string{"Gemma4UnifiedForCausalLM", "Gemma4UnifiedTextModel", "Gemma4UnifiedForConditionalGeneration", "Gemma4UnifiedModel"}
	f.defaults = maps.Clone(f.defaults)
	maps.Copy(f.defaults, map[string]any{"max_position_embeddings": 262144, "sliding_window": 1024, "hidden_size_per_layer_input": 0})
	register(f)
}

func gemma4Shapes(c *hfconfig.Config, shape Shape) []LayerShape {
	layers := slices.Repeat([]LayerShape{{KVHeads: shape.Heads.KV, HeadDim: shape.Heads.Dim}}, shape.Layers)
	if c.Written("per_layer_config") {
		readLayerConfigs(c.Object("per_layer_config"), layers)
	} else {
		full := LayerShape{KVHeads: shape.Heads.KV, HeadDim: c.Size("global_head_dim", 512, maxWidth)}
		if hfconfig.Get(c, "attention_k_eq_v", false) {
			full.KVHeads = c.Size("num_global_key_value_heads", full.KVHeads, maxHeads)
		}
		for i, window := range shape.Windows {
			if window == 0 {
				layers[i] = full
			}
		}
	}

	// A shared layer reads the last one of its kind that stores.
	shared := hfconfig.Get(c, "num_kv_shared_layers", 0)
	if shared < 0 {
		c.Malformed("num_kv_shared_layers is %d, want 0 or more", shared)
	}
	sources := map[int]int{} // by window
	for i, window := range shape.Windows {
		source, found := sources[window]
		switch {
		case i < shape.Layers-shared:
			sources[window] = i
		case !found || layers[source] != layers[i]:
			c.Malformed("num_kv_shared_layers is %d, which leaves layer %d no earlier one of its kind and size to read", shared, i)
		default:
			layers[i].Reads, layers[i].Source = true, source
		}
	}
	return layers
}

// readLayerConfigs applies per_layer_config, whose keys are the indices of layers.
func readLayerConfigs(all *hfconfig.Config, layers []LayerShape) {
	for _, key := range all.Keys() {
		i, err := strconv.Atoi(key)
		if err != nil || i < 0 || i >= len(layers) {
			all.Malformed("it has the key %.60q, want the index of one of the %d layers", key, len(layers))
			return
		}
		own := all.Object(key)
		layers[i].HeadDim = own.Size("head_dim", layers[i].HeadDim, maxWidth)
		layers[i].KVHeads = own.Size("num_key_value_heads", layers[i].KVHeads, maxHeads)
		own.Refuse(nil, slices.DeleteFunc(own.Keys(), func(key string) bool { return key == "head_dim" || key == "num_key_value_heads" })...)
	}
}

func gemma4(c *hfconfig.Config, shape Shape) Diagram {
	c.Refuse([]string{`"vision"`}, "use_bidirectional_attention")
	ropes, embeddings := gemma4RoPEs(c), readLayerEmbeddings(c, shape)
	last := shape.PerLayer[shape.Layers-1]

	var leftovers []string
	d := likeGemma(c, shape, ropes(fullLayer, last.HeadDim), func(b *llamaBlock) {
		a, f, layer := &b.attention, &b.feedForward, shape.PerLayer[b.index]
		a.Heads.KV, a.Heads.Dim, a.Scale, a.VNorm = layer.KVHeads, layer.HeadDim, 1, true
		if a.Window > 0 {
			a.RoPE = ropes(slidingLayer, layer.HeadDim)
		} else {
			a.RoPE = ropes(fullLayer, layer.HeadDim)
		}
		if layer.Reads { // published checkpoints hold these all the same
			for _, module := range []string{"k_proj", "v_proj", "k_norm"} {
				leftovers = append(leftovers, fmt.Sprintf("layers.%d.self_attn.%s.weight", b.index, module))
			}
			a.Reads, a.K, a.V, a.KNorm, a.VNorm = true, Linear{}, Linear{}, "", false
		}
		if a.Window == 0 && hfconfig.Get(c, "attention_k_eq_v", false) {
			a.V = a.K
		}
		if layer.Reads && hfconfig.Get(c, "use_double_wide_mlp", false) {
			f.Inner *= 2
		}
		checkSizes(c, c.Size("hidden_size", 0, maxWidth), f.Inner, a.Heads)
		if hfconfig.Get(c, "enable_moe_block", false) {
			f.Alongside = gemma4Experts(c, b.path)
		}

		scalar := b.path + "layer_scalar"
		if embeddings == nil {
			f.After.Scalar = scalar
			return
		}
		b.more = append(b.more, LayerEmbedding{
			Index: b.index, Activation: f.Activation,
			Gate: Linear{Module: b.path + "per_layer_input_gate"}, Out: Linear{Module: b.path + "per_layer_projection"},
			After: PostNorm{Module: b.path + "post_per_layer_input_norm", Scalar: scalar},
		})
	})
	d.Decoder.LayerEmbeddings, d.Leftovers = embeddings, append(d.Leftovers, leftovers...)
	return d
}

func gemma4Experts(c *hfconfig.Config, path string) *Alongside {
	experts := &Experts{Router: Linear{Module: path + "router.proj"}, Module: path + "experts", Normalize: true}
	return &Alongside{
		Experts: sizeExperts(c, experts, "top_k_experts", "moe_intermediate_size"),
		Norm:    path + "pre_feedforward_layernorm_2", RouterGains: path + "router.scale", Scales: path + "router.per_expert_scale",
		AfterDense: path + "post_feedforward_layernorm_1", AfterExperts: path + "post_feedforward_layernorm_2",
	}
}

// gemma4RoPEs returns a reader of the RoPE for a kind of layer and a size of head.
func gemma4RoPEs(c *hfconfig.Config) func(kind string, dim int) *RoPE {
	c.Refuse(nil, "rope_scaling")
	parameters := gemmaRoPEParameters(c)
	if !c.Has("rope_parameters") {
		parameters = hfconfig.Of(c.Name(), map[string]any{
			slidingLayer: map[string]any{"rope_theta": 1e4},
			fullLayer:    map[string]any{"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
		})
	}
	return func(kind string, dim int) *RoPE {
		if !parameters.Has(kind) {
			parameters.Malformed("%s is missing", kind)
		}
		return newRoPEReader(c, parameters.Object(kind), min(dim, maxHeadDim), readContext(c)).read()
	}
}

func readLayerEmbeddings(c *hfconfig.Config, shape Shape) *LayerEmbeddings {
	const key = "hidden_size_per_layer_input"
	if hfconfig.Get(c, key, 0) == 0 {
		return nil
	}
	e := &LayerEmbeddings{
		Table: "model.embed_tokens_per_layer", Projection: "model.per_layer_model_projection", Norm: "model.per_layer_projection_norm",
		Rows: c.Size("vocab_size_per_layer_input", 262144, maxVocabulary), Count: shape.Layers, Width: c.Size(key, 0, maxWidth/shape.Layers),
	}
	if e.Width%8 != 0 {
		c.Unsupported("%s is %d, want a multiple of 8", key, e.Width)
	}
	if vocabulary := c.Size("vocab_size", 0, maxVocabulary); e.Rows < vocabulary {
		c.Unsupported("vocab_size_per_layer_input is %d, want a row for each of the %d tokens", e.Rows, vocabulary)
	}
	return e
}

func configureGemma4(t *Translation) {
	configureGemma(t)
	m, layers := t.metadata, t.size("block_count", 0, maxLayers)
	slidingDim := t.size("attention.key_length_swa", 0, maxHeadDim)
	m.Refuse([]string{strconv.Itoa(slidingDim)}, t.key("attention.value_length_swa"), t.key("rope.dimension_count_swa"))
	slides := hfconfig.Get[[]bool](m, t.key("attention.sliding_window_pattern"), nil)
	if len(slides) != layers {
		m.Malformed("%s has %d items for %d layers", t.key("attention.sliding_window_pattern"), len(slides), layers)
		return
	}

	if t.number("expert_count") != 0 {
		t.readExperts("moe_intermediate_size")
		t.values["enable_moe_block"], t.values["top_k_experts"] = true, t.values["num_experts_per_tok"]
	}

	types, perLayer := slices.Repeat([]string{slidingLayer}, layers), map[int]any{}
	for i := range layers {
		dim := slidingDim
		if !slides[i] {
			types[i], dim = fullLayer, t.headDim
		}
		perLayer[i] = map[string]int{"head_dim": dim, "num_key_value_heads": t.layerSize("attention.head_count_kv", i, 0, maxHeads)}
	}
	inner := func(layer int) int { return t.layerSize("feed_forward_length", layer, 0, maxWidth) }
	maps.Copy(t.values, map[string]any{
		"layer_types": types, "per_layer_config": perLayer, "head_dim": slidingDim,
		"sliding_window":              t.size("attention.sliding_window", 0, maxWindow),
		"num_kv_shared_layers":        t.number("attention.shared_kv_layers"),
		"use_double_wide_mlp":         inner(layers-1) != inner(0),
		"attention_k_eq_v":            !t.has(fmt.Sprintf("blk.%d.attn_v.weight", slices.Index(slides, false))),
		"hidden_size_per_layer_input": t.number("embedding_length_per_layer_input"),
		"vocab_size_per_layer_input":  t.values["vocab_size"],
	})
}
