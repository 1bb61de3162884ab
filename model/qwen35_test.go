package model_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/gguftest"
	"github.com/vkattn/vkattn/model"
)

// tools/make_qwen35_models.py writes the models of these tests. The tag slow adds every search, and conversations.

const qwen35 = "testdata/tiny/qwen35"

func qwen35Generator(t *testing.T, path string) *model.Generator {
	m := load(t, enginetest.Device(t), path)
	require.NoError(t, m.Warning())
	return newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 256})
}

func TestQwen35MatchesItsPeers(t *testing.T) {
	e := readExamples(t, filepath.Join(qwen35, "expected.json"))[3]
	llamaCpp := readExamples(t, filepath.Join(qwen35, "llama.cpp.json"))[0]
	require.Equal(t, e.Greedy, llamaCpp.Greedy)
	for _, file := range []string{"", "model.gguf"} {
		g := qwen35Generator(t, filepath.Join(qwen35, file))
		scores, err := g.Score(t.Context(), e.Prompt)
		require.NoError(t, err)
		assert.InDeltaSlice(t, e.Scores, scores, 2e-4, file)
		assert.InDeltaSlice(t, llamaCpp.Scores, scores, 0.05, "it rounds activations and keys to f16")

		request := model.Request{Prompt: e.Prompt, MaxTokens: tinyTokens}
		assert.Equal(t, e.Greedy, generate(t, g, request))
		request.MaxTokens = 1
		assert.Equal(t, 1, computedBy(g, func() { assert.Equal(t, e.Greedy[:1], generate(t, g, request)) }), "a snapshot has the rest")
		assert.Zero(t, g.Stats().Cache.UsedStates)
	}
}

func TestWhatRecurrentModelsRefuse(t *testing.T) {
	g := qwen35Generator(t, qwen35)
	_, err := g.Start(t.Context(), model.Request{Prompt: []int32{1}, Draft: model.NGramDraft})
	require.ErrorIs(t, err, model.ErrUnsupported)
	assert.ErrorContains(t, err, "drafts take wrong guesses back")
	_, err = g.Start(t.Context(), model.Request{Prompt: []int32{1}, Beams: 9})
	require.ErrorIs(t, err, engine.ErrInvalid)
	assert.ErrorContains(t, err, "9 Beams need 18 recurrent states, and the generator has 16")

	recurrent, plain := load(t, enginetest.Device(t), qwen35), load(t, enginetest.Device(t), "testdata/tiny/qwen3")
	_, err = recurrent.NewGenerator(model.GeneratorConfig{DraftModel: plain})
	require.ErrorIs(t, err, model.ErrUnsupported)
	_, err = plain.NewGenerator(model.GeneratorConfig{DraftModel: recurrent})
	require.ErrorIs(t, err, model.ErrUnsupported)
}

func TestQwen35OptionsAreRefusedByName(t *testing.T) {
	const linear, full = "linear_attention", "full_attention"
	for message, options := range map[string]object{
		"attn_output_gate":            {"attn_output_gate": false},
		"output_gate_type":            {"output_gate_type": "sigmoid"},
		"hidden_act":                  {"hidden_act": "relu"},
		"linear_conv_kernel_dim is 1": {"linear_conv_kernel_dim": 1},
		"linear_key_head_dim":         {"linear_key_head_dim": 6},
		"has no full_attention":       {"layer_types": []string{linear, linear, linear}},
		`layer_types has "mamba"`:     {"layer_types": []string{linear, full, "mamba"}},
	} {
		checkRefused(t, variant(t, "qwen35", options), model.ErrUnsupported, message)
	}
	checkRefused(t, variant(t, "qwen35", object{"linear_num_value_heads": 3}), model.ErrFormat, "a multiple of the 2 key heads")
	checkRefused(t, variant(t, "qwen35", object{"linear_conv_kernel_dim": 5}), model.ErrFormat, "conv1d.weight has the shape")
}

func TestQwen35PassesOverItsDraftModel(t *testing.T) {
	dir := variant(t, "qwen35", object{"mtp_num_hidden_layers": 1, "attn_output_gate": true, "output_gate_type": "swish"})
	changeWeights(t, dir, func(tensors map[string]stored) { tensors["mtp.norm.weight"] = tensors["model.norm.weight"] })
	require.NoError(t, load(t, enginetest.Device(t), dir).Warning())

	file := filepath.Join(qwen35, "model.gguf")
	whole := load(t, enginetest.Device(t), file).Info()
	less := load(t, enginetest.Device(t), gguftest.Changed(t, file, gguf.Metadata{"qwen35.nextn_predict_layers": uint32(1)}))
	require.NoError(t, less.Warning())
	assert.Less(t, less.Info().WeightBytes, whole.WeightBytes)

	listed := gguf.Metadata{"qwen35.full_attention_interval": uint32(3), "qwen35.attention.recurrent_layers": []bool{true, false, true}}
	assert.Equal(t, whole, load(t, enginetest.Device(t), gguftest.Changed(t, file, listed)).Info())
	checkRefused(t, gguftest.Changed(t, file, gguf.Metadata{"qwen35.nextn_predict_layers": uint32(3)}), model.ErrFormat, "leaves 0 of the 3 blocks")
}
