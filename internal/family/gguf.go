package family

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

// A ggufForm says how a family's GGUF files differ from the common form.
type ggufForm struct {
	architecture string // as general.architecture has it
	// interleaved means that the converter has put the two elements of each RoPE pair
	// side by side, in the rows of Q and K.
	interleaved bool
	// partialRoPE lets rope.dimension_count be less than a head.
	partialRoPE bool
	// experts lets expert_count be above 0.
	experts bool
	// modules adds to ggufModules, or overrides it. An entry may also name a whole tensor on both sides.
	modules map[string]string
	// configure, if set, changes the config that the common keys give.
	configure func(t *Translation)
}

// wholeGainsKey is true in the config of a file. Converters add [Diagram.NormOffset] to the norms.
const wholeGainsKey = "gguf_whole_gains"

// offsetOfNorms returns the [Diagram.NormOffset] of a family whose norms multiply by 1 + weight.
func offsetOfNorms(c *hfconfig.Config) float32 {
	if hfconfig.Get(c, wholeGainsKey, false) {
		return 0
	}
	return 1
}

// ggufModules gives a file's name for each module of transformers. A # is a layer's index.
var ggufModules = map[string]string{
	"model.embed_tokens": "token_embd",
	"model.norm":         "output_norm",
	"lm_head":            "output",

	"model.layers.#.input_layernorm":          "blk.#.attn_norm",
	"model.layers.#.self_attn.q_proj":         "blk.#.attn_q",
	"model.layers.#.self_attn.k_proj":         "blk.#.attn_k",
	"model.layers.#.self_attn.v_proj":         "blk.#.attn_v",
	"model.layers.#.self_attn.o_proj":         "blk.#.attn_output",
	"model.layers.#.post_attention_layernorm": "blk.#.ffn_norm",
	"model.layers.#.mlp.gate_proj":            "blk.#.ffn_gate",
	"model.layers.#.mlp.up_proj":              "blk.#.ffn_up",
	"model.layers.#.mlp.down_proj":            "blk.#.ffn_down",
}

// A Translation is a GGUF file in the terms of transformers.
type Translation struct {
	Config *hfconfig.Config

	file      *gguf.File
	form      ggufForm
	modules   map[string]string
	metadata  *hfconfig.Config
	values    map[string]any // of Config
	headDim   int
	rotaryDim int             // the elements of a head that turn
	consumed  map[string]bool // tensors that became part of the config
}

// Translate reads the config of a file. It touches no weights but RoPE's divisors.
func Translate(file *gguf.File) (*Translation, error) {
	name := filepath.Base(file.Path)
	t := &Translation{file: file, metadata: hfconfig.Of(name, file.Metadata.Settings()), consumed: map[string]bool{}}
	f := t.family()
	if err := t.metadata.Err(); err != nil {
		return nil, err
	}
	t.form, t.modules = f.gguf, maps.Clone(ggufModules)
	maps.DeleteFunc(t.modules, func(_, stored string) bool {
		return slices.Contains(slices.Collect(maps.Values(t.form.modules)), stored)
	})
	maps.Copy(t.modules, t.form.modules)

	t.values = map[string]any{"model_type": f.name, wholeGainsKey: true}
	if t.form.experts { // such a file may have no dense layers, and no size for them
		t.metadata.SetDefaults(map[string]any{t.key("feed_forward_length"): 8})
	}
	t.readSizes()
	t.readRoPE()
	t.readGeneration()
	if t.form.configure != nil {
		t.form.configure(t)
	}
	if err := t.metadata.Err(); err != nil {
		return nil, err
	}
	t.Config = hfconfig.Of(name, t.values)
	return t, nil
}

func (t *Translation) family() family {
	architecture := hfconfig.Get(t.metadata, "general.architecture", "")
	var known []string
	for _, f := range families {
		switch f.gguf.architecture {
		case "":
		case architecture:
			return f
		default:
			known = append(known, f.gguf.architecture)
		}
	}
	slices.Sort(known)
	t.metadata.Unsupported("the architecture (general.architecture) is %.60q, want one of %v", architecture, known)
	return family{}
}

// key returns the name of one of the architecture's keys.
func (t *Translation) key(name string) string { return t.form.architecture + "." + name }

func (t *Translation) size(name string, fallback, most int) int {
	return t.metadata.Size(t.key(name), fallback, most)
}

