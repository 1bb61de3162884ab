package tune

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/paged"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

var config = attention.Config{QHeads: 2, KVHeads: 1, HeadDim: 8}

func TestAWrongVariantNeverWins(t *testing.T) {
	dev := enginetest.Device(t)
	step, err := trial.New(t.Context(), dev, trial.Case{Config: config, Sequences: []paged.Entry{{Seen: 64, Queries: 1}}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, step.Close()) }()

	// Another scale stands for a kernel that the driver miscompiles.
	wrong := config
	wrong.Scale = 0.4
	var seen []Variant
	s := &search{
		dev: dev, config: wrong, options: Options{Progress: func(v Variant) { seen = append(seen, v) }},
		best: attention.Options{"decode_groups": 1}, trials: []*trial.Trial{step}, bestTime: time.Hour,
	}
	won, err := s.try(t.Context(), attention.Options{"decode_groups": 2})
	require.NoError(t, err)
	assert.False(t, won)
	assert.Equal(t, attention.Options{"decode_groups": 1}, s.best)
	require.Len(t, seen, 1)
	assert.ErrorIs(t, seen[0].Rejected, trial.ErrWrong)
}

func TestAsACardTuningOutgrowsTheCache(t *testing.T) {
	s := &search{dev: enginetest.Open(t, engine.Options{As: "rx580"}), config: config, best: attention.Options{"decode_groups": 1}}
	var read int64
	s.options.Progress = func(Variant) { read = s.trials[0].TokensRead() * s.trials[0].Cache.BytesPerToken() }
	_, err := s.tune(t.Context(), phase{steps: [][]paged.Entry{{{Seen: 8192, Queries: 1}}}, changes: []attention.Options{{"decode_groups": 2}}})
	require.NoError(t, err)
	assert.Greater(t, read, int64(2<<20))
}

// The search passes over an invalid variant in silence, so a misspelt one would never be tried.
func TestEveryListedChangeIsValid(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{As: "rtx4090"})
	for _, p := range []phase{decodePhase(64, true), prefillPhase(64, false), matrixPhase(64, true), matrixPhase(64, false)} {
		for _, change := range p.changes {
			_, err := attention.Instantiate(dev, attention.Tuned, attention.Config{QHeads: 32, KVHeads: 8, HeadDim: 128}, change)
			assert.NotErrorIs(t, err, engine.ErrInvalid, describe(change))
		}
	}
}

func TestBadInput(t *testing.T) {
	dev := enginetest.Device(t)
	_, err := Run(t.Context(), dev, config, Options{Keys: -1})
	require.ErrorIs(t, err, engine.ErrInvalid)
	_, err = Run(t.Context(), dev, attention.Config{}, Options{})
	require.ErrorIs(t, err, engine.ErrInvalid)
	_, err = Run(t.Context(), dev, config, Options{CacheType: engine.I32})
	require.ErrorIs(t, err, engine.ErrInvalid)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Run(ctx, dev, config, Options{})
	require.ErrorIs(t, err, context.Canceled)
}
