package paged_test

import (
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/harness/gguftest"
	"github.com/vkattn/vkattn/paged"
)

const llamaConfig = `{
  "model_type": "llama", "head_dim": null, "hidden_size": 576,
  "num_attention_heads": 9, "num_hidden_layers": 30, "num_key_value_heads": 3
}`

func utf16Text(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, r := range "\ufeff" + text {
		data = order.AppendUint16(data, uint16(r))
	}
	return string(data)
}

func TestParseModelConfig(t *testing.T) {
	llama := paged.Config{Layers: 30, KVHeads: 3, HeadDim: 64}
	const two = `"num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 8, "sliding_window": 5`
	for text, want := range map[string]paged.Config{
		llamaConfig: llama,
		"\ufeff" + strings.ReplaceAll(llamaConfig, "\n", "\r\n"):                llama,
		utf16Text(binary.LittleEndian, llamaConfig):                             llama,
		utf16Text(binary.BigEndian, llamaConfig):                                llama,
		`{"hidden_size": 1, "text_config": ` + llamaConfig + `}`:                llama,
		`{"model_type": "bloom", "n_embed": 1024, "n_layer": 24, "n_head": 16}`: {Layers: 24, KVHeads: 16, HeadDim: 64},
		`{"n_layer": 12, "n_head": 12, "n_embd": 768}`:                          {Layers: 12, KVHeads: 12, HeadDim: 64},
		`{"n_layer": 1, "n_head": 2, "n_embd": 8, "multi_query":true}`:          {Layers: 1, KVHeads: 1, HeadDim: 4},
		`{"num_layers": 8, "num_heads": 6, "d_kv": 64}`:                         {Layers: 8, KVHeads: 6, HeadDim: 64},

		`{` + two + `, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}`: {Layers: 2, KVHeads: 4, HeadDim: 192, ValueDim: 128},
		`{` + two + `, "layer_types": ["sliding_attention", "full_attention"]}`:             {Layers: 2, KVHeads: 4, HeadDim: 8, Windows: []int{5, 0}},
		`{` + two + `, "model_type": "mistral"}`:                                            {Layers: 2, KVHeads: 4, HeadDim: 8, Windows: []int{5, 5}},
		`{` + two + `, "model_type": "qwen2", "use_sliding_window": false}`:                 {Layers: 2, KVHeads: 4, HeadDim: 8},
	} {
		got, err := paged.ParseModelConfig([]byte(text))
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestBadModelConfigNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                            "not JSON",
		"{\n\"a\": 1,\n}":             "line 3",
		"[]":                          "not a JSON object",
		"{}":                          "num_hidden_layers",
		`{"n_layer": 1}`:              "num_attention_heads",
		`{"n_layer": 1, "n_head": 1}`: "head_dim",
		`{"num_hidden_layers": "2"}`:  `num_hidden_layers is "2", want a value of type int`,
		`{"n_layer": 2, "n_head": 1, "n_embd": 1, "layer_types": ["x"]}`: "1 layer_types for 2 layers",
	} {
		_, err := paged.ParseModelConfig([]byte(text))
		require.ErrorIs(t, err, engine.ErrInvalid, text)
		assert.ErrorContains(t, err, cause)
	}
}

func TestReadModelConfig(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.json")
	_, err := paged.ReadModelConfig(path)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, os.WriteFile(path, []byte(llamaConfig), 0o600))
	c, err := paged.ReadModelConfig(path)
	require.NoError(t, err)
	assert.Equal(t, 30, c.Layers)
}

func FuzzParseModelConfig(f *testing.F) {
	f.Add([]byte(llamaConfig))
	f.Add([]byte(utf16Text(binary.LittleEndian, llamaConfig)))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := paged.ParseModelConfig(data)
		if err != nil {
			require.ErrorIs(t, err, engine.ErrInvalid)
			return
		}
		assert.Positive(t, min(c.Layers, c.KVHeads, c.HeadDim))
		assert.Contains(t, []int{0, c.Layers}, len(c.Windows))
	})
}

func TestModelConfigFromGGUF(t *testing.T) {
	const folder = "../model/testdata/gguf/"
	for name, want := range map[string]paged.Config{
		"llama3-00002-of-00003": {Layers: 2, KVHeads: 2, HeadDim: 8},
		"mistral":               {Layers: 2, KVHeads: 2, HeadDim: 8, Windows: []int{9, 9}},
		"smollm3":               {Layers: 4, KVHeads: 2, HeadDim: 8},
	} {
		got, err := paged.ReadModelConfig(folder + name + ".gguf")
		require.NoError(t, err)
		assert.Equal(t, want, got, name)
	}
	_, err := paged.ReadModelConfig(gguftest.Changed(t, folder+"qwen2.gguf", gguf.Metadata{"general.architecture": "mamba"}))
	assert.ErrorIs(t, err, engine.ErrInvalid)
	assert.ErrorContains(t, err, "mamba")
}
