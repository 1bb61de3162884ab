// Package family turns a model's config into its diagram: which layers there are,
// and which tensors they read. Each family of models has a file. Nothing here
// touches weights or a device.
package family

import (
	"maps"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/hfconfig"
)

// Limits on a config, far above any model's, that keep sizes within 32 bits.
const (
	maxLayers     = 4096
	maxHeads      = 4096
	maxHeadDim    = 576
	maxWindow     = 1 << 30
	maxWidth      = 1 << 17
	maxVocabulary = 1 << 19
	maxContext    = 1 << 24
)

// A family is one model_type of transformers.
type family struct {
	name string
	// classes are the entries of "architectures" whose weights can generate text, the usual one first.
	classes []string
	// multimodal, if set, is the model_type that has this one as its text_config. Classes has its classes too.
	multimodal string
	// defaults are those of transformers' config class, for the keys that are read.
	defaults map[string]any
	// windows returns [Shape.Windows]. It is nil if no layer has one.
	windows func(c *hfconfig.Config, layers int) []int
	// perLayer returns [Shape.PerLayer]. It is nil if all layers are alike.
	perLayer func(c *hfconfig.Config, shape Shape) []LayerShape
	// reads lists those of rareOptions that diagram deals with.
	reads   []string
	diagram func(c *hfconfig.Config, shape Shape) Diagram
	// gguf is zero if the family is not read from GGUF files.
	gguf ggufForm
}

// rareOptions change the results unless they are false, and few families implement them.
var rareOptions = []string{
	"quantization_config", "quantization", "rope_interleaved", "attn_logit_softcapping",
	"final_logit_softcapping", "dual_chunk_attention_config", "use_bidirectional_attention",
}

var families = map[string]family{}

// register is called by the init function of a family's file.
func register(f family) {
	if _, taken := families[f.name]; taken {
		panic("family: " + f.name + " is registered twice")
	}
	families[f.name] = f
}

// Read returns the diagram of a model. Generation is its generation_config.json,
// or nil if it has none.
func Read(c, generation *hfconfig.Config) (*Diagram, error) {
	name := hfconfig.Get(c, "model_type", "")
	f, wrapped, known := familyOf(name)
	if !known {
		c.Unsupported("the architecture (model_type) is %q, want one of %v", name, slices.Sorted(maps.Keys(families)))
		return nil, c.Err()
	}
	f.checkClass(c)
	if wrapped {
		c = textConfig(c)
	}
	for _, option := range rareOptions {
		if !slices.Contains(f.reads, option) {
			c.Refuse([]string{"false"}, option)
		}
	}
	c.Refuse([]string{"true"}, "is_causal")

	shape := f.shape(c)
	if err := c.Err(); err != nil {
		return nil, err
	}
	d := f.diagram(c, shape)
	d.Family, d.Shape, d.Multimodal = f.name, shape.withoutRecurrent(d.Decoder), wrapped
	d.Vocabulary = c.Size("vocab_size", 0, maxVocabulary)

	if generation == nil {
		generation = c // older models keep these options in config.json
	}
	d.Generation = readGeneration(c, generation, &d)
	if err := c.Err(); err != nil {
		return nil, err
	}
	if err := generation.Err(); err != nil {
		return nil, err
	}
	return &d, nil
}

func (f family) checkClass(c *hfconfig.Config) {
	listed := hfconfig.Get[[]string](c, "architectures", nil)
	for _, class := range f.classes {
		if slices.ContainsFunc(listed, func(s string) bool { return strings.EqualFold(s, class) }) {
			return
		}
	}
	if len(listed) > 0 {
		c.Unsupported("architectures is %v, and only %s generates text", listed, f.classes[0])
	}
}

// checkSizes refuses what the kernels cannot compute.
func checkSizes(c *hfconfig.Config, hidden, inner int, heads Heads) {
	if heads.Query%heads.KV != 0 {
		c.Malformed("num_key_value_heads is %d, want a divisor of the %d attention heads", heads.KV, heads.Query)
	}
	if heads.Dim > maxHeadDim {
		c.Malformed("the head size is %d, want 1 to %d", heads.Dim, maxHeadDim)
	}
	mixed := heads.Query * heads.Dim
	if hidden%8 != 0 || inner%8 != 0 || mixed%8 != 0 || mixed > maxWidth {
		c.Unsupported("the hidden, feed-forward and attention widths are %d, %d and %d, want multiples of 8 up to %d",
			hidden, inner, mixed, maxWidth)
	}
}
