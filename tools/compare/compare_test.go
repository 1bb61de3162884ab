//go:build unix

package main

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

func tiny(name string, groups ...bench.Group) bench.Shape {
	return bench.Shape{Name: name, QHeads: 2, KVHeads: 1, HeadDim: 8, Type: engine.E4M3, Groups: groups}
}

func script(t *testing.T, body string) string {
	path := filepath.Join(t.TempDir(), "peer")
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body), 0o700))
	return path
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func TestRoundsAlternateAndKeepTheLeastTime(t *testing.T) {
	// The peer logs its calls, and takes 7, 6, 3 and 8 ms for them.
	peer := script(t, `echo "$*" >>"$0.log"; echo "{\"min_ms\": $(echo 7638 | cut -c $(($(wc -l <"$0.log"))))}"`)
	g := bench.Group{Batch: 3, KVLen: 70, QLen: 1}
	c := comparison{shapes: []bench.Shape{tiny("even", g), tiny("ragged", g, g)}, rounds: 2, peer: peer, native: true}
	stem := filepath.Join(t.TempDir(), "new", "result")
	_, err := c.measure(t.Context(), enginetest.Device(t), stem, io.Discard)
	require.NoError(t, err)

	require.Regexp(t, `^(vk 3 2 1 8 70 1 q8 1 \d 0\ncpu 3 2 1 8 70 1 q8 1 \d 0\n){2}$`, string(read(t, peer+".log")))
	var saved report
	require.NoError(t, json.Unmarshal(read(t, stem+".json"), &saved))
	require.Equal(t, []float64{3, 6, 0}, []float64{saved.Rows[0].VulkanMS, saved.Rows[0].NativeMS, saved.Rows[1].VulkanMS})
	require.Contains(t, string(read(t, stem+".md")), "|ragged|2/1, 8|3x1x70+3x1x70|")
	require.NoError(t, xml.Unmarshal(read(t, stem+".svg"), new(any)))
}

func TestThePeerRotatesAsVkattnDoes(t *testing.T) {
	peer := script(t, `echo "$*" >"$0.log"; echo '{"min_ms": 1}'`)
	c := comparison{peer: peer, budget: time.Second}
	_, err := c.timePeer(t.Context(), "vk", engine.Info{}, bench.Table()[0], trial.Rotation{Layers: 16, PerRun: 8})
	require.NoError(t, err)
	require.Equal(t, "vk 1 32 8 128 4096 1 f16 16 8 1000\n", string(read(t, peer+".log")))
}

func TestAFailureIsAnErrorAndLosesNoOtherResult(t *testing.T) {
	g := bench.Group{Batch: 3, KVLen: 70, QLen: 1}
	for body, want := range map[string]string{"echo no such backend >&2; exit 1": "no such backend", "echo {}": "positive min_ms"} {
		c := comparison{shapes: []bench.Shape{{Name: "headless"}, tiny("first", g), tiny("second", g)}, rounds: 1, peer: script(t, body)}
		r, err := c.measure(t.Context(), enginetest.Device(t), filepath.Join(t.TempDir(), "result"), io.Discard)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "the headless shape")
		require.Len(t, r.Rows, 2)
		require.Zero(t, r.Rows[1].VulkanMS)
	}
}

func TestMeansLeaveOutShapesWithNoPeer(t *testing.T) {
	var r report
	r.add(row{MS: 1, VulkanMS: 2, NativeMS: 0.5, FloorMS: 1, ArithmeticMS: 0.1})
	r.add(row{MS: 2, VulkanMS: 16, NativeMS: 1, FloorMS: 0.1, ArithmeticMS: 2})
	r.add(row{MS: 270, FloorMS: 10, ArithmeticMS: 1})
	var text strings.Builder
	require.NoError(t, r.writeMarkdown(&text))
	require.Contains(t, text.String(), "|270|–|–|–|–|10.0|1.00|27.0×|\n|**Geometric mean**|||||4.00×||0.500×|||3.00×|\n")
}
