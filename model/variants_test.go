package model_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

// A change is an entry of variants.json; tools/make_tiny_models.py explains its fields.
type change struct {
	Model      string
	Set        object
	Unset      []string
	Copy, Flip map[string]string
	Drop       []string
	Prefix     [2]string
	Examples   []example
}

func readChanges(t *testing.T) (changes map[string]change) {
	data, err := os.ReadFile("testdata/tiny/variants.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &changes))
	require.NotEmpty(t, changes)
	return changes
}

func (c change) load(t *testing.T) *model.Model {
	dir := variant(t, c.Model, c.Set)
	if c.Set != nil || c.Unset != nil {
		require.NoError(t, os.Remove(filepath.Join(dir, "generation_config.json")))
	}
	rewrite(t, filepath.Join(dir, "config.json"), func(data []byte) []byte {
		var config object
		require.NoError(t, json.Unmarshal(data, &config))
		maps.DeleteFunc(config, func(key string, _ any) bool { return slices.Contains(c.Unset, key) })
		data, err := json.Marshal(config)
		require.NoError(t, err)
		return data
	})
	changeWeights(t, dir, c.changeTensors)
	return load(t, enginetest.Device(t), dir)
}

func (c change) changeTensors(tensors map[string]stored) {
	for name, other := range c.Copy {
		tensors[name] = tensors[other]
	}
	for name, other := range c.Flip {
		s := tensors[other]
		rows := slices.Collect(slices.Chunk(s.data, len(s.data)/s.shape[0]))
		slices.Reverse(rows)
		tensors[name] = stored{s.dtype, s.shape, slices.Concat(rows...)}
	}
	before := maps.Clone(tensors)
	clear(tensors)
	for name, s := range before {
		if slices.Contains(c.Drop, name) {
			continue
		}
		if rest, found := strings.CutPrefix(name, c.Prefix[0]); found {
			name = c.Prefix[1] + rest
		}
		tensors[name] = s
	}
}

func TestVariantsMatchTransformers(t *testing.T) {
	for name, c := range readChanges(t) {
		t.Run(name, func(t *testing.T) {
			m := c.load(t)
			g := newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 256})
			checkBatched(t, g, c.Examples, tinyTokens)
			checkScores(t, g, c.Examples)
			if name == "fewer layers" {
				assert.ErrorContains(t, m.Warning(), "more layers than config.json gives, so the text may be wrong; unused: model.layers.1")
			} else {
				assert.NoError(t, m.Warning())
			}
		})
	}
}

// A step has one set of frequencies, and a long prompt's keys differ from a short one's.
func TestLongRoPEInChunksAndFromPrefixes(t *testing.T) {
	c := readChanges(t)["longrope"]
	m := c.load(t)
	g := newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 26, StepTokens: 14})
	checkBatched(t, g, c.Examples, tinyTokens)
	assert.Positive(t, g.Stats().Preemptions)

	g = newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 64})
	long := c.Examples[3]
	generate(t, g, model.Request{Prompt: long.Prompt[:20], MaxTokens: 1})
	assert.Equal(t, long.Greedy, generate(t, g, model.Request{Prompt: long.Prompt, MaxTokens: tinyTokens}))
	assert.Zero(t, g.Stats().Cache.Hit)
}

func TestEqualTiedMatricesShareMemory(t *testing.T) {
	changes := readChanges(t)
	once := change{Model: "llama"}.load(t).Info().WeightBytes
	assert.Equal(t, once, changes["tied, saved twice"].load(t).Info().WeightBytes)
	assert.Equal(t, once+75*24*2, changes["tied, but different"].load(t).Info().WeightBytes)
}

func TestWarningNamesUnusedTensors(t *testing.T) {
	m := change{Model: "llama3", Set: object{"mlp_bias": false}}.load(t)
	assert.ErrorContains(t, m.Warning(), "no use for, so the text may be wrong; unused: model.layers.0.mlp.down_proj.bias, ")
	assert.ErrorContains(t, m.Warning(), " and 3 more")

	m = change{Model: "flan-t5", Set: object{"num_layers": 2}}.load(t)
	assert.ErrorContains(t, m.Warning(), "more layers than config.json gives, so the text may be wrong; unused: encoder.block.2")

	m = change{Model: "llama", Copy: map[string]string{"model.layers.0.self_attn.rotary_emb.inv_freq": "model.norm.weight"}}.load(t)
	assert.NoError(t, m.Warning())
}
