package family

import (
	"fmt"
	"math"
	"strings"

	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

// T5 is an encoder and a decoder, with unscaled scores and a learned bias in place
// of RoPE. Flan-T5 gates its feed-forward layers, and has its own output matrix.
func init() {
	register(family{
		name:    "t5",
		classes: []string{"T5ForConditionalGeneration", "T5WithLMHeadModel", "T5Model"},
		defaults: map[string]any{
			"vocab_size": 32128, "d_model": 512, "d_ff": 2048, "num_layers": 6, "num_heads": 8, "d_kv": 64,
			"eos_token_id": 1,
		},
		diagram: t5Diagram,
	})
}

func t5Diagram(c *hfconfig.Config, shape Shape) Diagram {
	t := readT5(c, shape)
	d := Diagram{
		Context:   c.Size("n_positions", 512, maxContext),
		Hidden:    c.Size(c.Either("hidden_size", "d_model"), 0, maxWidth),
		Epsilon:   float32(c.Positive("layer_norm_epsilon", 1e-6)),
		Encoder:   &Stack{Embeddings: t5Table("encoder.embed_tokens"), Norm: "encoder.final_layer_norm"},
		Decoder:   Stack{Embeddings: t5Table("decoder.embed_tokens"), Norm: "decoder.final_layer_norm"},
		Output:    t5Table("lm_head"),
		Prefix:    "transformer.",
		Leftovers: []string{"EncDecAttention.relative_attention_bias.weight"},
	}
	checkSizes(c, d.Hidden, t.inner, t.heads)

	for i := range c.Size(c.Either("num_hidden_layers", "num_layers"), 0, maxLayers) {
		path := fmt.Sprintf("encoder.block.%d.layer.", i)
		d.Encoder.Layers = append(d.Encoder.Layers, t.selfAttention("encoder", path+"0."), t.feedForward(path+"1."))
	}
	for i := range shape.Layers {
		path := fmt.Sprintf("decoder.block.%d.layer.", i)
		d.Decoder.Layers = append(d.Decoder.Layers,
			t.selfAttention("decoder", path+"0."), t.crossAttention(path+"1."), t.feedForward(path+"2."))
	}

	// Transformers 4 scales exactly when it ties. Version 5 always claims to tie, and says whether it scales.
	if hfconfig.Get(c, "scale_decoder_outputs", hfconfig.Get(c, "tie_word_embeddings", true)) {
		d.OutputDivisor = float32(math.Sqrt(float64(d.Hidden)))
	}
	return d
}

// t5Table ties a module that the checkpoint lacks to whichever of the four it has.
func t5Table(module string) Table {
	return Table{module, "shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head"}
}

// t5 is what all the layers of a T5 have in common.
type t5 struct {
	heads                Heads
	buckets, maxDistance int
	inner                int
	activation           abi.Activation
	gated                bool
}

func readT5(c *hfconfig.Config, shape Shape) t5 {
	projection := hfconfig.Get(c, "feed_forward_proj", "relu")
	name, gated := strings.CutPrefix(projection, "gated-")
	if projection == "gated-gelu" {
		name = "gelu_new"
	}
	return t5{
		heads:       Heads{Query: readQueryHeads(c), KV: shape.Heads.KV, Dim: shape.Heads.Dim},
		buckets:     c.Size("relative_attention_num_buckets", 32, 4096),
		maxDistance: c.Size("relative_attention_max_distance", 128, maxContext),
		inner:       c.Size("d_ff", 0, maxWidth),
		activation:  activationNamed(c, "feed_forward_proj", hfconfig.Get(c, "dense_act_fn", name)),
		gated:       hfconfig.Get(c, "is_gated_act", gated),
	}
}

func (t t5) selfAttention(stack, path string) SelfAttention {
	return SelfAttention{
		Norm:  path + "layer_norm",
		Q:     Linear{Module: path + "SelfAttention.q"},
		K:     Linear{Module: path + "SelfAttention.k"},
		V:     Linear{Module: path + "SelfAttention.v"},
		Out:   Linear{Module: path + "SelfAttention.o"},
		Heads: t.heads, Scale: 1,
		// The whole stack uses the table of its first block.
		Relative: RelativeBias{stack + ".block.0.layer.0.SelfAttention.relative_attention_bias", t.buckets, t.maxDistance},
	}
}

func (t t5) crossAttention(path string) CrossAttention {
	return CrossAttention{
		Norm:  path + "layer_norm",
		Q:     Linear{Module: path + "EncDecAttention.q"},
		K:     Linear{Module: path + "EncDecAttention.k"},
		V:     Linear{Module: path + "EncDecAttention.v"},
		Out:   Linear{Module: path + "EncDecAttention.o"},
		Heads: t.heads, Scale: 1,
	}
}

func (t t5) feedForward(path string) FeedForward {
	f := FeedForward{
		Norm:  path + "layer_norm",
		Up:    Linear{Module: path + "DenseReluDense.wi"},
		Down:  Linear{Module: path + "DenseReluDense.wo"},
		Inner: t.inner, Activation: t.activation,
	}
	if t.gated {
		f.Gate.Module, f.Up.Module = path+"DenseReluDense.wi_0", path+"DenseReluDense.wi_1"
	}
	return f
}
