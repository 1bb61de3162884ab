//go:build unix

package main

import (
	"bytes"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

const (
	printGPU = `echo '[{"name": "Card", "kind": "discrete", "chosen": true}]'`
	printCPU = `echo '[{"name": "Soft", "kind": "cpu", "chosen": true}]'`
)

// scripted returns a kit whose programs are shell scripts.
func scripted(t *testing.T, programs map[string]string) *kit {
	t.Setenv("VK_DRIVER_FILES", "")
	t.Setenv("VK_ICD_FILENAMES", "")
	k := &kit{home: t.TempDir(), out: t.TempDir(), limit: time.Minute, log: io.Discard}
	k.python = k.path("python")
	for name, body := range programs {
		require.NoError(t, os.WriteFile(k.path(name), []byte("#!/bin/sh\n"+body), 0o700))
	}
	return k
}

func TestAFailingPartLeavesTheRest(t *testing.T) {
	k := scripted(t, map[string]string{
		"vkattn": `case $1 in devices) ` + printGPU + `;; check) echo device lost >&2; exit 1;; tune) echo winners;; esac`,
		"compare": `for stem; do :; done; echo half a table >$stem.md
			echo '{"shapes": [{"name": "one", "kv": "f16", "groups": [{"q_len": 1}], "min_ms": 2, "ggml_vulkan_ms": 1}]}' >$stem.json; kill -9 $$`,
		"python": `echo no CUDA >&2; exit 3`,
	})
	parts, err := chooseParts([]string{"sdpa", "large", "tune", "check"})
	require.NoError(t, err)
	require.EqualError(t, k.run(t.Context(), parts), "these parts did not pass: check, large")

	report, err := os.ReadFile(filepath.Join(k.out, "report.md"))
	require.NoError(t, err)
	assert.Regexp(t, `(?s)\*\*missed\*\*\|one 0.500.*check: failed.*device lost.*tune: passed.*winners.*large: failed.*half a table.*sdpa: skipped.*no CUDA`, string(report))
}

func TestAHangingPartTimesOut(t *testing.T) {
	k := scripted(t, map[string]string{"vkattn": `exec sleep 600`})
	assert.False(t, k.runPart(t.Context(), allParts()[0], 200*time.Millisecond))
	assert.Equal(t, timedOut, k.results.Parts[0].Status)
}

func TestUnknownPart(t *testing.T) {
	_, err := chooseParts([]string{"check", "--small"})
	require.ErrorContains(t, err, "flags come before")
}

func TestAGPUWithNoManifestBeatsACPUDriver(t *testing.T) {
	k := scripted(t, map[string]string{
		"vkattn": `if grep -qs '"library_path": "libEGL_nvidia' "$VK_DRIVER_FILES"; then ` + printGPU + `; else ` + printCPU + `; fi`,
	})
	k.small = true
	_, err := k.findDriver(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "Card", k.results.Device.Name)
	assert.Contains(t, k.env, "VK_DRIVER_FILES="+k.path("libEGL_nvidia.so.0.json"))

	// The user's choice of driver holds, and a CPU driver never stands in silently.
	t.Setenv("VK_DRIVER_FILES", "chosen.json")
	k.small, k.env = false, nil
	require.ErrorContains(t, k.run(t.Context(), allParts()), "Soft is a CPU driver, which needs --small")
	assert.FileExists(t, filepath.Join(k.out, "report.md"))
}

func TestVerdicts(t *testing.T) {
	shape := func(dtype engine.DType, queries int, mebibytes int64, ms, floor, ggml float64) timedShape {
		s := bench.Shape{Type: dtype, Groups: []bench.Group{{Batch: 1, KVLen: 9, QLen: queries}}}
		return timedShape{Shape: s, Bytes: mebibytes << 20, MS: ms, FloorMS: floor, GgmlMS: ggml}
	}
	const met, missed, none = "met by the shapes measured", "**missed**", "not measured"
	for name, c := range map[string]struct {
		shapes []timedShape
		want   []string
	}{
		"fast":    {[]timedShape{shape(engine.F16, 1, 512, 162, 140, 162), shape(engine.E4M3, 1, 256, 100, 86, 101)}, []string{met, met, met, none}},
		"slow":    {[]timedShape{shape(engine.F16, 1, 512, 158, 140, 157), shape(engine.E4M3, 1, 256, 100, 84, 0)}, []string{missed, missed, missed, none}},
		"small":   {[]timedShape{shape(engine.F16, 1, 255, 9, 1, 9), shape(engine.F16, 2, 512, 9, 1, 8)}, []string{none, none, met, missed}},
		"no peer": {[]timedShape{shape(engine.E4M3, 1, 256, 1, 1, 0), shape(engine.E4M3, 1, 1, 1, 1, 2)}, []string{met, none, "incomplete", none}},
	} {
		var got []string
		for _, one := range targets(c.shapes) {
			got = append(got, one.verdict())
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestTheModelHasLlamasSize(t *testing.T) {
	const parameters, gains = 8_030_261_248, 65 * 4096
	assert.EqualValues(t, 2*(parameters-gains), matrixBytes(newLlama(mixBF16, false).within(24<<30).tensors()))
	assert.Equal(t, 10, newLlama(mixBF16, false).within(8<<30).layers)
	// Published Q4_K_M files have 4.92 GB, with their vocabulary.
	assert.InDelta(t, 4.91e9, matrixBytes(newLlama(mixQ4, false).within(8<<30).tensors()), 0.01e9)
}

func TestRandomBlocksHoldSaneWeights(t *testing.T) {
	for _, c := range []codec.Codec{codec.BF16, codec.Q8_0, codec.Q4_K, codec.Q6_K} {
		weights := make([]float32, 1<<16)
		c.Definition().Weights.Widen(weights, randomWeights(rand.New(rand.NewPCG(1, 2)), c, len(weights), 1.0/64))
		var mean, square float64
		for _, w := range weights {
			mean += float64(w) / float64(len(weights))
			square += float64(w*w) / float64(len(weights))
		}
		assert.InDelta(t, 0, 64*mean, 0.02, c)
		assert.InDelta(t, 1, 64*math.Sqrt(square), 0.05, c)
	}
}

func TestTheModelRuns(t *testing.T) {
	var output bytes.Buffer
	require.NoError(t, timeModel(t.Context(), filepath.Join(t.TempDir(), "model.gguf"), mixQ4, true, &output))
	times, err := decodeLines[modelTime](output.Bytes())
	require.NoError(t, err)
	require.Len(t, times, 2)
	assert.Equal(t, 2, times[1].Batch)
	assert.InEpsilon(t, 2000, times[1].DecodeRate*times[1].StepMS, 1e-9)
}
