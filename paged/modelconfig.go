package paged

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"

	"github.com/vkattn/vkattn/engine"
)

const maxModelConfigBytes = 16 << 20

// modelConfig is the part of a Hugging Face config.json that shapes a cache.
// Zero stands for absent or null.
type modelConfig struct {
	Text *modelConfig `json:"text_config"`
	Type string       `json:"model_type"`

	Layers     int `json:"num_hidden_layers"`
	Heads      int `json:"num_attention_heads"`
	KVHeads    int `json:"num_key_value_heads"`
	HeadDim    int `json:"head_dim"`
	ValueDim   int `json:"v_head_dim"`
	HiddenSize int `json:"hidden_size"`

	GPTLayers  int  `json:"n_layer"`
	GPTHeads   int  `json:"n_head"`
	GPTHidden  int  `json:"n_embd"`
	MultiQuery bool `json:"multi_query"`

	FalconGrouped bool `json:"new_decoder_architecture"`
	FalconKVHeads int  `json:"num_kv_heads"`

	T5DecoderLayers int `json:"num_decoder_layers"`
	T5Layers        int `json:"num_layers"`
	T5Heads         int `json:"num_heads"`
	T5HeadDim       int `json:"d_kv"`

	PlainDim  int `json:"qk_nope_head_dim"`
	RotaryDim int `json:"qk_rope_head_dim"`

	Window     int      `json:"sliding_window"`
	UseWindow  *bool    `json:"use_sliding_window"`
	LayerTypes []string `json:"layer_types"`
}

// ReadModelConfig is [ParseModelConfig] for a file.
func ReadModelConfig(path string) (Config, error) {
	f, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("vkattn: model config: %w", err)
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxModelConfigBytes+1))
	if err != nil {
		return Config{}, fmt.Errorf("vkattn: model config: %w", err)
	}
	c, err := ParseModelConfig(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// ParseModelConfig reads Layers, KVHeads, HeadDim, ValueDim and Windows from a
// Hugging Face config.json of up to 16 MiB, in UTF-8 or UTF-16. For a
// multimodal model it reads text_config. The caller sets the type and the size
// of the pool.
//
// A layer gets a window only if layer_types says so, or if the model is of a
// family whose layers all slide. Other layers keep every token, which is
// always safe.
func ParseModelConfig(data []byte) (Config, error) {
	if len(data) > maxModelConfigBytes {
		return Config{}, fmt.Errorf("%w: the model config is over %d bytes: is it a config.json?", engine.ErrLimit, maxModelConfigBytes)
	}
	data = toUTF8(data)
	var root modelConfig
	if err := json.Unmarshal(data, &root); err != nil {
		return Config{}, explainJSON(data, err)
	}
	m := &root
	for m.Text != nil {
		m = m.Text
	}
	c, err := m.shape()
	if err != nil {
		return Config{}, err
	}
	if c.Windows, err = m.windows(c.Layers); err != nil {
		return Config{}, err
	}
	return c, nil
}

func (m *modelConfig) shape() (Config, error) {
	heads := cmp.Or(m.Heads, m.GPTHeads, m.T5Heads)
	c := Config{
		Layers:   cmp.Or(m.Layers, m.GPTLayers, m.T5DecoderLayers, m.T5Layers),
		KVHeads:  cmp.Or(m.KVHeads, heads),
		HeadDim:  cmp.Or(m.PlainDim+m.RotaryDim, m.HeadDim, m.T5HeadDim),
		ValueDim: m.ValueDim,
	}
	switch {
	case m.FalconGrouped:
		c.KVHeads = cmp.Or(m.FalconKVHeads, heads)
	case m.MultiQuery:
		c.KVHeads = 1
	}
	if c.HeadDim == 0 && heads > 0 {
		c.HeadDim = cmp.Or(m.HiddenSize, m.GPTHidden) / heads
	}
	switch {
	case c.Layers < 1 || c.Layers > maxLayers:
		return c, invalid("the model config needs num_hidden_layers, from 1 to %d", maxLayers)
	case c.KVHeads < 1:
		return c, invalid("the model config needs a positive num_key_value_heads or num_attention_heads")
	case c.HeadDim < 1:
		return c, invalid("the model config needs a positive head_dim, or hidden_size and num_attention_heads")
	case c.ValueDim < 0:
		return c, invalid("the model config has v_head_dim %d, want a positive size", c.ValueDim)
	}
	return c, nil
}

func (m *modelConfig) windows(layers int) ([]int, error) {
	allSlide := m.LayerTypes == nil && (m.Type == "mistral" || m.Type == "mixtral" || m.Type == "phi3" || m.Type == "starcoder2")
	switch {
	case m.Window < 0:
		return nil, invalid("the model config has sliding_window %d, want a positive size", m.Window)
	case m.LayerTypes != nil && len(m.LayerTypes) != layers:
		return nil, invalid("the model config has %d layer_types for %d layers", len(m.LayerTypes), layers)
	case m.Window == 0, m.UseWindow != nil && !*m.UseWindow, m.LayerTypes == nil && !allSlide:
		return nil, nil
	}
	windows := make([]int, layers)
	for i := range windows {
		if allSlide || m.LayerTypes[i] == "sliding_attention" {
			windows[i] = m.Window
		}
	}
	return windows, nil
}

// toUTF8 drops a byte-order mark, and decodes the UTF-16 that Windows shells write.
func toUTF8(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return bytes.TrimPrefix(data, []byte{0xef, 0xbb, 0xbf})
	}
	units := make([]uint16, len(data)/2-1)
	for i := range units {
		units[i] = order.Uint16(data[2+2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

func explainJSON(data []byte, err error) error {
	var syntax *json.SyntaxError
	var mistyped *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax):
		line := 1 + bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n"))
		return invalid("the model config is not JSON: line %d: %v", line, err)
	case errors.As(err, &mistyped) && mistyped.Field != "":
		return invalid("the model config has a JSON %s for %s, want %s", mistyped.Value, mistyped.Field, mistyped.Type)
	}
	return invalid("the model config is not a JSON object")
}
