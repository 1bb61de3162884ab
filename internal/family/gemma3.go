package family

import (
	"maps"
	"math"
	"slices"

	"github.com/vkattn/vkattn/internal/hfconfig"
)

// The entries of layer_types, which are also the keys of Gemma's rope_parameters.
const (
	slidingLayer = "sliding_attention"
	fullLayer    = "full_attention"
)

// gemmaPeriod is how many layers have one without a window, unless the config says otherwise.
const gemmaPeriod = 6

// Gemma 3 has a norm after each layer too, whose weights are stored less 1. Most of its layers
// have a window, and those have a RoPE of their own.
func init() {
	register(family{
		name:       "gemma3_text",
		multimodal: "gemma3",
		classes:    []string{"Gemma3ForCausalLM", "Gemma3TextModel", "Gemma3ForConditionalGeneration", "Gemma3Model"},
		defaults: map[string]any{
			"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
			"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
			"sliding_window": 4096, "tie_word_embeddings": true, "eos_token_id": 1,
		},
		reads: []string{"final_logit_softcapping"},
		windows: func(c *hfconfig.Config, layers int) []int {
			period := c.Size("sliding_window_pattern", gemmaPeriod, maxLayers)
			return slidingWindows(c, layers, true, func(layer int) bool { return (layer+1)%period != 0 })
		},
		diagram: gemma3,
		gguf:    ggufForm{architecture: "gemma3", modules: gemmaModules(nil), configure: configureGemma3},
	})
}

func gemma3(c *hfconfig.Config, shape Shape) Diagram {
	parameters := gemmaRoPEParameters(c)
	read := func(parameters *hfconfig.Config, oldKey string, theta float64) *RoPE {
		r := newRoPEReader(c, parameters, shape.Heads.Dim, readContext(c))
		r.theta = parameters.Positive("rope_theta", c.Positive(oldKey, theta))
		return r.read()
	}
	// Transformers 4 writes rope_scaling, which is for the layers without a window.
	full, scaling := parameters.Object(fullLayer), c.Object("rope_scaling")
	full.Inherit(scaling, scaling.Keys()...)
	global, local := read(full, "rope_theta", 1e6), read(parameters.Object(slidingLayer), "rope_local_base_freq", 1e4)

	scale := float32(1 / math.Sqrt(c.Positive("query_pre_attn_scalar", 256)))
	d := likeGemma(c, shape, global, func(b *llamaBlock) {
		b.attention.Scale = scale
		if b.attention.Window > 0 {
			b.attention.RoPE = local
		}
	})
	d.NormOffset = offsetOfNorms(c)
	return d
}

// gemmaRoPEParameters returns the object that has the RoPE of each kind of layer.
func gemmaRoPEParameters(c *hfconfig.Config) *hfconfig.Config {
	parameters := c.Object("rope_parameters")
	parameters.Refuse(nil, slices.DeleteFunc(parameters.Keys(), func(key string) bool { return key == slidingLayer || key == fullLayer })...)
	return parameters
}

// likeGemma returns what Gemma 3 and 4 have in common.
func likeGemma(c *hfconfig.Config, shape Shape, rope *RoPE, vary func(*llamaBlock)) Diagram {
	activation := activationNamed(c, "hidden_activation", hfconfig.Get(c, "hidden_activation", "gelu_pytorch_tanh"))
	d := likeLlamaWith(c, shape, rope, func(b *llamaBlock) {
		b.biasAttention(hfconfig.Get(c, "attention_bias", false))
		a, f := &b.attention, &b.feedForward
		a.QNorm, a.KNorm = b.path+"self_attn.q_norm", b.path+"self_attn.k_norm"
		a.After.Module = b.path + "post_attention_layernorm"
		f.Norm, f.After.Module = b.path+"pre_feedforward_layernorm", b.path+"post_feedforward_layernorm"
		f.Activation = activation
		vary(b)
	})
	d.Decoder.EmbeddingScale = float32(math.Sqrt(float64(d.Hidden)))
	if c.Has("final_logit_softcapping") {
		limit := c.Positive("final_logit_softcapping", 0)
		if limit < 1e-6 || limit > 1e6 {
			c.Malformed("final_logit_softcapping is %v, want 1e-6 to 1e6", limit)
		}
		d.LogitCap = float32(limit)
	}
	return d
}

// gemmaModules returns the names that the GGUF files of all Gemmas have, and more.
func gemmaModules(more map[string]string) map[string]string {
	modules := map[string]string{
		"model.layers.#.self_attn.q_norm":           "blk.#.attn_q_norm",
		"model.layers.#.self_attn.k_norm":           "blk.#.attn_k_norm",
		"model.layers.#.post_attention_layernorm":   "blk.#.post_attention_norm",
		"model.layers.#.pre_feedforward_layernorm":  "blk.#.ffn_norm",
		"model.layers.#.post_feedforward_layernorm": "blk.#.post_ffw_norm",
	}
	maps.Copy(modules, more)
	return modules
}

// configureGemma takes the file's common RoPE keys for the layers without a window.
func configureGemma(t *Translation) {
	t.values["rope_parameters"] = map[string]any{
		fullLayer:    t.values["rope_parameters"],
		slidingLayer: map[string]any{"rope_theta": t.metadata.Positive(t.key("rope.freq_base_swa"), 1e4)},
	}
	if limit := t.number("final_logit_softcapping"); limit != 0 {
		t.values["final_logit_softcapping"] = limit
	}
	t.values["attention_bias"] = t.has("blk.0.attn_q.bias")
	t.metadata.Refuse([]string{"0"}, t.key("attn_logit_softcapping"))
}

func configureGemma3(t *Translation) {
	if !t.metadata.Has(t.key("rope.freq_base")) {
		t.metadata.Unsupported("%s is missing, as in Ollama's own files; get one from llama.cpp's converter", t.key("rope.freq_base"))
	}
	configureGemma(t)
	t.values["sliding_window"] = t.number("attention.sliding_window")
	t.values["sliding_window_pattern"] = t.size("attention.sliding_window_pattern", gemmaPeriod, maxLayers)

	// No key holds the scale of the scores. Only the 27B model, known by its depth, has an unusual one.
	const layersOf27B = 62
	t.values["query_pre_attn_scalar"] = t.headDim
	if t.size("block_count", 0, maxLayers) == layersOf27B {
		t.values["query_pre_attn_scalar"] = t.size("embedding_length", 0, maxWidth) / t.size("attention.head_count", 0, maxHeads)
	}
}
