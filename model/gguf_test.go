package model_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/gguftest"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
)

// tools/make_gguf_cases.py writes the files there.
const ggufFolder = "testdata/gguf/"

func TestGGUFMatchesTransformers(t *testing.T) {
	endings := map[string]string{"llama3": "-00001-of-00003", "mistral": ""}
	if !testing.Short() { // each of their types compiles kernels of its own, and qwen3 has sixteen
		endings["qwen2"], endings["qwen3"], endings["smollm3"] = "", "", ""
	}
	for name, ending := range endings {
		t.Run(name, func(t *testing.T) {
			m := load(t, enginetest.Device(t), ggufFolder+name+ending+".gguf")
			g := newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 256})
			examples := readExamples(t, ggufFolder+name+".json")
			checkScores(t, g, examples[2:])
			if !testing.Short() {
				checkBatched(t, g, examples, tinyTokens)
				checkAlone(t, g, examples, tinyTokens)
			} else {
				assert.Equal(t, examples[3].Greedy, generate(t, g, model.Request{Prompt: examples[3].Prompt, MaxTokens: tinyTokens}))
			}
			assert.NoError(t, m.Warning())
		})
	}
}

func TestGGUFHasTheIdentityOfItsWeights(t *testing.T) {
	identity := func(changes gguf.Metadata) string {
		return load(t, enginetest.Device(t), gguftest.Changed(t, ggufFolder+"mistral.gguf", changes)).Info().Identity
	}
	assert.Equal(t, identity(nil), identity(gguf.Metadata{"general.name": "renamed", "general.alignment": uint32(128)}))
	assert.NotEqual(t, identity(nil), identity(gguf.Metadata{"output.weight": nil}))
}

func TestBadGGUF(t *testing.T) {
	changed := func(changes gguf.Metadata) string { return gguftest.Changed(t, ggufFolder+"mistral.gguf", changes) }
	for message, changes := range map[string]gguf.Metadata{
		`(general.architecture) is "mamba", want one of [gemma3 gemma4`: {"general.architecture": "mamba"},
		`general.type is "adapter"`:                                     {"general.type": "adapter"},
		"llama.expert_count = 8":                                        {"llama.expert_count": uint32(8)},
		"llama.rope.dimension_count is 4":                               {"llama.rope.dimension_count": uint32(4)},
		`rope.scaling.type is "new"`:                                    {"llama.rope.scaling.type": "new"},
	} {
		checkRefused(t, changed(changes), model.ErrUnsupported, message)
	}
	for message, changes := range map[string]gguf.Metadata{
		"mistral.gguf: llama.block_count is missing":                              {"llama.block_count": nil},
		"llama.block_count is 4294967295":                                         {"llama.block_count": uint32(math.MaxUint32)},
		`llama.rope.freq_base is "NaN"`:                                           {"llama.rope.freq_base": float32(math.NaN())},
		"no tensor blk.1.ffn_down.weight":                                         {"blk.1.ffn_down.weight": nil},
		"no tensor token_embd.weight":                                             {"token_embd.weight": nil},
		"no tensor rope_factors_short.weight":                                     {"llama.rope.scaling.type": "longrope"},
		"token_type has 1 items":                                                  {"tokenizer.ggml.token_type": []int32{1}},
		"ffn_gate.weight has the shape [32 32], and mistral.gguf implies [64 32]": {"llama.feed_forward_length": uint32(64)},
	} {
		checkRefused(t, changed(changes), model.ErrFormat, message)
	}
	assert.ErrorContains(t, load(t, enginetest.Device(t), changed(gguf.Metadata{"llama.block_count": uint32(1)})).Warning(),
		"more layers than mistral.gguf gives, so the text may be wrong; unused: blk.1")

	path := changed(nil)
	checkRefused(t, filepath.Dir(path), model.ErrFormat, "name the file, as in "+path)
	checkRefused(t, filepath.Join(filepath.Dir(path), "absent.gguf"), os.ErrNotExist, "absent.gguf")
	rewrite(t, path, func(data []byte) []byte {
		const name, rankAndShape, iq3S = "blk.1.ffn_up.weight", 4 + 2*8, 21
		data[bytes.Index(data, []byte(name))+len(name)+rankAndShape] = iq3S
		return data
	})
	checkRefused(t, path, model.ErrUnsupported, `"blk.1.ffn_up.weight" is IQ3_S, which no kernel reads; get the model as Q3_K_M`)
	rewrite(t, path, func(data []byte) []byte { return data[:len(data)-100] })
	checkRefused(t, path, model.ErrFormat, "cut short")
}

