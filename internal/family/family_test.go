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

// The values are those of transformers' config classes.
func TestDefaultsOfAbsentKeys(t *testing.T) {
	type facts struct {
		vocabulary, context, hidden, inner int
		endTokens                          []int32
	}
	for name, want := range map[string]facts{
		"llama":               {32000, 2048, 4096, 11008, []int32{2}},
		"mistral":             {32000, 131072, 4096, 14336, []int32{2}},
		"qwen2":               {151936, 32768, 4096, 22016, nil},
		"qwen3":               {151936, 32768, 4096, 22016, nil},
		"smollm3":             {128256, 32768, 2048, 11008, []int32{128001}},
		"phi3":                {32064, 4096, 3072, 8192, []int32{32000}},
		"gemma3_text":         {262208, 131072, 2304, 9216, []int32{1}},
		"gemma4_unified_text": {262144, 262144, 2304, 9216, []int32{1}},
		"t5":                  {32128, 512, 512, 2048, []int32{1}},
	} {
		d, err := parseConfig([]byte(`{"model_type": "`+name+`"}`), []byte("{}"))
		require.NoError(t, err)
		last := d.Decoder.Layers[len(d.Decoder.Layers)-1].(family.FeedForward)
		assert.Equal(t, want, facts{d.Vocabulary, d.Context, d.Hidden, last.Inner, d.EndTokens}, name)
	}
}

func TestEndTokens(t *testing.T) {
	for _, c := range []struct {
		model, generation string
		want              []int32
	}{
		{`null`, `{}`, nil},
		{`[4, 5]`, `{}`, []int32{4, 5}},
		{`4`, `{"eos_token_id": 6}`, []int32{6}},
		{`4`, `{"eos_token_id": null}`, nil},
	} {
		d, err := parseConfig([]byte(`{"model_type": "llama", "eos_token_id": `+c.model+`}`), []byte(c.generation))
		require.NoError(t, err)
		assert.Equal(t, c.want, d.EndTokens, "%+v", c)
	}
}

func TestYaRNStretchesTheContext(t *testing.T) {
	const yarn = `{"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}`
	d, err := parseConfig([]byte(`{"model_type": "qwen2", "rope_scaling": `+yarn+`}`), []byte("{}"))
	require.NoError(t, err)
	assert.Equal(t, 131072, d.Context)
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
	for _, rope := range []string{`"yarn", "factor": 4`, `"longrope", "short_factor": [1], "long_factor": [2]`} {
		f.Add([]byte(`{"model_type": "llama", "head_dim": 2, "rope_scaling": {"type": `+rope+`}}`), []byte("{}"))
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

func TestGemma4WithoutAnyKey(t *testing.T) {
	d, err := parseConfig([]byte(`{"model_type": "gemma4"}`), []byte("{}"))
	require.NoError(t, err)
	var attentions []family.SelfAttention
	for _, layer := range d.Decoder.Layers {
		if a, ok := layer.(family.SelfAttention); ok {
			attentions = append(attentions, a)
		}
	}
	sliding, full := attentions[4], attentions[5]
	assert.Equal(t, [4]int{256, 512, 512, 0}, [4]int{sliding.Heads.Dim, sliding.Window, full.Heads.Dim, full.Window})
	assert.InEpsilon(t, 9.30572e-1, sliding.RoPE.Freqs[1], 1e-5)
	assert.InEpsilon(t, 3.33762e-2, full.RoPE.Freqs[63], 1e-5)
	assert.Zero(t, full.RoPE.Freqs[64])
	assert.Equal(t, 256, d.Decoder.LayerEmbeddings.Width)
}
