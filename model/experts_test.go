package model_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/gguftest"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
)

// tools/make_expert_models.py writes the models of these tests. The first have a GGUF file too.
var (
	expertFiles  = []string{"qwen3-moe", "gpt-oss-mxfp4", "qwen35-moe"}
	expertModels = append([]string{"qwen3-moe-mixed", "gpt-oss"}, expertFiles...)
)

// One prompt needs few pipelines. The tag slow adds every search.
func TestExpertsScoreAsTransformers(t *testing.T) {
	names := expertModels
	if testing.Short() {
		names = names[:1]
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			m, e := load(t, enginetest.Device(t), tinyFile(name, "")), longest(t, name, "expected.json")
			assert.InDeltaSlice(t, e.Scores, score(t, newGenerator(t, m, exactCache), e), 2e-4)
			assert.NoError(t, m.Warning())
		})
	}
}

func TestExpertsScoreAsLlamaCpp(t *testing.T) {
	for _, name := range expertFiles {
		t.Run(name, func(t *testing.T) {
			transformers, llamaCpp := longest(t, name, "expected.json"), longest(t, name, "llama.cpp.json")
			m := load(t, enginetest.Device(t), tinyFile(name, "model.gguf"))
			scores := score(t, newGenerator(t, m, exactCache), transformers)
			assert.InDeltaSlice(t, transformers.Scores, scores, 2e-4)
			assert.InDeltaSlice(t, llamaCpp.Scores, scores, 0.05, "it rounds activations and keys")
			assert.NoError(t, m.Warning())
		})
	}
}

// The tiny gpt-oss has the RoPE and the order of layers that are both published and the default.
func TestOtherConfigsOfExperts(t *testing.T) {
	yarn := object{"rope_type": "yarn", "factor": 32, "beta_fast": 32, "beta_slow": 1, "truncate": false, "original_max_position_embeddings": 4096}
	identity := func(dir string) string { return load(t, enginetest.Device(t), dir).Info().Identity }
	for _, options := range []object{
		{"rope_parameters": nil, "layer_types": nil},
		{"rope_parameters": nil, "rope_scaling": yarn, "rope_theta": 150000, "experts_per_token": 3, "initial_context_length": 4096},
	} {
		assert.Equal(t, identity(tinyFile("gpt-oss", "")), identity(variant(t, "gpt-oss", options)), options)
	}
	assert.Equal(t, identity(tinyFile("qwen3-moe", "")), identity(variant(t, "qwen3-moe", object{"num_local_experts": nil, "num_experts": 5})))
}

// Published checkpoints wrap the text model, and hold a draft model too.
func TestExpertsWithinAMultimodalCheckpoint(t *testing.T) {
	dir := variant(t, "qwen35-moe", nil)
	rewrite(t, filepath.Join(dir, "config.json"), func(text []byte) []byte {
		return fmt.Appendf(nil, `{"model_type": "qwen3_5_moe", "architectures": ["Qwen3_5MoeForConditionalGeneration"], "text_config": %s}`, text)
	})
	changeWeights(t, dir, change{Prefix: [2]string{"model.", "model.language_model."}}.changeTensors)
	changeWeights(t, dir, change{Copy: map[string]string{"mtp.fc.weight": "lm_head.weight", "model.visual.pos_embed.weight": "lm_head.weight"}}.changeTensors)
	m := load(t, enginetest.Device(t), dir)
	assert.NoError(t, m.Warning())
	assert.Equal(t, load(t, enginetest.Device(t), tinyFile("qwen35-moe", "")).Info().Identity, m.Info().Identity)
}

func TestTheChoiceOfExpertsIsPartOfTheIdentity(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range []struct {
		name    string
		options object
	}{
		{"qwen3-moe", nil},
		{"qwen3-moe", object{"num_experts_per_tok": 3}},
		{"qwen3-moe", object{"norm_topk_prob": false}},
		{"gpt-oss", nil},
		{"gpt-oss", object{"swiglu_limit": 2}},
		{"gpt-oss", object{"swiglu_alpha": 2}},
	} {
		identity := load(t, enginetest.Device(t), variant(t, c.name, c.options)).Info().Identity
		assert.False(t, seen[identity], "%+v", c)
		seen[identity] = true
	}
}

