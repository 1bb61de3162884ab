//go:build wide

// These tests run the subgroup kernels at a GPU's true width: see .ci/wide.
// That driver takes many seconds to compile a pipeline, so the cases are few.

package attention_test

import (
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/spirv"
)

// wideDevice returns a device that acts as a card and reports that card's lanes as its own.
// A device compiles one kernel at a time, so each test has its own.
func wideDevice(t *testing.T) (dev *engine.Device, lanes int) {
	dev = enginetest.Open(t, engine.Options{})
	profile := kernel.Profile(dev)
	require.NotEmpty(t, profile.Card, "set VKATTN_AS")
	require.Contains(t, []int{32, 64}, profile.Lanes)
	require.Equal(t, profile.Lanes, profile.Shuffles(profile.Lanes), "the device lacks the card's subgroups")
	return dev, profile.Lanes
}

// Stock Lavapipe can be made to report 32 or 64 lanes, and still runs 16.
func TestWideSubgroupsAreReal(t *testing.T) {
	dev, lanes := wideDevice(t)
	source, err := os.ReadFile("testdata/lanes.comp")
	require.NoError(t, err)
	module, err := spirv.Compile(t.Context(), "lanes", source, spirv.CompileOptions{})
	require.NoError(t, err)
	mirror, err := dev.Pipeline(module, engine.PipelineOptions{Constants: map[string]any{"LANES": lanes}, SubgroupSize: lanes})
	require.NoError(t, err)

	values := make([]float32, lanes)
	for i := range values {
		values[i] = float32(100 + i)
	}
	tensor := enginetest.Tensor(t, dev, engine.F32, values, lanes)
	enginetest.Run(t, dev, func(rec *engine.Recording) {
		rec.Dispatch(mirror, engine.Grid{X: 1, Work: 1}, engine.Bind("Values", tensor.Range()))
	})
	slices.Reverse(values)
	assert.Equal(t, values, enginetest.Floats(t, tensor))
}

// A trial also reads back what scatter stored, and compares it bit for bit.
func TestWideAttention(t *testing.T) {
	config := attention.Config{QHeads: 4, KVHeads: 2, HeadDim: 64}
	steps := []paged.Entry{{Seen: 332, New: 1, Queries: 1}, {Seen: 70, New: 1, Queries: 1}, {New: 1, Queries: 1}}
	prompts := []paged.Entry{{New: 170, Queries: 77}, {New: 70, Queries: 70}}
	for name, c := range map[string]trial.Case{
		// Scatter's lanes exchange values only to agree on an FP8 scale.
		"scatter, decode and reduce": {Config: config, Sequences: steps, Splits: 11, LSE: true, Type: engine.E4M3},
		"prefill":                    {Config: config, Sequences: prompts, Splits: 1, Storage: trial.Uncached},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dev, lanes := wideDevice(t)
			step, err := trial.New(t.Context(), dev, c)
			require.NoError(t, err)
			defer func() { assert.NoError(t, step.Close()) }()
			assert.NoError(t, step.Check(t.Context(), math.MaxInt))
			require.NoError(t, step.Attention.Warning())
			require.Equal(t, fmt.Sprintf("%d-lane subgroups", lanes), step.Attention.Path().Name)
		})
	}
}
