//go:build unix

package main

import (
	"encoding/json"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

const tinyModel = "../../model/testdata/gguf/mistral.gguf"

func TestModelsAlternateWithLlamaAndKeepTheBestRate(t *testing.T) {
	// The peer logs its calls, and gives 3, 6, 7 and 2 tokens a second for them, beside a lower rate.
	llama := script(t, `echo "$*" >>"$0.log"; echo "{\"samples_ts\": [$(echo 3672 | cut -c $(($(wc -l <"$0.log"))))]}"; echo '{"samples_ts": [1]}'`)
	c := comparison{models: []string{"absent.gguf", tinyModel}, workloads: []workload{{"decode", 1, 1, 2}}, rounds: 2, llama: llama, native: true}
	stem := filepath.Join(t.TempDir(), "result")
	_, err := c.measureModels(t.Context(), enginetest.Device(t), stem, io.Discard)
	require.ErrorContains(t, err, "absent.gguf")

	assert.Regexp(t, `^(bench -p 0 -n 2 -d 1 .* -t \d+\nbench -p 0 -n 2 -d 1 .* -dev none\n){2}$`, string(read(t, llama+".log")))
	var saved modelReport
	require.NoError(t, json.Unmarshal(read(t, stem+"-models.json"), &saved))
	require.Len(t, saved.Rows, 1)
	assert.Positive(t, saved.Rows[0].Rate)
	assert.Equal(t, []float64{7, 6}, []float64{saved.Rows[0].VulkanRate, saved.Rows[0].NativeRate})
	assert.Contains(t, string(read(t, stem+"-models.md")), "|mistral|decode|")
}

func TestLlamaGoesWithoutMatricesOnlyOnACPUDriver(t *testing.T) {
	t.Setenv("GGML_VK_DISABLE_COOPMAT", "")
	c := comparison{llama: script(t, `echo "{\"speed_tg\": $GGML_VK_VISIBLE_DEVICES${GGML_VK_DISABLE_COOPMAT:-0}}"`)}
	for kind, want := range map[engine.Kind]float64{engine.CPU: 21, engine.Discrete: 20} {
		rate, err := c.llamaRate(t.Context(), &engine.Info{Index: 2, Kind: kind}, tinyModel, workload{Batch: 8, Steps: 1})
		require.NoError(t, err)
		assert.Equal(t, want, rate, kind)
	}
	c.llama = script(t, "echo loading")
	_, err := c.llamaRate(t.Context(), nil, tinyModel, workloads[0])
	require.ErrorContains(t, err, "want JSON with a rate")
}

func TestTheNativeRunThatFillsLlamasCacheIsNotCounted(t *testing.T) {
	c := comparison{llama: script(t, `echo '{"devices": "none", "samples_ts": [90]}'
case "$*" in *"-fa 0 -dev none,Vulkan0"*) rate=3;; *) rate=2;; esac; echo "{\"devices\": \"Vulkan0\", \"samples_ts\": [$rate]}"`)}
	rate, err := c.llamaRate(t.Context(), &engine.Info{Kind: engine.CPU}, tinyModel, workload{Batch: 1, Prompt: 4096, Steps: 1})
	require.NoError(t, err)
	assert.Equal(t, 3.0, rate)
}

func TestModelRowsGiveRatios(t *testing.T) {
	r := modelReport{Rows: []modelRow{{Model: "m", workload: workloads[0], Rate: 120, VulkanRate: 15, FileBytes: 100, WeightBytes: 103}}}
	var text strings.Builder
	require.NoError(t, r.writeMarkdown(&text))
	assert.Contains(t, text.String(), "|m|prefill|120|15.0|8.00×|–|–|1.03×|\n")
}
