package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/model/internal/ops"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a config, far above any model's, that keep sizes within 32 bits.
const (
	maxLayers     = 4096
	maxWidth      = 1 << 17
	maxVocabulary = 1 << 19
	maxContext    = 1 << 24
)

// A config is what config.json and generation_config.json say, in one form for
// every architecture.
type config struct {
	architecture                       string
	vocabulary, context                int
	hidden, inner                      int
	heads, kvHeads, headDim            int
	layers                             int
	windows                            []int // by layer; 0 is full attention
	epsilon                            float32
	activation                         ops.Activation
	gated, tied                        bool
	qkvBias, outBias, mlpBias, normsQK bool
	invFreqs                           []float32

	// T5 only.
	encoderLayers        int
	buckets, maxDistance int
	scalesOutput         bool
	startToken           int32

	endTokens         []int32
	repetitionPenalty float32
}

// A document is a JSON object whose first error sticks.
type document struct {
	name   string
	values map[string]json.RawMessage
	err    error
}

func parseDocument(name string, data []byte) *document {
	d := &document{name: name}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err = cmp.Or(err, json.Unmarshal(text, &d.values)); err != nil {
		d.fail(ErrFormat, "not a JSON object: %v", err)
	}
	return d
}

func (d *document) fail(kind error, format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%w: %s: %s", kind, d.name, fmt.Sprintf(format, args...))
	}
}

// has reports whether key is there, and not null.
func (d *document) has(key string) bool {
	return d.values[key] != nil && string(d.values[key]) != "null"
}

// get returns the value of key, or fallback if it is absent or null.
func get[T any](d *document, key string, fallback T) T {
	if !d.has(key) {
		return fallback
	}
	var value T
	if json.Unmarshal(d.values[key], &value) != nil {
		d.fail(ErrFormat, "%s is %.60s, want a value of type %T", key, d.values[key], value)
		return fallback
	}
	return value
}

// size returns a value from 1 to most. With a fallback of 0 it is required.
func (d *document) size(key string, fallback, most int) int {
	n := get(d, key, fallback)
	if n >= 1 && n <= most {
		return n
	}
	if d.has(key) {
		d.fail(ErrFormat, "%s is %d, want 1 to %d", key, n, most)
	}
	d.fail(ErrFormat, "%s is missing", key)
	return 1
}

// positive returns a value above zero. With a fallback of 0 it is required.
func (d *document) positive(key string, fallback float64) float64 {
	x := get(d, key, fallback)
	if x <= 0 {
		d.fail(ErrFormat, "%s is missing or not above 0", key)
	}
	return x
}

// refuse fails if one of the options is set to anything but null or a neutral value.
func (d *document) refuse(neutral []string, options ...string) {
	for _, key := range options {
		var value bytes.Buffer
		if d.has(key) && json.Compact(&value, d.values[key]) == nil && !slices.Contains(neutral, value.String()) {
			d.fail(ErrUnsupported, "the option %s = %.80s would change the results, and is not implemented", key, value.Bytes())
		}
	}
}

func (d *document) activation(key, name string) ops.Activation {
	known := map[string]ops.Activation{"relu": ops.ReLU, "silu": ops.SiLU, "swish": ops.SiLU, "gelu_new": ops.GELUTanh, "gelu_pytorch_tanh": ops.GELUTanh}
	if known[name] == ops.Identity {
		d.fail(ErrUnsupported, "%s asks for the activation %q, want one of %v", key, name, slices.Sorted(maps.Keys(known)))
	}
	return known[name]
}

// tokens reads null, one id or a list of ids.
func (d *document) tokens(key string) []int32 {
	if !d.has(key) || d.values[key][0] == '[' {
		return get[[]int32](d, key, nil)
	}
	return []int32{get[int32](d, key, 0)}
}

func readConfig(dir string) (*config, error) {
	model, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrFormat, err)
	}
	generation, err := os.ReadFile(filepath.Join(dir, "generation_config.json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %w", ErrFormat, err)
	}
	return parseConfig(model, generation)
}