// A damaged header gives an error of a known kind, or a model. It never panics.
func FuzzGGUFModel(f *testing.F) {
	original, err := os.ReadFile(ggufFolder + "smollm3.gguf")
	require.NoError(f, err)
	dev, path := enginetest.Device(f), filepath.Join(f.TempDir(), "damaged.gguf")
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		f.Add(uint16(random.IntN(1500)), []byte{byte(random.IntN(256))})
	}
	f.Fuzz(func(t *testing.T, at uint16, damage []byte) {
		data := bytes.Clone(original)
		copy(data[int(at)%len(data):], damage)
		require.NoError(t, os.WriteFile(path, data, 0o600))
		m, err := model.Load(t.Context(), dev, path, model.Options{})
		if err == nil {
			require.NoError(t, m.Close())
		} else {
			assert.Regexp(t, "^model: (invalid file|unsupported)", err.Error())
		}
	})
}

// floatTwin saves what quantizing a folder's matrices should make of them, as f32.
func floatTwin(t *testing.T, dir string, c codec.Codec) string {
	twin := t.TempDir()
	require.NoError(t, os.CopyFS(twin, os.DirFS(dir)))
	changeWeights(t, twin, func(tensors map[string]stored) {
		for name, s := range tensors {
			chosen := c
			if len(s.shape) != 2 || s.shape[1]%32 != 0 {
				continue
			}
			if name == "lm_head.weight" {
				chosen = codec.Q8_0
			}
			values := make([]float32, s.shape[0]*s.shape[1])
			blocks := make([]byte, chosen.Bytes(len(values)))
			codec.F32.Definition().Weights.Widen(values, s.data)
			chosen.Definition().Weights.Quantize(blocks, values)
			chosen.Definition().Weights.Widen(values, blocks)
			tensors[name] = stored{safetensors.F32, s.shape, littleEndian(t, values)}
		}
	})
	return twin
}

func TestQuantizingAsItLoads(t *testing.T) {
	// Its rows have 32 weights, but for the 40 of down_proj, which stays f32.
	dir := variant(t, "mistral", object{"hidden_size": 32})
	random := rand.New(rand.NewPCG(1, 1))
	changeWeights(t, dir, func(tensors map[string]stored) {
		for name, s := range tensors {
			elements := 1
			for i, size := range s.shape {
				if size == 24 {
					s.shape[i] = 32
				}
				elements *= s.shape[i]
			}
			values := make([]float32, elements)
			for i := range values {
				values[i] = float32(0.3 * random.NormFloat64())
			}
			tensors[name] = stored{safetensors.F32, s.shape, littleEndian(t, values)}
		}
	})
	dev, prompt := enginetest.Device(t), readExamples(t, filepath.Join(dir, "expected.json"))[3].Prompt
	score := func(m *model.Model) []float64 {
		scores, err := newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 256}).Score(t.Context(), prompt)
		require.NoError(t, err)
		return scores
	}
	plain := load(t, dev, dir).Info()
	for _, name := range []string{"Q8_0", "q4_0"} {
		q, err := model.ParseQuantization(name)
		require.NoError(t, err)
		m, err := model.Load(t.Context(), dev, dir, model.Options{Quantize: q})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, m.Close()) })
		assert.InDeltaSlice(t, score(load(t, dev, floatTwin(t, dir, codec.Named(name)))), score(m), 1e-4)
		assert.Less(t, m.Info().WeightBytes, plain.WeightBytes*6/10)
		assert.NotEqual(t, plain.Identity, m.Info().Identity)
	}

	_, err := model.ParseQuantization("Q4_K_M")
	assert.ErrorContains(t, err, "want q8_0 or q4_0")
	_, err = model.Load(t.Context(), dev, dir, model.Options{Quantize: 3})
	assert.ErrorIs(t, err, engine.ErrInvalid)
}

func littleEndian(t *testing.T, values []float32) []byte {
	data, err := binary.Append(nil, binary.LittleEndian, values)
	require.NoError(t, err)
	return data
}
