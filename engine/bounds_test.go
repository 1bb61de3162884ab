//go:build gpuassisted

package engine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

// This needs GPU-assisted validation, as .ci/run sets it up. It shows that the other tests
// of that stage would fail on such a fault.
func TestValidationSeesPastABinding(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{Validate: true})
	p := axpyPipeline(t, dev, map[string]any{"COPY": true})
	tensor := func() engine.Range { return enginetest.Tensor(t, dev, engine.F32, make([]float32, 8), 8).Range() }
	x, y, z := tensor(), tensor(), tensor()
	fiveFloats := func(readBytes, writtenBytes int64) error {
		enginetest.Run(t, dev, func(rec *engine.Recording) {
			rec.Dispatch(p, engine.Grid{X: 1}, engine.Bind("X", x.Sub(0, readBytes)), engine.Bind("Y", y), engine.Bind("Z", z.Sub(0, writtenBytes)),
				engine.Float("a", 1), engine.Uint("count", 5))
		})
		return dev.Validation()
	}
	require.NoError(t, fiveFloats(20, 20))
	require.ErrorContains(t, fiveFloats(20, 16), "binding = 3, index 0)  access out of bounds")
	require.ErrorContains(t, fiveFloats(16, 20), "binding = 0, index 0)  access out of bounds")
}
