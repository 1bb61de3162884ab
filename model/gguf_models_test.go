//go:build models

package model_test

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

const (
	scoredText = "/usr/share/common-licenses/GPL-3"
	// llama-perplexity cuts a text into runs, and scores the second half of each.
	runTokens, runs = 512, 4
)

// peer runs a script of tools/peer, which installs what it needs.
func peer(t *testing.T, input, script string, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, log strings.Builder
	command := exec.CommandContext(t.Context(), "../tools/peer/"+script, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &out, &log
	require.NoError(t, command.Run(), &log)
	return out.String(), log.String()
}

func TestRealModelsInGGUFMatchLlamaCpp(t *testing.T) {
	dir := t.TempDir()
	converted := filepath.Join(dir, "converted.gguf")
	peer(t, "", "to-gguf", resolve(t, smolLM2), converted, "smollm")
	license, err := os.ReadFile(scoredText)
	require.NoError(t, err)

	for _, fileType := range []string{"F16", "Q8_0", "Q4_K_M"} {
		t.Run(fileType, func(t *testing.T) {
			path := filepath.Join(dir, fileType+".gguf")
			peer(t, "", "llama", "quantize", converted, path, fileType)
			words, err := tokenizer.Load(path)
			require.NoError(t, err)
			checkedIDs(t, words, path, "Déjà vu, cafe\u0301, Ångström; 你好，世界。こんにちは 한국어 🙂👩\u200d👩\u200d👧🇳🇴 1 12 1234567 3.14 ½")
			checkedIDs(t, words, path, "  runs  of   spaces    \t tabs\n\n  lines \r\n<|im_start|>It's WE'LL<|im_end|>   ")
			ids := checkedIDs(t, words, path, string(license))

			m := load(t, enginetest.Device(t), path)
			file, err := os.Stat(path)
			require.NoError(t, err)
			assert.LessOrEqual(t, m.Info().WeightBytes, file.Size()*11/10)
			got, want := perplexity(t, m, ids), llamaPerplexity(t, path)
			t.Logf("perplexity %.4f, and llama.cpp's %.4f; %d bytes of weights, of a file of %d", got, want, m.Info().WeightBytes, file.Size())
			assert.InEpsilon(t, want, got, 0.005)
		})
	}
}

// checkedIDs returns the ids of a text, which must be llama.cpp's.
func checkedIDs(t *testing.T, words *tokenizer.Tokenizer, path, text string) []int32 {
	listed, _ := peer(t, text, "llama", "tokenize", "--model", path, "--stdin", "--ids", "--no-escape")
	var want []int32
	require.NoError(t, json.Unmarshal([]byte(listed), &want))
	got, err := words.Encode(text, tokenizer.WithSpecial)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	return got
}

func perplexity(t *testing.T, m *model.Model, ids []int32) float64 {
	g := newGenerator(t, m, model.GeneratorConfig{CacheType: engine.F32, Blocks: runTokens / 64})
	sum, scored := 0.0, 0
	for run := range slices.Chunk(ids[:runs*runTokens], runTokens) {
		scores, err := g.Score(t.Context(), run)
		require.NoError(t, err)
		for _, score := range scores[runTokens/2:] {
			sum, scored = sum+score, scored+1
		}
	}
	return math.Exp(-sum / float64(scored))
}

func llamaPerplexity(t *testing.T, path string) float64 {
	out, log := peer(t, "", "llama", "perplexity", "--model", path, "--file", scoredText, "--device", "none",
		"--ctx-size", strconv.Itoa(runTokens), "--batch-size", strconv.Itoa(runTokens), "--chunks", strconv.Itoa(runs))
	estimate := regexp.MustCompile(`Final estimate: PPL = ([\d.]+)`).FindStringSubmatch(out + log)
	require.NotNil(t, estimate, out+log)
	value, err := strconv.ParseFloat(estimate[1], 64)
	require.NoError(t, err)
	return value
}
