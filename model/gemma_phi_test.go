package model_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/gguftest"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/paged"
)

// tools/make_gemma_phi_models.py writes the models of these tests.

// llama.cpp rounds activations and keys to f16.
const llamaCppTolerance = 0.05

var exactCache = model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 256}

func tinyFile(name, file string) string { return filepath.Join("testdata/tiny", name, file) }

// longest returns the example of a tiny model that has the longest prompt.
func longest(t *testing.T, name, file string) example {
	examples := readExamples(t, tinyFile(name, file))
	return examples[len(examples)-1]
}

func score(t *testing.T, g *model.Generator, e example) []float64 {
	scores, err := g.Score(t.Context(), e.Prompt)
	require.NoError(t, err)
	return scores
}

// One prompt needs few pipelines. The tag slow adds every search.
func TestGemmaAndPhiScoreAsTheirPeers(t *testing.T) {
	for _, name := range []string{"gemma3", "gemma4", "phi4"} {
		t.Run(name, func(t *testing.T) {
			transformers, llamaCpp := longest(t, name, "expected.json"), longest(t, name, "llama.cpp.json")
			for _, file := range []string{"", "model.gguf"} {
				m := load(t, enginetest.Device(t), tinyFile(name, file))
				scores := score(t, newGenerator(t, m, exactCache), transformers)
				assert.InDeltaSlice(t, transformers.Scores, scores, 2e-4, file)
				assert.InDeltaSlice(t, llamaCpp.Scores, scores, llamaCppTolerance)
				assert.NoError(t, m.Warning())
			}
		})
	}
}

// Scoring computes all tokens but the last, which still counts toward the short context of 24.
func TestPhiScoresJustBeyondItsShortContext(t *testing.T) {
	g, examples := tiny(t, "phi4", exactCache)
	e := examples[3]
	assert.InDeltaSlice(t, e.Scores[:24], score(t, g, example{Prompt: e.Prompt[:25]}), 2e-4)
}

func TestMultimodalCheckpointsLoadTheirTextModel(t *testing.T) {
	const name = "gemma3-vision"
	e := longest(t, name, "expected.json")
	m := load(t, enginetest.Device(t), tinyFile(name, ""))
	assert.InDeltaSlice(t, e.Scores, score(t, newGenerator(t, m, exactCache), e), 2e-4)
	assert.NoError(t, m.Warning())

	// Transformers 5 has other names in memory, and some checkpoints are saved under those.
	dir := variant(t, name, nil)
	changeWeights(t, dir, change{Prefix: [2]string{"language_model.model.", "model.language_model."}}.changeTensors)
	changeWeights(t, dir, change{Prefix: [2]string{"language_model.lm_head", "lm_head"}}.changeTensors)
	changeWeights(t, dir, change{Copy: map[string]string{"model.language_model.stray": "lm_head.weight"}}.changeTensors)
	renamed := load(t, enginetest.Device(t), dir)
	assert.Equal(t, m.Info().Identity, renamed.Info().Identity)
	assert.ErrorContains(t, renamed.Warning(), "unused: model.language_model.stray")
}

func TestSharedLayersMayKeepTheirKeyWeights(t *testing.T) {
	const kept, other = "model.layers.3.self_attn.k_proj.weight", "model.layers.0.self_attn.k_proj.weight"
	assert.NoError(t, change{Model: "gemma4", Copy: map[string]string{kept: other}}.load(t).Warning())
}

// enlarge scales the weights of Gemma 3 so that its hidden state, also once normalized, the inside of its
// feed-forward layers and every layer's result pass f16's range. Its norms undo all that.
func enlarge(t *testing.T) string {
	const hidden, inside, gains = 1 << 18, 1 << 14, 1 << 16
	dir := variant(t, "gemma3", object{"tie_word_embeddings": false})
	changeWeights(t, dir, func(tensors map[string]stored) {
		tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
		for ending, factor := range map[string]float32{
			"embed_tokens": hidden, "post_attention_layernorm": hidden, "post_feedforward_layernorm": hidden,
			"input_layernorm": gains, "v_proj": 1.0 / 256, "up_proj": inside, "o_proj": inside, "down_proj": inside,
		} {
			var offset float32
			if strings.HasSuffix(ending, "norm") {
				offset = 1
			}
			for name, s := range tensors {
				if !strings.HasSuffix(name, ending+".weight") {
					continue
				}
				values := make([]float32, len(s.data)/2)
				codec.F16.Definition().Weights.Widen(values, s.data)
				for i, x := range values {
					values[i] = (x+offset)*factor - offset
				}
				tensors[name] = stored{safetensors.F32, s.shape, littleEndian(t, values)}
			}
		}
	})
	return dir
}

