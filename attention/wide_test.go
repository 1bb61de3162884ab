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

// Each kernel is the smallest that still shuffles across the subgroup. With a team
// for each row, decode's workgroup is one crew and has no barrier.
func TestWideAttention(t *testing.T) {
	dev, lanes := wideDevice(t)
	for name, c := range map[string]trial.Case{
		"scatter, decode and reduce": {
			Config:    attention.Config{QHeads: 8},
			Options:   attention.Options{"decode_rows": 1, "decode_step": 2},
			Sequences: []paged.Entry{{New: 333, Queries: 1}, {New: 71, Queries: 1}, {New: 1, Queries: 1}}, Splits: 11,
		},
		"scatter and prefill": {
			Config:    attention.Config{QHeads: 1},
			Options:   attention.Options{"prefill_team": 16, "prefill_rows": 1, "prefill_step": 1},
			Sequences: []paged.Entry{{New: 40, Queries: 30}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.Config.KVHeads, c.Config.HeadDim, c.Storage = 1, 128, trial.Uncached
			step, err := trial.New(t.Context(), dev, c)
			require.NoError(t, err)
			defer func() { assert.NoError(t, step.Close()) }()
			require.Equal(t, fmt.Sprintf("%d-lane subgroups", lanes), step.Attention.Path().Name)
			require.Equal(t, c.Sequences[0].Queries > 1, step.Plan.Atoms()[0].Len > 1, "whether prefill serves it")
			assert.NoError(t, step.Check(t.Context(), math.MaxInt))
		})
	}
}
