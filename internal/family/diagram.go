package family

import (
	"maps"
	"slices"

	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

// A Diagram is a model as plain data. Its strings name modules as transformers
// does: the module "lm_head" has the tensor "lm_head.weight".
type Diagram struct {
	Family string
	Shape
	Generation
	Vocabulary int
	Context    int     // the most tokens of a sequence
	Hidden     int     // values of a token between layers
	Epsilon    float32 // of every RMS norm
	// NormOffset is added to the weights of every RMS norm. Some families store them less 1.
	NormOffset float32

	// Encoder is nil unless the decoder has [CrossAttention], which reads its output.
	Encoder *Stack
	Decoder Stack
	// Output turns the decoder's output into logits.
	Output Table
	// OutputDivisor, unless it is zero, divides the decoder's output first.
	OutputDivisor float32
	// LogitCap, unless it is zero, bounds logits by LogitCap * tanh(logit / LogitCap).
	LogitCap float32

	// Prefix is what a checkpoint may add to any name, or leave out of it.
	Prefix string
	// Leftovers are the endings of tensors that old checkpoints hold to no effect.
	Leftovers []string
	// Companion, if set, starts the tensors of a draft model that checkpoints may hold too.
	Companion string
	// Multimodal means that the checkpoint also holds other models, whose tensors are passed over.
	Multimodal bool
}

// A Table is a matrix with a row for each token of the vocabulary. It lists the
// modules that are tied to it, and the first that the checkpoint has is used.
type Table []string

// A Stack embeds tokens, runs its layers in order, and normalizes.
type Stack struct {
	Embeddings      Table
	EmbeddingScale  float32          // multiplies them; 0 means 1
	LayerEmbeddings *LayerEmbeddings // nil unless a layer is a [LayerEmbedding]
	Layers          []Layer
	Norm            string
}

// A Layer normalizes the hidden state, computes, and adds its result to the
// hidden state. It is a [SelfAttention], a [CrossAttention], a [DeltaNet] or a [FeedForward].
type Layer interface{ isLayer() }

// A Linear is a matrix, and perhaps a bias.
type Linear struct {
	Module string
	Bias   bool
	// Fused, unless it is zero, says that the module has more rows than these.
	Fused Place
}

// A Place is where a linear starts in a matrix that holds several.
type Place struct {
	First, Total int
	// Run, unless it is zero, is how many of its rows lie together, and Gap how many others follow those.
	Run, Gap int
}

// Row returns where one of the linear's rows lies.
func (p Place) Row(row int) int {
	if p.Run != 0 {
		row += row / p.Run * p.Gap
	}
	return p.First + row
}

// A PostNorm normalizes a layer's result before it is added. The zero value is none.
type PostNorm struct {
	Module string
	// Scalar, if set, names a tensor of one number, which multiplies the hidden state afterwards.
	Scalar string
}

// Heads are the sizes of an attention.
type Heads struct {
	Query, KV int // how many
	Dim       int
}

// SelfAttention is attention among a stack's own tokens. In the decoder it is
// causal, and each has a layer of the cache.
type SelfAttention struct {
	Norm         string
	Q, K, V, Out Linear
	Heads        Heads
	// QNorm and KNorm, if set, normalize each query and key head before RoPE.
	QNorm, KNorm string
	// VNorm normalizes each value head too, without weights. It needs KNorm.
	VNorm bool
	// Gate, if it has a module, multiplies each element of the heads' output by a sigmoid.
	Gate Linear
	// Reads means that it has no K and V, and its layer of the cache reads an earlier one.
	Reads bool
	After PostNorm
	// Sinks, if set, names a tensor with a score for each head, which joins the softmax and has no value.
	Sinks string

	Window   int     // keys that a query sees; 0 is all
	Scale    float32 // of the scores; 0 means 1/sqrt(Heads.Dim)
	RoPE     *RoPE   // may be nil
	Relative RelativeBias
}

// A RelativeBias is added to scores by distance. The zero value is none.
type RelativeBias struct {
	Module               string
	Buckets, MaxDistance int
}

// CrossAttention reads the encoder's output. It keeps its keys and values in the
// cache layer of the [SelfAttention] before it.
type CrossAttention struct {
	Norm         string
	Q, K, V, Out Linear
	Heads        Heads
	Scale        float32 // as in SelfAttention
}

// FeedForward is Down(activation(Gate(x)) * Up(x)), or without a Gate,
// Down(activation(Up(x))).
type FeedForward struct {
	Norm           string
	Gate, Up, Down Linear
	Inner          int // outputs of Up
	Activation     abi.Activation
	After          PostNorm
	Experts        *Experts   // if set, they take the place of the linears
	Alongside      *Alongside // if set, its experts work beside the linears
}

func (SelfAttention) isLayer()  {}
func (CrossAttention) isLayer() {}
func (FeedForward) isLayer()    {}

var activations = map[string]abi.Activation{
	"relu": abi.ReLU, "silu": abi.SiLU, "swish": abi.SiLU,
	"gelu_new": abi.GELUTanh, "gelu_pytorch_tanh": abi.GELUTanh, "gelu_python_tanh": abi.GELUTanh, "gelu_fast": abi.GELUTanh, "gelu_accurate": abi.GELUTanh,
}

// activationNamed looks up the name that a key asks for.
func activationNamed(c *hfconfig.Config, key, name string) abi.Activation {
	activation, known := activations[name]
	if !known {
		c.Unsupported("%s asks for the activation %q, want one of %v", key, name, slices.Sorted(maps.Keys(activations)))
	}
	return activation
}
