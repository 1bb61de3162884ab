package family

import (
	_ "embed"
	"encoding/json"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/internal/hfconfig"
)

// maxNesting bounds the text_configs within each other, since each is parsed anew.
const maxNesting = 4

// A Shape is what a model needs of a KV cache.
type Shape struct {
	Layers   int
	Heads    Heads // Query is 0 if the config does not give it
	ValueDim int   // 0 means Heads.Dim
	// Windows gives for each layer how many keys a query sees, or 0 for all.
	Windows []int
	// PerLayer is nil unless layers differ from Heads, or share their keys and values.
	PerLayer []LayerShape

	recurrent []bool // nil, or for each layer whether it has a [DeltaNet] instead
}

// A LayerShape is one layer of a KV cache.
type LayerShape struct {
	KVHeads, HeadDim int
	// Reads means that it stores nothing, and reads the layer Source.
	Reads  bool
	Source int
}

// ReadShape reads the config of any model, and of a multimodal one its text_config.
// For the families that [Read] knows, it is the shape of their diagram, but that it counts recurrent layers too.
func ReadShape(c *hfconfig.Config) (Shape, error) {
	name := hfconfig.Get(c, "model_type", "")
	for depth := 0; depth < maxNesting && c.Has("text_config"); depth++ {
		_, wrapped, _ := familyOf(name)
		c = c.Object("text_config")
		if !wrapped {
			name = hfconfig.Get(c, "model_type", "")
		}
	}
	f, _, known := familyOf(name)
	if !known {
		f = otherFamily(name)
	}
	shape := f.shape(c)
	return shape, c.Err()
}

// defaultsJSON is written by tools/make_config_defaults.py.
//
//go:embed defaults.json
var defaultsJSON []byte

// shapeDefaults returns, by model_type, what transformers assumes of absent keys.
var shapeDefaults = sync.OnceValue(func() (all map[string]map[string]any) {
	if err := json.Unmarshal(defaultsJSON, &all); err != nil {
		panic(err) // the file is ours
	}
	return all
})

// otherFamily stands for a model that has no diagram. Its layers slide only where
// that is certain, since keeping every token is always safe.
func otherFamily(name string) family {
	allSlide := slices.Contains([]string{"mixtral", "starcoder2"}, name)
	return family{defaults: shapeDefaults()[name], windows: func(c *hfconfig.Config, layers int) []int {
		used := hfconfig.Get(c, "use_sliding_window", true)
		return slidingWindows(c, layers, used, func(int) bool { return allSlide })
	}}
}

// shape gives c the family's defaults, and reads it under all the names that models use.
func (f family) shape(c *hfconfig.Config) Shape {
	c.SetDefaults(f.defaults)
	var s Shape
	s.Layers = c.Size(c.Either("num_hidden_layers", "n_layer", "num_layers"), 0, maxLayers)
	s.Layers = c.Size("num_decoder_layers", s.Layers, maxLayers)
	s.Heads.KV = readKVHeads(c)
	s.Heads.Dim = readHeadDim(c)
	if c.Has(queryHeadsKey(c)) {
		s.Heads.Query = readQueryHeads(c)
	}
	s.ValueDim = hfconfig.Get(c, "v_head_dim", 0)
	if s.ValueDim < 0 {
		c.Malformed("v_head_dim is %d, want a positive size", s.ValueDim)
	}
	s.Windows = make([]int, s.Layers)
	if f.windows != nil {
		s.Windows = f.windows(c, s.Layers)
	}
	if f.perLayer != nil {
		s.PerLayer = f.perLayer(c, s)
	}
	return s
}

func queryHeadsKey(c *hfconfig.Config) string {
	return c.Either("num_attention_heads", "n_head", "num_heads")
}

func readQueryHeads(c *hfconfig.Config) int { return c.Size(queryHeadsKey(c), 0, maxHeads) }

// isLatent reports DeepSeek's kind of attention. Each query head has its own key, with
// a plain part and a rotated one, and head_dim is only the second.
func isLatent(c *hfconfig.Config) bool { return hfconfig.Get(c, "qk_nope_head_dim", 0) != 0 }

func readKVHeads(c *hfconfig.Config) int {
	key := "num_key_value_heads"
	if hfconfig.Get(c, "new_decoder_architecture", false) { // Falcon's
		key = "num_kv_heads"
	} else if hfconfig.Get(c, "multi_query", false) {
		return 1
	}
	if hfconfig.Get(c, key, 0) == 0 || isLatent(c) {
		return readQueryHeads(c)
	}
	heads := c.Size(key, 0, maxHeads)
	if !c.Written(key) && readQueryHeads(c)%heads != 0 { // a default that cannot be meant
		return readQueryHeads(c)
	}
	return heads
}

func readHeadDim(c *hfconfig.Config) int {
	if isLatent(c) {
		return c.Size("qk_nope_head_dim", 0, maxWidth) + max(hfconfig.Get(c, "qk_rope_head_dim", 0), 0)
	}
	key := c.Either("head_dim", "d_kv", "attention_head_dim")
	if hfconfig.Get(c, key, 0) != 0 {
		return c.Size(key, 0, maxWidth)
	}
	hidden := hfconfig.Get(c, c.Either("n_embed", "hidden_size", "n_embd"), 0)
	dim := hidden / readQueryHeads(c)
	if dim < 1 {
		c.Malformed("head_dim is missing, and hidden_size is missing or below num_attention_heads")
	}
	return max(dim, 1)
}

// slidingWindows gives sliding_window, if it is used, to the layers that layer_types
// marks. A config without layer_types leaves the choice to slides.
func slidingWindows(c *hfconfig.Config, layers int, used bool, slides func(layer int) bool) []int {
	windows := make([]int, layers)
	if types := hfconfig.Get[[]string](c, "layer_types", nil); len(types) == layers {
		slides = func(layer int) bool { return types[layer] == "sliding_attention" }
	} else if types != nil {
		c.Malformed("it has %d layer_types for %d layers", len(types), layers)
	}
	if !used || hfconfig.Get(c, "sliding_window", 0) == 0 {
		return windows
	}
	window := c.Size("sliding_window", 0, maxWindow)
	for i := range windows {
		if slides(i) {
			windows[i] = window
		}
	}
	return windows
}
