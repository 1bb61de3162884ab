//go:build models

package model_test

import (
	"os"
	"path"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/hub"
	"github.com/vkattn/vkattn/model/tokenizer"
)

const (
	smolLM2    = "HuggingFaceTB/SmolLM2-135M-Instruct"
	realTokens = 32
)

func resolve(t testing.TB, id string) string {
	t.Helper()
	dir, err := hub.Resolve(t.Context(), id, hub.Options{})
	require.NoError(t, err)
	return dir
}

// With -short, two of the five prompts run batched, and one of them alone.
func TestRealModelsMatchTransformers(t *testing.T) {
	for _, id := range []string{smolLM2, "google-t5/t5-small", "google/flan-t5-small"} {
		t.Run(path.Base(id), func(t *testing.T) {
			dir, examples := resolve(t, id), readExamples(t, "testdata/real/"+path.Base(id)+".json")
			words, err := tokenizer.Load(dir)
			require.NoError(t, err)
			for _, e := range examples {
				ids, err := words.Encode(e.Text, tokenizer.WithSpecial)
				require.NoError(t, err)
				assert.Equal(t, e.Prompt, ids)
			}

			batched, alone := examples, examples
			if testing.Short() {
				batched, alone = examples[:2], examples[:1]
			}
			g := newGenerator(t, load(t, enginetest.Device(t), dir), model.GeneratorConfig{CacheType: engine.F32, BlockSize: 16, Blocks: 128})
			checkBatched(t, g, batched, realTokens)
			checkAlone(t, g, alone, realTokens)
		})
	}
}

// With -short, only the first of the four runs is scored, in int4. It diverges a tenth more than the whole.
func TestIntegerCachesKeepSmolLM2(t *testing.T) {
	dir := resolve(t, smolLM2)
	words, err := tokenizer.Load(dir)
	require.NoError(t, err)
	text, err := os.ReadFile("/usr/share/common-licenses/GPL-3")
	require.NoError(t, err)
	ids, err := words.Encode(string(text), tokenizer.WithSpecial)
	require.NoError(t, err)
	m, runs := load(t, enginetest.Device(t), dir), slices.Collect(slices.Chunk(ids[:2048], 512))
	most := map[engine.DType]float64{engine.Int8: 0.0005, engine.KeysAndValues(engine.Int8, engine.Int4): 0.006, engine.Int4: 0.065}
	if testing.Short() {
		runs, most = runs[:1], map[engine.DType]float64{engine.Int4: 0.072}
	}
	for dtype, limit := range most {
		kl, _ := divergence(t, m, dtype, 64, runs...)
		t.Log(dtype, kl)
		assert.Less(t, kl, limit, dtype)
	}
}
