package model_test

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/hub"
)

type object = map[string]any

func rewrite(t testing.TB, path string, change func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, change(data), 0o600))
}

func setOptions(t testing.TB, path string, options object) {
	t.Helper()
	rewrite(t, path, func(data []byte) []byte {
		var all object
		require.NoError(t, json.Unmarshal(data, &all))
		maps.Copy(all, options)
		data, err := json.MarshalIndent(all, "", " ")
		require.NoError(t, err)
		return data
	})
}

// variant copies a tiny model, with options set in its config.json.
func variant(t testing.TB, name string, options object) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/tiny/"+name)))
	setOptions(t, filepath.Join(dir, "config.json"), options)
	return dir
}

// A stored is a tensor in a file.
type stored struct {
	dtype safetensors.DType
	shape []int
	data  []byte
}

// changeWeights rewrites a folder's weights, as one file.
func changeWeights(t testing.TB, dir string, change func(tensors map[string]stored)) {
	t.Helper()
	paths, err := hub.WeightFiles(dir)
	require.NoError(t, err)
	tensors := map[string]stored{}
	for _, path := range paths {
		file, err := safetensors.Open(path)
		require.NoError(t, err)
		for _, name := range file.Names() {
			tensor, err := file.Tensor(name)
			require.NoError(t, err)
			data, err := tensor.Bytes()
			require.NoError(t, err)
			tensors[name] = stored{tensor.Type(), tensor.Shape(), data}
		}
		require.NoError(t, file.Close())
	}
	change(tensors)
	var entries []safetensors.Entry
	for name, s := range tensors {
		entries = append(entries, safetensors.Raw(name, s.dtype, s.data, s.shape...))
	}
	var out bytes.Buffer
	require.NoError(t, safetensors.Write(&out, nil, entries...))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), out.Bytes(), 0o600))
}

func replaceTensor(t *testing.T, dir, name string, tensor stored) {
	t.Helper()
	changeWeights(t, dir, func(tensors map[string]stored) { tensors[name] = tensor })
}

func checkFolder(t *testing.T, dir string) {
	t.Helper()
	g := newGenerator(t, load(t, enginetest.Device(t), dir), model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 256})
	checkBatched(t, g, readExamples(t, filepath.Join(dir, "expected.json")), tinyTokens)
}

func TestConfigsOfTransformers4(t *testing.T) {
	for name, options := range map[string]object{
		"llama3": {"rope_parameters": nil, "rope_theta": 100, "rope_scaling": object{
			"rope_type": "llama3", "factor": 4, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32,
		}},
		"qwen2":   {"rope_parameters": nil, "rope_theta": 500, "rope_scaling": object{"type": "linear", "factor": 2}, "layer_types": nil},
		"t5":      {"scale_decoder_outputs": nil, "tie_word_embeddings": nil, "dense_act_fn": nil, "num_decoder_layers": nil},
		"flan-t5": {"scale_decoder_outputs": nil, "tie_word_embeddings": false, "dense_act_fn": nil, "is_gated_act": nil},
	} {
		t.Run(name, func(t *testing.T) { checkFolder(t, variant(t, name, options)) })
	}
}