// layerSize is size for a key that may instead list a size for each layer.
func (t *Translation) layerSize(name string, layer, fallback, most int) int {
	list := reflect.ValueOf(t.file.Metadata[t.key(name)])
	if list.Kind() != reflect.Slice || layer >= list.Len() {
		return t.size(name, fallback, most)
	}
	sizes := hfconfig.Get[[]int](t.metadata, t.key(name), nil)
	if layer >= len(sizes) || sizes[layer] < 1 || sizes[layer] > most {
		t.metadata.Malformed("%s has no size from 1 to %d for layer %d", t.key(name), most, layer)
		return 1
	}
	return sizes[layer]
}

// number returns 0 for a key that is absent.
func (t *Translation) number(name string) float64 { return hfconfig.Get(t.metadata, t.key(name), 0.0) }

func (t *Translation) has(tensor string) bool { return t.file.Tensor(tensor) != nil }

func (t *Translation) readSizes() {
	m := t.metadata
	if kind := hfconfig.Get(m, "general.type", "model"); kind != "model" {
		m.Unsupported("general.type is %.60q, want a whole model", kind)
	}
	if !t.form.experts {
		m.Refuse([]string{"0"}, t.key("expert_count"))
	}
	m.Refuse([]string{"0"}, t.key("attention.scale"))
	m.Refuse([]string{"true"}, t.key("attention.causal"))

	hidden, heads := t.size("embedding_length", 0, maxWidth), t.size("attention.head_count", 0, maxHeads)
	t.headDim = t.size("attention.key_length", hidden/heads, maxHeadDim)
	t.rotaryDim = t.headDim
	asKeys := []string{"attention.value_length"}
	if t.form.partialRoPE {
		t.rotaryDim = t.size("rope.dimension_count", t.headDim, t.headDim)
		t.values["partial_rotary_factor"] = (float64(t.rotaryDim) + 0.5) / float64(t.headDim) // its product is rounded down
	} else {
		asKeys = append(asKeys, "rope.dimension_count")
	}
	for _, name := range asKeys {
		if n := t.size(name, t.headDim, maxWidth); n != t.headDim {
			m.Unsupported("%s is %d, want the size of a key, %d", t.key(name), n, t.headDim)
		}
	}
	if t.form.interleaved && t.headDim%2 != 0 {
		m.Malformed("the head size is %d, and RoPE turns pairs", t.headDim)
	}
	maps.Copy(t.values, map[string]any{
		"hidden_size":             hidden,
		"num_attention_heads":     heads,
		"num_key_value_heads":     t.layerSize("attention.head_count_kv", 0, heads, maxHeads),
		"head_dim":                t.headDim,
		"num_hidden_layers":       t.size("block_count", 0, maxLayers),
		"intermediate_size":       t.layerSize("feed_forward_length", 0, 0, maxWidth),
		"max_position_embeddings": t.size("context_length", 0, maxContext),
		"rms_norm_eps":            m.Positive(t.key("attention.layer_norm_rms_epsilon"), 0),
		"tie_word_embeddings":     !t.has("output.weight"),
	})
	// Only the embeddings are sure to count the tokens that pad a vocabulary.
	if table := t.file.Tensor("token_embd.weight"); table != nil && len(table.Shape) == 2 {
		t.values["vocab_size"] = table.Shape[0]
	} else {
		m.Malformed("there is no tensor token_embd.weight with a row for each token")
	}
}

