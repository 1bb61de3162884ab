package family

import (
	"fmt"

	"github.com/vkattn/vkattn/internal/hfconfig"
)

func init() {
	register(family{
		name:    "llama",
		classes: []string{"LlamaForCausalLM", "LlamaModel"},
		defaults: map[string]any{
			"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
			"num_attention_heads": 32, "max_position_embeddings": 2048, "eos_token_id": 2,
		},
		diagram: func(c *hfconfig.Config, shape Shape) Diagram {
			return likeLlama(c, shape, func(b *llamaBlock) {
				b.biasAttention(hfconfig.Get(c, "attention_bias", false))
				b.biasFeedForward(hfconfig.Get(c, "mlp_bias", false))
			})
		},
		gguf: ggufForm{architecture: "llama", interleaved: true, configure: configureLlama},
	})
}

// configureLlama also serves Mistral, whose files have Llama's architecture.
func configureLlama(t *Translation) {
	t.values["attention_bias"], t.values["mlp_bias"] = t.has("blk.0.attn_q.bias"), t.has("blk.0.ffn_up.bias")
	if t.number("attention.sliding_window") != 0 {
		t.values["model_type"], t.values["sliding_window"] = "mistral", t.size("attention.sliding_window", 0, maxWindow)
	}
}

// A llamaBlock is what transformers calls a decoder layer.
type llamaBlock struct {
	index       int
	path        string // of its modules, with the last dot
	attention   SelfAttention
	mixer       Layer // if set, it takes the place of attention
	feedForward FeedForward
	more        []Layer // after those two
}

// likeLlama returns Llama's diagram, without biases. Another family changes
// each block in vary.
func likeLlama(c *hfconfig.Config, shape Shape, vary func(*llamaBlock)) Diagram {
	return likeLlamaWith(c, shape, readRoPE(c, shape.Heads.Dim, readContext(c)), vary)
}

func readContext(c *hfconfig.Config) int {
	c.DefaultIfNull("max_position_embeddings")
	return c.Size("max_position_embeddings", 0, maxContext)
}

// likeLlamaWith is likeLlama for a family that reads its RoPE in its own way.
func likeLlamaWith(c *hfconfig.Config, shape Shape, rope *RoPE, vary func(*llamaBlock)) Diagram {
	d := Diagram{
		Context:   rope.Context,
		Hidden:    c.Size("hidden_size", 0, maxWidth),
		Epsilon:   float32(c.Positive("rms_norm_eps", 1e-6)),
		Decoder:   Stack{Embeddings: Table{"model.embed_tokens"}, Norm: "model.norm"},
		Output:    Table{"lm_head"},
		Prefix:    "model.",
		Leftovers: []string{"rotary_emb.inv_freq"},
	}
	if hfconfig.Get(c, "tie_word_embeddings", false) {
		d.Decoder.Embeddings = Table{"model.embed_tokens", "lm_head"}
		d.Output = Table{"lm_head", "model.embed_tokens"}
	}

	heads := Heads{Query: readQueryHeads(c), KV: shape.Heads.KV, Dim: shape.Heads.Dim}
	inner := c.Size("intermediate_size", 0, maxWidth)
	activation := activationNamed(c, "hidden_act", hfconfig.Get(c, "hidden_act", "silu"))
	checkSizes(c, d.Hidden, inner, heads)
	checkLayerTypes(c, shape)

	for i, window := range shape.Windows {
		path := fmt.Sprintf("model.layers.%d.", i)
		b := llamaBlock{index: i, path: path}
		b.attention = SelfAttention{
			Norm:  path + "input_layernorm",
			Q:     Linear{Module: path + "self_attn.q_proj"},
			K:     Linear{Module: path + "self_attn.k_proj"},
			V:     Linear{Module: path + "self_attn.v_proj"},
			Out:   Linear{Module: path + "self_attn.o_proj"},
			Heads: heads, Window: window, RoPE: rope,
		}
		b.feedForward = FeedForward{
			Norm:  path + "post_attention_layernorm",
			Gate:  Linear{Module: path + "mlp.gate_proj"},
			Up:    Linear{Module: path + "mlp.up_proj"},
			Down:  Linear{Module: path + "mlp.down_proj"},
			Inner: inner, Activation: activation,
		}
		vary(&b)
		if b.mixer == nil {
			b.mixer = b.attention
		}
		d.Decoder.Layers = append(d.Decoder.Layers, b.mixer, b.feedForward)
		d.Decoder.Layers = append(d.Decoder.Layers, b.more...)
	}
	return d
}

func (b *llamaBlock) biasAttention(on bool) {
	a := &b.attention
	a.Q.Bias, a.K.Bias, a.V.Bias, a.Out.Bias = on, on, on, on
}

func (b *llamaBlock) biasFeedForward(on bool) {
	f := &b.feedForward
	f.Gate.Bias, f.Up.Bias, f.Down.Bias = on, on, on
}

// checkLayerTypes refuses an entry of layer_types that the shape does not stand for.
func checkLayerTypes(c *hfconfig.Config, shape Shape) {
	types, windows := hfconfig.Get[[]string](c, "layer_types", nil), shape.Windows
	if types != nil && len(types) != len(windows) {
		c.Malformed("it has %d layer_types for %d layers", len(types), len(windows))
		return
	}
	for i, kind := range types {
		if kind != "full_attention" && windows[i] == 0 && (shape.recurrent == nil || !shape.recurrent[i]) {
			c.Unsupported("layer_types has %q, want full_attention, or sliding_attention with a sliding_window in use", kind)
		}
	}
}
