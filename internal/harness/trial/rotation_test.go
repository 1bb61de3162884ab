package trial

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/profile"
	"github.com/vkattn/vkattn/paged"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

func TestRotationOutgrowsTheCacheWithinMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := profile.Named(rapid.SampledFrom(profile.Cards()).Draw(t, "card"))
		read := rapid.Int64Range(128<<10, 1<<30).Draw(t, "read")
		pool := read * rapid.Int64Range(1, 4).Draw(t, "pool")
		require.Positive(t, p.LastCacheBytes)
		require.GreaterOrEqual(t, int64(rotationFor(&p, 1<<40, read, pool).Layers)*read, 2*p.LastCacheBytes)

		memory := rapid.Int64Range(1<<20, 1<<32).Draw(t, "memory")
		r := rotationFor(&p, memory, read, pool)
		require.LessOrEqual(t, int64(r.Layers)*pool, max(memory/4, pool))
		require.Zero(t, max(r.Layers, r.PerRun)%min(r.Layers, r.PerRun), "every layer is read equally often")
	})
}

func TestOnlyGPUsRotate(t *testing.T) {
	for kind, want := range map[profile.Kind]Rotation{profile.CPU: {1, 1}, profile.Integrated: {8, 8}, profile.Discrete: {16, 8}} {
		p := profile.New(profile.Hardware{Kind: kind}, "")
		assert.Equal(t, want, rotationFor(&p, 8<<30, 16<<20, 17<<20))
	}
}

func TestLoopsGoThroughEqualLayers(t *testing.T) {
	ctx, dev := t.Context(), enginetest.Open(t, engine.Options{As: "rx580"})
	step, err := New(ctx, dev, Case{
		Config: attention.Config{QHeads: 2, KVHeads: 2, HeadDim: 64}, Sequences: []paged.Entry{{Seen: 1024, Queries: 1}},
		Type: engine.E4M3, Rotate: true,
	})
	require.NoError(t, err)
	defer func() { assert.NoError(t, step.Close()) }()
	require.Equal(t, Rotation{Layers: 16, PerRun: 8}, step.Rotation, "twice 2 MiB, in layers of 256 KiB")

	loop, err := step.NewLoop(ctx, step.RecordLayer)
	require.NoError(t, err)
	defer func() { assert.NoError(t, loop.Close()) }()
	nextRunIsRight := func() bool {
		_, err := loop.Run(ctx)
		require.NoError(t, err)
		worst, err := step.MaxError(ctx, math.MaxInt)
		require.NoError(t, err)
		return worst <= step.Tolerance()
	}
	require.Equal(t, []bool{true, true}, []bool{nextRunIsRight(), nextRunIsRight()})

	// A run leaves the output of its last layer, so spoiling one shows which runs read it.
	enginetest.Run(t, dev, step.store(15).Zero)
	require.Equal(t, []bool{true, false, true}, []bool{nextRunIsRight(), nextRunIsRight(), nextRunIsRight()})
}