func (t *Translation) readRoPE() {
	m := t.metadata
	rope := map[string]any{"rope_theta": m.Positive(t.key("rope.freq_base"), 10000)}
	t.values["rope_parameters"] = rope
	m.Refuse([]string{"0"}, t.key("rope.scaling.yarn_log_multiplier"))
	m.Refuse([]string{"1"}, t.key("rope.scaling.yarn_ext_factor"))

	factor := cmp.Or(t.number("rope.scaling.factor"), t.number("rope.scale_linear"), 1)
	gain := cmp.Or(t.number("rope.scaling.attn_factor"), 1)
	usual := "linear"
	if t.has("rope_factors_long.weight") { // Phi's files name no type
		usual = "longrope"
	}
	switch kind := hfconfig.Get(m, t.key("rope.scaling.type"), usual); kind {
	case "none":
		m.Refuse([]string{"1"}, t.key("rope.scaling.attn_factor"))
	case "linear":
		m.Refuse([]string{"1"}, t.key("rope.scaling.attn_factor"))
		rope["rope_type"], rope["factor"] = kind, factor
	case "yarn":
		rope["rope_type"], rope["factor"] = kind, factor
		rope["beta_fast"], rope["beta_slow"] = t.number("rope.scaling.yarn_beta_fast"), t.number("rope.scaling.yarn_beta_slow")
		rope["attention_factor"] = gain * cmp.Or(t.number("rope.scaling.yarn_attn_factor"), 1+0.1*math.Log(max(factor, 1)))
	case "longrope":
		rope["rope_type"], rope["attention_factor"] = kind, gain
		rope["short_factor"], rope["long_factor"] = t.divisors("rope_factors_short.weight"), t.divisors("rope_factors_long.weight")
	default:
		m.Unsupported("%s is %.60q, want none, linear, yarn or longrope", t.key("rope.scaling.type"), kind)
	}
	if trained := t.number("rope.scaling.original_context_length"); trained != 0 {
		rope["original_max_position_embeddings"] = trained
	}
	if t.has("rope_freqs.weight") {
		rope[divisorsKey] = t.divisors("rope_freqs.weight")
	}
}

// divisors reads a tensor that has a number for each RoPE pair.
func (t *Translation) divisors(name string) []float32 {
	tensor, pairs := t.file.Tensor(name), (t.rotaryDim+1)/2
	if tensor == nil || tensor.Len() != pairs {
		t.metadata.Malformed("there is no tensor %s of %d numbers, one for each pair of a head", name, pairs)
		return nil
	}
	t.consumed[name] = true
	values, err := tensor.Floats()
	if err != nil {
		t.metadata.Malformed("%v", err)
	}
	if slices.ContainsFunc(values, func(x float32) bool { return !(x > 0 && x <= math.MaxFloat32) }) {
		t.metadata.Malformed("tensor %s holds divisors that are not finite and above 0", name)
	}
	return values
}

func (t *Translation) readGeneration() {
	t.values["eos_token_id"] = nil
	v, err := t.file.Metadata.Vocabulary()
	if err == nil {
		t.values["eos_token_id"] = v.EndTokens()
	} else if !errors.Is(err, gguf.ErrNoVocabulary) {
		t.metadata.Malformed("%v", err)
	}
	t.values["suppress_tokens"] = t.file.Metadata["tokenizer.ggml.suppress_tokens"]
	t.values["repetition_penalty"] = t.metadata.Positive("general.sampling.penalty_repeat", 1)
}

// layerIndex matches a name up to a layer's index, the index, and the rest.
var layerIndex = regexp.MustCompile(`^(\D*\.)(\d+)(\..*)$`)

// rename looks a tensor, or else its module, up in a table. A name that is not there stays as it is.
func rename(name string, modules map[string]string) string {
	general, index := name, ""
	if match := layerIndex.FindStringSubmatch(name); match != nil {
		general, index = match[1]+"#"+match[3], match[2]
	}
	for _, part := range []string{"", ".weight", ".bias"} {
		module, ends := strings.CutSuffix(general, part)
		if ends && modules[module] != "" {
			return strings.Replace(modules[module], "#", index, 1) + part
		}
	}
	return name
}

// Spelling returns the file's name for one of transformers' tensors, whether or not it has that tensor.
func (t *Translation) Spelling(name string) string { return rename(name, t.modules) }

// Tensors returns the file's weights under transformers' names, and any others under their own.
func (t *Translation) Tensors() map[string]*gguf.Tensor {
	back := map[string]string{}
	for module, stored := range t.modules {
		back[stored] = module
	}
	tensors := map[string]*gguf.Tensor{}
	for _, name := range t.file.Names() {
		if !t.consumed[name] {
			tensors[rename(name, back)] = t.file.Tensor(name)
		}
	}
	return tensors
}

// InterleavedRows returns the rows of a head if a tensor has the halves of each head interleaved, and else 0.
func (t *Translation) InterleavedRows(name string) int {
	if t.form.interleaved && (strings.Contains(name, ".q_proj.") || strings.Contains(name, ".k_proj.")) {
		return t.headDim
	}
	return 0
}
