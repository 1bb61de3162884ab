package attention_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/enginetest"
	"github.com/vkattn/vkattn/internal/trial"
	"github.com/vkattn/vkattn/paged"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

func appended(seen, tokens int) paged.Entry {
	return paged.Entry{Seen: seen, New: tokens, Queries: tokens}
}

// mixed has prefill, chunked prefill, decode, and sequences with no queries or no keys.
var mixed = []paged.Entry{
	appended(0, 37), appended(300, 1), {Seen: 5, New: 2}, appended(70, 21), {Queries: 2}, appended(0, 1), {Seen: 9, Queries: 30},
}

func requireRight(t *testing.T, dev *engine.Device, c trial.Case) {
	t.Helper()
	worst, err := trial.Run(t.Context(), dev, c)
	require.NoError(t, err)
	require.LessOrEqual(t, worst, trial.Tolerance)
}

func TestMixedBatch(t *testing.T) {
	for _, impl := range []string{attention.Tuned, attention.Reference} {
		t.Run(impl, func(t *testing.T) {
			requireRight(t, enginetest.Device(t), trial.Case{
				Impl: impl, Config: attention.Config{QHeads: 9, KVHeads: 3, HeadDim: 64}, Sequences: mixed, LSE: true,
			})
		})
	}
}

func TestGPUGeometries(t *testing.T) {
	for _, lanes := range []int{32, 64} {
		t.Run(fmt.Sprint(lanes), func(t *testing.T) {
			requireRight(t, enginetest.Device(t), trial.Case{
				Config:  attention.Config{QHeads: 4, KVHeads: 2, HeadDim: 2 * lanes},
				Options: attention.Options{"lanes": lanes}, Sequences: mixed, LSE: true,
			})
		})
	}
}