func TestConfigFromWindowsWithoutGenerationConfig(t *testing.T) {
	dir := variant(t, "qwen3", nil)
	require.NoError(t, os.Remove(filepath.Join(dir, "generation_config.json")))
	rewrite(t, filepath.Join(dir, "config.json"), func(data []byte) []byte {
		return append([]byte("\uFEFF"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
	})
	checkFolder(t, dir)
}

func TestConfigAsPythonWritesIt(t *testing.T) {
	dir := variant(t, "llama", nil)
	prepend := func(name, text string) {
		rewrite(t, filepath.Join(dir, name), func(data []byte) []byte { return append([]byte("{"+text), data[1:]...) })
	}
	prepend("config.json", `"time_step_limit": [0.0, Infinity], "best_loss": NaN,`)
	prepend("generation_config.json", `"max_time": -Infinity,`)
	checkFolder(t, dir)
	rewrite(t, filepath.Join(dir, "config.json"), func(data []byte) []byte {
		return regexp.MustCompile(`"max_position_embeddings": *\d+`).ReplaceAll(data, []byte(`"max_position_embeddings": null`))
	})
	checkFolder(t, dir)

	prepend("generation_config.json", `"repetition_penalty": NaN,`)
	checkRefused(t, dir, model.ErrFormat, "generation_config.json: repetition_penalty is")
	prepend("config.json", "\n\n,")
	checkRefused(t, dir, model.ErrFormat, ": config.json: not JSON: line 3: ")
}

// checkRefused also checks that the failed load keeps no device memory.
func checkRefused(t *testing.T, dir string, kind error, message string) {
	t.Helper()
	dev := enginetest.Device(t)
	before := dev.Stats().LiveBytes
	_, err := model.Load(t.Context(), dev, dir, model.Options{})
	assert.ErrorIs(t, err, kind)
	assert.ErrorContains(t, err, message)
	assert.Equal(t, before, dev.Stats().LiveBytes)
}

func TestBadConfigs(t *testing.T) {
	for message, options := range map[string]object{
		`is "gpt2", want one of [gemma3_text gemma4_text`: {"model_type": "gpt2"},
		"LlamaForSequenceClassification":                  {"architectures": []string{"LlamaForSequenceClassification"}},
		"quantization_config":                             {"quantization_config": object{"bits": 4}},
		`rope_type is "axial"`:                            {"rope_parameters": object{"rope_type": "axial"}},
		"mrope_section":                                   {"rope_parameters": object{"mrope_section": []int{1, 3}}},
		"partial_rotary_factor = 0.5":                     {"partial_rotary_factor": 0.5},
		`activation "gelu"`:                               {"hidden_act": "gelu"},
		"linear_attention":                                {"layer_types": []string{"full_attention", "linear_attention"}},
		"multiples of 8":                                  {"hidden_size": 20},
	} {
		checkRefused(t, variant(t, "llama", options), model.ErrUnsupported, message)
	}
	for message, options := range map[string]object{
		"hidden_size is missing":    {"hidden_size": nil},
		`vocab_size is "many"`:      {"vocab_size": "many"},
		"num_attention_heads is 0":  {"num_attention_heads": 0},
		"num_key_value_heads is 3":  {"num_key_value_heads": 3},
		"long_factor has 1 numbers": {"rope_scaling": object{"type": "longrope", "short_factor": []int{1, 1, 1, 1}, "long_factor": []int{1}}},
		"beyond any useful range":   {"rope_scaling": object{"type": "linear", "factor": 1e-300}},
		"factor is missing":         {"rope_scaling": object{"type": "linear"}},
		"no tensor model.layers.2.": {"num_hidden_layers": 3},
		"no tensor lm_head.weight":  {"tie_word_embeddings": false},
		"gate_proj.weight has the shape [40 24], and config.json implies [48 24]": {"intermediate_size": 48},
	} {
		checkRefused(t, variant(t, "llama", options), model.ErrFormat, message)
	}

	checkRefused(t, t.TempDir(), model.ErrFormat, "config.json")
}

func TestOptionsOfTheSearchOnlyWarn(t *testing.T) {
	dir := variant(t, "llama", nil)
	setOptions(t, filepath.Join(dir, "generation_config.json"), object{"no_repeat_ngram_size": 3, "min_length": 0, "forced_eos_token_id": 2})
	assert.ErrorContains(t, load(t, enginetest.Device(t), dir).Warning(), "options no_repeat_ngram_size, forced_eos_token_id are not applied")

	dir = variant(t, "llama", object{"min_length": 5})
	require.NoError(t, os.Remove(filepath.Join(dir, "generation_config.json")))
	assert.ErrorContains(t, load(t, enginetest.Device(t), dir).Warning(), "options min_length are not applied")
}

func TestBadWeights(t *testing.T) {
	const name = "model.layers.1.self_attn.k_proj.weight"
	dir := variant(t, "llama", nil)
	replaceTensor(t, dir, name, stored{safetensors.I8, []int{16, 24}, make([]byte, 16*24)})
	checkRefused(t, dir, model.ErrUnsupported, name+" is I8")

	path := filepath.Join(dir, "model.safetensors")
	rewrite(t, path, func(data []byte) []byte { return data[:len(data)-100] })
	checkRefused(t, dir, model.ErrFormat, "cut short")
	rewrite(t, path, func([]byte) []byte {
		return []byte("version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 269060552\n")
	})
	checkRefused(t, dir, hub.ErrNoWeights, "Git LFS")
}

func TestLoadStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := model.Load(ctx, enginetest.Device(t), "testdata/tiny/llama", model.Options{})
	assert.ErrorIs(t, err, context.Canceled)
}
