package attention_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/paged"
)

// runOnMatrices holds cases to the reference on cooperative matrices, which of the drivers in CI
// Lavapipe 26.2 has. It takes seconds to compile each, so a short run on a CPU driver takes only the first.
func runOnMatrices(t *testing.T, options attention.Options, cases ...trial.Case) {
	dev := enginetest.Open(t, engine.Options{As: "rtx4090"})
	if testing.Short() && dev.Info().Kind == engine.CPU {
		cases = cases[:1]
	}
	for _, c := range cases {
		given := attention.Options{"matrices": true, "lanes": dev.Info().Features.SubgroupSize}
		maps.Copy(given, options)
		maps.Copy(given, c.Options)
		c.Options = given
		t.Run("", func(t *testing.T) {
			t.Parallel()
			if len(dev.Info().Features.Matrices) == 0 {
				require.ErrorIs(t, trial.Check(t.Context(), dev, c), engine.ErrUnsupported)
				return
			}
			requireRight(t, dev, c)
		})
	}
}

func prefillCases() []trial.Case {
	long := []paged.Entry{appended(100, 50)}
	return []trial.Case{
		{Config: attention.Config{QHeads: 3, KVHeads: 1, HeadDim: 12, ValueDim: 40}, Sequences: mixed, Input: engine.F16, LSE: true},
		{
			Config: attention.Config{QHeads: 1, HeadDim: 8, ValueDim: 16}, Options: attention.Options{"matrix_step": 64},
			Sequences: long, Type: engine.E4M3, BlockSize: 16,
		},
		{Config: attention.Config{QHeads: 2, KVHeads: 1, HeadDim: 16, Window: 70}, Sequences: long, Type: engine.Int4, Centred: true, LSE: true},
		{Config: attention.Config{QHeads: 1, HeadDim: 136, ValueDim: 8, Softcap: 5}, Sequences: long, Type: engine.BF16, Mask: trial.ByRow, Splits: 3},
	}
}

func TestPrefillOnFragments(t *testing.T) {
	runOnMatrices(t, attention.Options{"half_precision": true}, prefillCases()...)
}

func TestPrefillOnMatricesThroughSharedMemory(t *testing.T) {
	runOnMatrices(t, attention.Options{"half_precision": true, "fragments": false}, prefillCases()[:3]...)
}

// These are held to the tolerance of f32.
func TestDecodeOnFragments(t *testing.T) {
	steps := []paged.Entry{appended(300, 1), appended(0, 1), {Queries: 1}, appended(17, 2)}
	runOnMatrices(t, attention.Options{"decode_matrices": true},
		trial.Case{Config: attention.Config{QHeads: 10, KVHeads: 2, HeadDim: 12, ValueDim: 8}, Sequences: steps, Type: engine.E4M3, LSE: true, Sinks: true},
		trial.Case{Config: attention.Config{QHeads: 1, HeadDim: 8, Window: 100, Softcap: 5}, Sequences: steps, BlockSize: 6, Splits: 1},
		trial.Case{Config: attention.Config{QHeads: 2, KVHeads: 1, HeadDim: 16}, Sequences: steps, Type: engine.Int4, Centred: true, LSE: true},
		trial.Case{Config: attention.Config{QHeads: 1, HeadDim: 8}, Sequences: []paged.Entry{appended(4000, 1)}, Type: engine.E5M2, Splits: 1},
		trial.Case{Config: attention.Config{QHeads: 1, HeadDim: 128}, Sequences: steps, Type: engine.KeysAndValues(engine.Int8, engine.Int4)},
	)
}