// checkLargeActivations compares Gemma 3 with its enlarged self, in a prompt and in single tokens.
func checkLargeActivations(t *testing.T, o model.Options, cache engine.DType, stepTokens int, tolerance float64) {
	var scores [2][]float64
	for i, dir := range []string{variant(t, "gemma3", nil), enlarge(t)} {
		m, err := model.Load(t.Context(), enginetest.Device(t), dir, o)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, m.Close()) })
		g := newGenerator(t, m, model.GeneratorConfig{CacheType: cache, BlockSize: 4, Blocks: 256, StepTokens: stepTokens})
		scores[i] = score(t, g, longest(t, "gemma3", "expected.json"))
		assert.NoError(t, m.Warning())
	}
	assert.InDeltaSlice(t, scores[0], scores[1], tolerance)
}

// CI runs this as each card too, whose prompts are multiplied in f16.
func TestLargeActivations(t *testing.T) {
	checkLargeActivations(t, model.Options{Precision: attention.Half}, engine.F32, 0, 0.05)
}

func TestWindowedLayersGetAPoolOfTheirOwn(t *testing.T) {
	m := load(t, enginetest.Device(t), tinyFile("gemma3", ""))
	const blockBytes = 4 * 2 * 2 * 8 * 4 // tokens, K and V, heads, their size, f32
	const least = 8*4 + 256/4            // 8 windows of 9 tokens, and a step
	for _, c := range []struct {
		config         model.GeneratorConfig
		full, windowed int
	}{
		{model.GeneratorConfig{Blocks: 50}, 50, 50},
		{model.GeneratorConfig{Blocks: 500}, 500, least},
		{model.GeneratorConfig{Blocks: 4000}, 4000, 500},
		{model.GeneratorConfig{Blocks: 500, WindowBlocks: 7}, 500, 7},
		{model.GeneratorConfig{Bytes: 4500 * blockBytes}, 4000, 500},
		{model.GeneratorConfig{Bytes: 4500 * blockBytes, WindowBlocks: 7}, 4493, 7},
	} {
		c.config.CacheType, c.config.BlockSize = engine.F32, 4
		pool := model.PoolOf(newGenerator(t, m, c.config))
		assert.Equal(t, [2]int{c.full, c.windowed}, [2]int{pool.Blocks, pool.WindowBlocks}, "%+v", c.config)
	}
	for _, bad := range []model.GeneratorConfig{{WindowBlocks: -1}, {Bytes: 1}, {Blocks: -1}, {Blocks: 1, Bytes: 1 << 20}} {
		_, err := m.NewGenerator(bad)
		assert.ErrorIs(t, err, engine.ErrInvalid, "%+v", bad)
	}
}

func TestCacheOfGemma4(t *testing.T) {
	sliding, full := paged.LayerConfig{KVHeads: 2, HeadDim: 8}, paged.LayerConfig{KVHeads: 1, HeadDim: 16}
	want := []paged.LayerConfig{
		sliding, sliding, full, {KVHeads: 2, HeadDim: 8, Reads: true, Source: 1}, {KVHeads: 1, HeadDim: 16, Reads: true, Source: 2},
	}
	for _, file := range []string{"config.json", "model.gguf"} {
		config, err := paged.ReadModelConfig(tinyFile("gemma4", file))
		require.NoError(t, err)
		assert.Equal(t, want, config.PerLayer)
		assert.Equal(t, []int{9, 9, 0, 9, 0}, config.Windows)
	}
}

