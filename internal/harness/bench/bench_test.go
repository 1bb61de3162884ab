package bench

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

func TestSelect(t *testing.T) {
	shapes, err := Select("mixed, prefill*,prefill")
	require.NoError(t, err)
	var names []string
	for _, s := range shapes {
		names = append(names, s.Name)
	}
	require.Equal(t, []string{"mixed", "prefill", "prefill-e4m3", "prefill-long"}, names)

	shapes, err = Select("*")
	require.NoError(t, err)
	require.Equal(t, Table(), shapes, "names are unique")
	for _, list := range []string{"", "decode,nothing", "["} {
		_, err = Select(list)
		require.ErrorContains(t, err, "there are decode, ")
	}
}

func TestWorkCountsWhatQueriesSee(t *testing.T) {
	for _, c := range []struct{ window, shared, tokens, pairs int64 }{
		{0, 0, 3 * 100, 3 * (99 + 100)},
		{0, 64, 64 + 3*36, 3 * (99 + 100)},
		{10, 64, 3 * 11, 3 * 2 * 10},
		{50, 64, 15 + 3*36, 3 * 2 * 50},
	} {
		shape := Shape{QHeads: 2, KVHeads: 1, HeadDim: 8, Type: engine.F16, Groups: []Group{{3, 100, 2}}, SharedPrefix: int(c.shared)}
		var base trial.Case
		base.Config.Window = int(c.window)
		b, err := New(t.Context(), enginetest.Device(t), shape, base)
		require.NoError(t, err)
		_, err = b.Check(t.Context())
		require.NoError(t, err)
		require.Equal(t, c.tokens*2*8*2, b.Bytes, "%+v", c)
		require.Equal(t, c.pairs*2*4*8, b.Flops, "%+v", c)

		require.NoError(t, b.trial.Args.Out.SetFloats(t.Context(), make([]float32, b.trial.Args.Out.Len())))
		_, err = b.Check(t.Context())
		require.ErrorIs(t, err, trial.ErrWrong)
		require.NoError(t, b.Close())
	}
}

func TestAsACardFiguresAreForOneLayer(t *testing.T) {
	shape := Shape{QHeads: 2, KVHeads: 2, HeadDim: 64, Type: engine.F16, Groups: []Group{{1, 512, 1}}}
	r, err := Measure(t.Context(), enginetest.Open(t, engine.Options{As: "rx580"}), shape, trial.Case{}, 0)
	require.NoError(t, err)
	require.Equal(t, trial.Rotation{Layers: 16, PerRun: 8}, r.Rotation)
	require.InEpsilon(t, 256<<10, r.GBPerSecond*r.MinMS*1e6, 1e-9)
	require.Positive(t, r.FloorMS)
}

func BenchmarkTable(b *testing.B) {
	for _, shape := range Table() {
		b.Run(shape.Name, func(b *testing.B) {
			ready, err := New(b.Context(), enginetest.Device(b), shape, trial.Case{})
			require.NoError(b, err)
			layers := int64(ready.Rotation.PerRun)
			b.SetBytes(layers * ready.Bytes)
			b.ReportAllocs()
			for b.Loop() {
				if err := ready.Run(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(layers*ready.Flops)*float64(b.N)/float64(b.Elapsed()), "GFLOP/s")
			require.NoError(b, ready.Close())
		})
	}
}