// parseConfig takes nil for a generation_config.json that does not exist.
func parseConfig(model, generation []byte) (*config, error) {
	d := parseDocument("config.json", model)
	c := &config{architecture: get(d, "model_type", "")}
	classes := map[string]string{
		"llama": "LlamaForCausalLM", "mistral": "MistralForCausalLM", "qwen2": "Qwen2ForCausalLM",
		"qwen3": "Qwen3ForCausalLM", "t5": "T5ForConditionalGeneration",
	}
	class, known := classes[c.architecture]
	if !known {
		d.fail(ErrUnsupported, "the architecture (model_type) is %q, want one of %v", c.architecture, slices.Sorted(maps.Keys(classes)))
	}
	if listed := get(d, "architectures", []string{class}); len(listed) > 0 &&
		!slices.ContainsFunc(listed, func(s string) bool { return strings.EqualFold(s, class) || s == "T5WithLMHeadModel" }) {
		d.fail(ErrUnsupported, "architectures is %v, and only %s generates text", listed, class)
	}
	d.refuse([]string{"false"}, "quantization_config", "quantization", "rope_interleaved", "attn_logit_softcapping",
		"final_logit_softcapping", "dual_chunk_attention_config", "use_bidirectional_attention")
	d.refuse([]string{"true"}, "is_causal")

	c.vocabulary = d.size("vocab_size", 0, maxVocabulary)
	if c.architecture == "t5" {
		c.readT5(d)
	} else {
		c.readDecoder(d)
	}
	if mixed := c.heads * c.headDim; c.hidden%8 != 0 || c.inner%8 != 0 || mixed%8 != 0 || mixed > maxWidth {
		d.fail(ErrUnsupported, "the hidden, feed-forward and attention widths are %d, %d and %d, want multiples of 8 up to %d",
			c.hidden, c.inner, mixed, maxWidth)
	}

	g := d // older models keep these options in config.json
	if generation != nil {
		g = parseDocument("generation_config.json", generation)
	}
	c.readGeneration(d, g)
	if err := cmp.Or(d.err, g.err); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *config) readDecoder(d *document) {
	c.hidden, c.inner = d.size("hidden_size", 0, maxWidth), d.size("intermediate_size", 0, maxWidth)
	c.layers, c.heads = d.size("num_hidden_layers", 0, maxLayers), d.size("num_attention_heads", 0, 4096)
	c.kvHeads = d.size("num_key_value_heads", c.heads, c.heads)
	c.epsilon = float32(d.positive("rms_norm_eps", 1e-6))
	c.activation, c.gated = d.activation("hidden_act", get(d, "hidden_act", "silu")), true
	c.tied = get(d, "tie_word_embeddings", false)

	headDim, context := c.hidden/c.heads, 32768
	switch c.architecture {
	case "llama":
		context = 2048
		c.outBias, c.mlpBias = get(d, "attention_bias", false), get(d, "mlp_bias", false)
	case "mistral":
		context = 131072
	case "qwen3":
		headDim = 128
		c.outBias, c.normsQK = get(d, "attention_bias", false), true
	}
	c.qkvBias = c.outBias || c.architecture == "qwen2"
	c.headDim, c.context = d.size("head_dim", headDim, 576), d.size("max_position_embeddings", context, maxContext)
	c.readWindows(d)
	c.readRoPE(d)
}

func (c *config) readWindows(d *document) {
	c.windows = make([]int, c.layers)
	window, firstSliding := 0, 0
	if c.architecture == "mistral" || c.architecture != "llama" && get(d, "use_sliding_window", false) {
		if d.has("sliding_window") || d.values["sliding_window"] == nil { // only null turns it off
			window = d.size("sliding_window", 4096, maxContext)
		}
		if c.architecture != "mistral" {
			firstSliding = get(d, "max_window_layers", 28)
		}
	}
	types := get[[]string](d, "layer_types", nil)
	if types != nil && len(types) != c.layers {
		d.fail(ErrFormat, "layer_types has %d entries for %d layers", len(types), c.layers)
		return
	}
	for i := range c.windows {
		switch {
		case types == nil && i < firstSliding, types != nil && types[i] == "full_attention":
		case types == nil, types[i] == "sliding_attention" && window > 0:
			c.windows[i] = window
		default:
			d.fail(ErrUnsupported, "layer_types has %q, want full_attention, or sliding_attention with a sliding_window in use", types[i])
		}
	}
}

func (c *config) readT5(d *document) {
	c.hidden, c.inner = d.size("d_model", 0, maxWidth), d.size("d_ff", 0, maxWidth)
	c.heads, c.headDim = d.size("num_heads", 0, 512), d.size("d_kv", 64, 576)
	c.kvHeads = c.heads
	c.encoderLayers = d.size("num_layers", 0, maxLayers)
	c.layers = d.size("num_decoder_layers", c.encoderLayers, maxLayers)
	c.windows = make([]int, c.layers)
	c.context = d.size("n_positions", 512, maxContext)
	c.epsilon = float32(d.positive("layer_norm_epsilon", 1e-6))
	c.buckets = d.size("relative_attention_num_buckets", 32, 4096)
	c.maxDistance = d.size("relative_attention_max_distance", 128, maxContext)

	projection := get(d, "feed_forward_proj", "relu")
	name, gated := strings.CutPrefix(projection, "gated-")
	if projection == "gated-gelu" {
		name = "gelu_new"
	}
	c.activation, c.gated = d.activation("feed_forward_proj", get(d, "dense_act_fn", name)), get(d, "is_gated_act", gated)

	// Transformers 4 scales exactly when it ties. Version 5 always claims to tie, and says whether it scales.
	c.tied = get(d, "tie_word_embeddings", true)
	c.scalesOutput = get(d, "scale_decoder_outputs", c.tied)
}

// readGeneration reads g, and falls back on the model's config d for tokens.
func (c *config) readGeneration(d, g *document) {
	c.endTokens = d.tokens("eos_token_id")
	if g.values["eos_token_id"] != nil {
		c.endTokens = g.tokens("eos_token_id")
	}
	if c.encoderLayers > 0 {
		c.startToken = get(g, "decoder_start_token_id", get(d, "decoder_start_token_id", get[int32](d, "pad_token_id", 0)))
		if c.startToken < 0 || int(c.startToken) >= c.vocabulary {
			g.fail(ErrFormat, "decoder_start_token_id is %d, outside the vocabulary of %d", c.startToken, c.vocabulary)
		}
	}
	c.repetitionPenalty = float32(g.positive("repetition_penalty", 1))
	g.refuse([]string{"0", "[]"}, "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length", "min_new_tokens",
		"bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings")
	g.refuse([]string{"1", "1.0"}, "encoder_repetition_penalty", "guidance_scale")
	g.refuse(nil, "forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty", "watermarking_config")
}