func TestBadExperts(t *testing.T) {
	for _, c := range []struct {
		name    string
		options object
		kind    error
		message string
	}{
		{"qwen3-moe", object{"num_experts_per_tok": 6}, model.ErrFormat, "num_experts_per_tok is 6, want 1 to 5"},
		{"qwen3-moe", object{"num_local_experts": -1}, model.ErrFormat, "num_local_experts is -1"},
		{"qwen3-moe", object{"num_local_experts": 2000}, model.ErrUnsupported, "want at most 1024 and 32"},
		{"qwen3-moe", object{"num_local_experts": 4}, model.ErrFormat, "mlp.gate.weight has the shape [5 32]"},
		{"qwen3-moe", object{"moe_intermediate_size": 12}, model.ErrUnsupported, "moe_intermediate_size is 12"},
		{"qwen3-moe", object{"moe_intermediate_size": 16}, model.ErrFormat, "experts.0.gate_proj.weight has the shape [8 32]"},
		{"qwen3-moe", object{"decoder_sparse_step": 0}, model.ErrFormat, "decoder_sparse_step is 0"},
		{"qwen3-moe", object{"quantization_config": object{"quant_method": "mxfp4"}}, model.ErrUnsupported, "quantization_config"},
		{"gpt-oss", object{"quantization_config": object{"quant_method": "bitsandbytes"}}, model.ErrUnsupported, "bitsandbytes"},
		{"qwen35-moe", object{"shared_expert_intermediate_size": 20}, model.ErrUnsupported, "shared_expert_intermediate_size is 20"},
		{"gpt-oss", object{"swiglu_limit": 0}, model.ErrFormat, "swiglu_limit"},
		{"gpt-oss", object{"intermediate_size": 16}, model.ErrFormat, "gate_up_proj has the shape [5 32 16]"},
	} {
		checkRefused(t, variant(t, c.name, c.options), c.kind, c.message)
	}

	for _, c := range []struct {
		name    string
		changes gguf.Metadata
		kind    error
		message string
	}{
		{"qwen3-moe", gguf.Metadata{"qwen3moe.expert_used_count": nil}, model.ErrFormat, "qwen3moe.expert_used_count is missing"},
		{"qwen3-moe", gguf.Metadata{"qwen3moe.expert_gating_func": uint32(2)}, model.ErrUnsupported, "expert_gating_func = 2"},
		{"qwen3-moe", gguf.Metadata{"qwen3moe.expert_weights_scale": float32(2.5)}, model.ErrUnsupported, "expert_weights_scale = 2.5"},
		{"qwen3-moe", gguf.Metadata{"blk.1.ffn_up_exps.weight": nil}, model.ErrFormat, "no tensor blk.1.ffn_up_exps.weight"},
		{"gpt-oss-mxfp4", gguf.Metadata{"gpt-oss.rope.freq_base_swa": float32(5)}, model.ErrUnsupported, "freq_base_swa = 5"},
		{"gpt-oss-mxfp4", gguf.Metadata{"blk.0.attn_sinks.weight": nil}, model.ErrFormat, "no tensor blk.0.attn_sinks.weight"},
	} {
		checkRefused(t, gguftest.Changed(t, tinyFile(c.name, "model.gguf"), c.changes), c.kind, c.message)
	}
}

func TestDamagedExperts(t *testing.T) {
	const experts = "model.layers.1.mlp.experts."
	damaged := func(name, tensor string, replacement stored) string {
		dir := variant(t, name, nil)
		changeWeights(t, dir, func(tensors map[string]stored) {
			tensors[experts+tensor] = replacement
			maps.DeleteFunc(tensors, func(_ string, s stored) bool { return s.data == nil })
		})
		return dir
	}
	checkRefused(t, damaged("qwen3-moe", "3.up_proj.weight", stored{}), model.ErrFormat, "no tensor "+experts+"3.up_proj.weight")
	checkRefused(t, damaged("qwen3-moe", "3.up_proj.weight", stored{safetensors.BF16, []int{8, 32}, make([]byte, 512)}), model.ErrUnsupported, "the first expert's is f16")
	checkRefused(t, damaged("gpt-oss-mxfp4", "down_proj_scales", stored{}), model.ErrFormat, "no tensor "+experts+"down_proj_scales")
	checkRefused(t, damaged("gpt-oss-mxfp4", "down_proj_scales", stored{safetensors.U8, []int{5}, make([]byte, 5)}), model.ErrFormat, "16 bytes for each scale")
}

// The router stays as it is, and so does down_proj, whose rows are no whole blocks.
func TestExpertsAreQuantizedAsTheyLoad(t *testing.T) {
	for _, name := range []string{"qwen3-moe", "gpt-oss"} {
		dir, saved := variant(t, name, nil), int64(0)
		changeWeights(t, dir, func(tensors map[string]stored) {
			for tensor, s := range tensors {
				if len(s.shape) > 1 && strings.Contains(tensor, "weight") && s.shape[1] == 32 && s.shape[0] != 5 || strings.HasSuffix(tensor, "gate_up_proj") {
					saved += int64(len(s.data)) / 64 * (64 - 48) // a row of one block is padded to three quads
				}
			}
		})
		m, err := model.Load(t.Context(), enginetest.Device(t), dir, model.Options{Quantize: model.Q8_0})
		require.NoError(t, err)
		assert.Equal(t, load(t, enginetest.Device(t), dir).Info().WeightBytes-saved, m.Info().WeightBytes, name)
		assert.NoError(t, m.Close())
	}
}
