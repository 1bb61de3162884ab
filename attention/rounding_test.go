//go:build slow

package attention_test

import (
	"bytes"
	"io/fs"
	"os"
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

// truncating makes a kernel's conversions to f16 drop bits, as some drivers' do.
const truncating = `#version 450
#define TRUNCATED(x) uintBitsToFloat(floatBitsToUint(x) & ~0x1fffu)
#define float16_t(x) float16_t(TRUNCATED(x))
#define f16vec2(x) f16vec2(TRUNCATED(x))`

// Of the drivers in CI, Lavapipe 26.2 has cooperative matrices.
func TestADriverThatTruncatesToF16ChangesNoBit(t *testing.T) {
	if len(enginetest.Device(t).Info().Features.Matrices) == 0 {
		return
	}
	for name, fragments := range map[string]bool{"prefill_fragments": true, "prefill_matrix": false} {
		sources := os.DirFS("../glsl")
		source, err := fs.ReadFile(sources, "attention/"+name+".comp")
		require.NoError(t, err)
		source = bytes.Replace(source, []byte("#version 450"), []byte(truncating), 1)
		module, err := spirv.Compile(t.Context(), name, source, spirv.CompileOptions{Includes: []fs.FS{sources}})
		require.NoError(t, err)

		outputs := func(dev *engine.Device) []float32 {
			run, err := trial.New(t.Context(), dev, trial.Case{
				Config:    attention.Config{QHeads: 1, HeadDim: 16, Precision: attention.Half},
				Options:   attention.Options{"fragments": fragments},
				Sequences: []paged.Entry{appended(0, 70)}, Type: engine.F32, Input: engine.F32, Output: engine.F32,
			})
			require.NoError(t, err)
			defer func() { assert.NoError(t, run.Close()) }()
			require.NoError(t, run.Run(t.Context()))
			return enginetest.Floats(t, run.Args.Out)
		}
		card, used := engine.Options{As: "rtx4090"}, false
		truncates := enginetest.Open(t, card)
		kernel.EditsOf(truncates)[name] = func(*spirv.Module) (*spirv.Module, error) {
			used = true
			return module, nil
		}
		assert.Equal(t, outputs(enginetest.Open(t, card)), outputs(truncates), name)
		assert.True(t, used, name)
	}
}
