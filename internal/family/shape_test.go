package family_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

func readShape(t *testing.T, text string) family.Shape {
	t.Helper()
	shape, err := family.ReadShape(hfconfig.Parse("config.json", []byte(text)))
	assert.NoError(t, err, text)
	return shape
}

// tools/make_config_defaults.py writes the file.
func TestBareConfigsHaveTheShapesOfTransformers(t *testing.T) {
	type sizes struct {
		Layers  int `json:"layers"`
		KVHeads int `json:"kv_heads"`
		HeadDim int `json:"head_dim"`
	}
	data, err := os.ReadFile("testdata/bare.json")
	require.NoError(t, err)
	var all map[string]sizes
	require.NoError(t, json.Unmarshal(data, &all))
	require.Greater(t, len(all), 100)
	for kind, want := range all {
		shape := readShape(t, fmt.Sprintf(`{"model_type": %q}`, kind))
		assert.Equal(t, want, sizes{shape.Layers, shape.Heads.KV, shape.Heads.Dim}, kind)
	}
}

func TestAbsentHeadSizes(t *testing.T) {
	const wide = `"num_hidden_layers": 1, "hidden_size": 3840, "num_attention_heads": 16`
	for text, want := range map[string]family.Heads{
		`{"text_config": {"model_type": "gemma3_text", ` + wide + `}}`:          {Query: 16, KV: 4, Dim: 256},
		`{"model_type": "qwen3", "num_key_value_heads": 2, ` + wide + `}`:       {Query: 16, KV: 2, Dim: 128},
		`{"model_type": "mistral", ` + wide + `}`:                               {Query: 16, KV: 8, Dim: 240},
		`{"model_type": "mistral", "num_key_value_heads": null, ` + wide + `}`:  {Query: 16, KV: 16, Dim: 240},
		`{"model_type": "unheard of", ` + wide + `}`:                            {Query: 16, KV: 16, Dim: 240},
		`{"model_type": "falcon", "n_layer": 1, "n_head": 2, "hidden_size": 8}`: {Query: 2, KV: 1, Dim: 4},
		`{"head_dim": 32, "qk_rope_head_dim": 8, ` + wide + `}`:                 {Query: 16, KV: 16, Dim: 32},
	} {
		assert.Equal(t, want, readShape(t, text).Heads, text)
	}
}
