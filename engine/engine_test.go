package engine_test

import (
	"context"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/spirv"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

var axpyModule = sync.OnceValues(func() (*spirv.Module, error) {
	source, err := os.ReadFile("testdata/axpy.comp")
	if err != nil {
		return nil, err
	}
	return spirv.Compile(context.Background(), "axpy", source, spirv.CompileOptions{})
})

func axpyPipeline(t testing.TB, dev *engine.Device, constants map[string]any) *engine.Pipeline {
	t.Helper()
	m, err := axpyModule()
	require.NoError(t, err)
	p, err := dev.Pipeline(m, engine.PipelineOptions{Constants: constants})
	require.NoError(t, err)
	return p
}

// axpy records y += a*x, as one unit of work.
func axpy(rec *engine.Recording, p *engine.Pipeline, a float32, x, y engine.Range, more ...engine.Arg) {
	n := int(y.Size() / 4)
	args := append(make([]engine.Arg, 0, 8), engine.Bind("X", x), engine.Bind("Y", y), engine.Unused("Z"), engine.Float("a", a), engine.Uint("count", uint32(n)))
	rec.Dispatch(p, engine.Grid{X: (n + 63) / 64, Work: 1}, append(args, more...)...)
}

// bothMemories runs a test with the device's own memory path and with forced staging.
func bothMemories(t *testing.T, test func(t *testing.T, dev *engine.Device)) {
	t.Run("native", func(t *testing.T) { test(t, enginetest.Device(t)) })
	t.Run("baseline", func(t *testing.T) { test(t, enginetest.Open(t, engine.Options{Baseline: true})) })
}

func TestDependentDispatches(t *testing.T) {
	bothMemories(t, func(t *testing.T, dev *engine.Device) {
		p := axpyPipeline(t, dev, nil)
		x := enginetest.Tensor(t, dev, engine.F32, []float32{1, 2, 3}, 3)
		y := enginetest.Tensor(t, dev, engine.F32, []float32{10, 20, 30}, 3)
		enginetest.Run(t, dev, func(rec *engine.Recording) {
			sum := rec.Scratch(12)
			rec.Fill(sum, 0)
			axpy(rec, p, 2, x.Range(), sum)
			axpy(rec, p, 1, sum, y.Range())
			axpy(rec, p, 1, y.Range(), x.Range())
		})
		assert.Equal(t, []float32{12, 24, 36}, enginetest.Floats(t, y))
		assert.Equal(t, []float32{13, 26, 39}, enginetest.Floats(t, x))
	})
}