func TestBadGemmaAndPhi(t *testing.T) {
	for _, c := range []struct {
		name    string
		options object
		kind    error
		message string
	}{
		{"gemma3", object{"attn_logit_softcapping": 50}, model.ErrUnsupported, "attn_logit_softcapping = 50"},
		{"gemma3", object{"use_bidirectional_attention": true}, model.ErrUnsupported, "use_bidirectional_attention = true"},
		{"gemma3", object{"hidden_activation": "gelu"}, model.ErrUnsupported, `hidden_activation asks for the activation "gelu"`},
		{"gemma3", object{"rope_parameters": object{"rope_type": "yarn"}}, model.ErrUnsupported, `rope_type = "yarn"`},
		{"gemma3", object{"partial_rotary_factor": 0.5}, model.ErrUnsupported, "partial_rotary_factor = 0.5"},
		{"gemma3", object{"final_logit_softcapping": -1}, model.ErrFormat, "final_logit_softcapping"},
		{"gemma3-vision", object{"quantization_config": object{"bits": 4}}, model.ErrUnsupported, "quantization_config"},
		{"gemma3-vision", object{"architectures": []string{"Gemma3ForSequenceClassification"}}, model.ErrUnsupported, "architectures"},
		{"gemma4", object{"use_bidirectional_attention": "all"}, model.ErrUnsupported, `use_bidirectional_attention = "all"`},
		{"gemma4", object{"per_layer_config": object{"1": object{"sliding_window": 3}}}, model.ErrUnsupported, "sliding_window = 3"},
		{"gemma4", object{"per_layer_config": object{"5": object{}}}, model.ErrFormat, `the key "5"`},
		{"gemma4", object{"num_kv_shared_layers": 3}, model.ErrFormat, "leaves layer 2 no earlier one"},
		{"gemma4", object{"rope_parameters": object{}}, model.ErrFormat, "full_attention is missing"},
		{"gemma4", object{"vocab_size_per_layer_input": 8}, model.ErrUnsupported, "vocab_size_per_layer_input is 8"},
		{"gemma4-moe", object{"top_k_experts": 5}, model.ErrFormat, "top_k_experts is 5"},
		{"phi3", object{"rope_parameters": object{"partial_rotary_factor": 0.4}}, model.ErrFormat, "partial_rotary_factor is 0.4"},
		{"phi3", object{"num_key_value_heads": 1}, model.ErrFormat, "qkv_proj.weight has the shape [64 32]"},
	} {
		checkRefused(t, variant(t, c.name, c.options), c.kind, c.message)
	}

	for _, c := range []struct {
		name    string
		changes gguf.Metadata
		kind    error
		message string
	}{
		{"gemma3", gguf.Metadata{"gemma3.rope.freq_base": nil}, model.ErrUnsupported, "gemma3.rope.freq_base is missing"},
		{"gemma4", gguf.Metadata{"gemma4.rope.dimension_count_swa": uint32(4)}, model.ErrUnsupported, "dimension_count_swa = 4"},
		{"gemma4", gguf.Metadata{"gemma4.attention.sliding_window_pattern": []bool{true}}, model.ErrFormat, "1 items for 5 layers"},
		{"gemma4", gguf.Metadata{"gemma4.attention.head_count_kv": []int32{2, 0, 1, 2, 1}}, model.ErrFormat, "head_count_kv has no size"},
		{"gemma4", gguf.Metadata{"blk.0.layer_output_scale.weight": nil}, model.ErrFormat, "no tensor blk.0.layer_output_scale.weight"},
		{"phi4", gguf.Metadata{"phi3.rope.dimension_count": uint32(4)}, model.ErrFormat, "rope_factors_short.weight of 2 numbers"},
	} {
		checkRefused(t, gguftest.Changed(t, tinyFile(c.name, "model.gguf"), c.changes), c.kind, c.message)
	}
}

// textConfig returns that of a tiny multimodal model.
func textConfig(t *testing.T, name string) object {
	data, err := os.ReadFile(tinyFile(name, "config.json"))
	require.NoError(t, err)
	var config struct {
		Text object `json:"text_config"`
	}
	require.NoError(t, json.Unmarshal(data, &config))
	return config.Text
}

func TestAnOptionOfTheTextModelIsRefusedByName(t *testing.T) {
	text := textConfig(t, "gemma3-vision")
	text["attn_logit_softcapping"] = 50
	checkRefused(t, variant(t, "gemma3-vision", object{"text_config": text}), model.ErrUnsupported, "text_config: the option attn_logit_softcapping")
}
