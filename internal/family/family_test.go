package family_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

func parseConfig(model, generation []byte) (*family.Diagram, error) {
	return family.Read(hfconfig.Parse("config.json", model), hfconfig.Parse("generation_config.json", generation))
}

func TestSlidingWindows(t *testing.T) {
	const sizes = `{"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 2, `
	for options, want := range map[string][]int{
		`"model_type": "mistral"}`:                                                   {4096, 4096},
		`"model_type": "mistral", "sliding_window": null}`:                           {0, 0},
		`"model_type": "llama", "sliding_window": 5}`:                                {0, 0},
		`"model_type": "qwen2", "sliding_window": 5, "max_window_layers": 0}`:        {0, 0},
		`"model_type": "qwen3", "use_sliding_window": true, "max_window_layers": 1}`: {0, 4096},
	} {
		c, err := parseConfig([]byte(sizes+options), []byte("{}"))
		require.NoError(t, err)
		assert.Equal(t, want, c.Windows, options)
	}
}

func FuzzParseConfig(f *testing.F) {
	paths, err := filepath.Glob("../../model/testdata/tiny/*/config.json")
	require.NoError(f, err)
	require.NotEmpty(f, paths)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(data, []byte(`{"eos_token_id": [1, 2]}`))
	}
	f.Fuzz(func(t *testing.T, model, generation []byte) {
		c, err := parseConfig(model, generation)
		if err != nil {
			require.True(t, errors.Is(err, hfconfig.ErrFormat) || errors.Is(err, hfconfig.ErrUnsupported), err)
			return
		}
		require.Len(t, c.Windows, c.Layers)
		require.Positive(t, min(c.Vocabulary, c.Context, c.Hidden, c.Heads.Query, c.Heads.KV, c.Heads.Dim, c.Layers))
		for _, layer := range c.Decoder.Layers {
			if feedForward, ok := layer.(family.FeedForward); ok {
				require.Positive(t, feedForward.Inner)
			}
		}
	})
}
