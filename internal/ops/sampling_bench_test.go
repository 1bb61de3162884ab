package ops

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
)

// BenchmarkSampling gives the device's time for the choice of tokens alone. A recording
// repeats it, so that the submission's own cost hardly counts.
func BenchmarkSampling(b *testing.B) {
	dev, err := engine.Open(engine.Options{})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, dev.Close()) })
	chooser, err := NewChooser(dev, false)
	require.NoError(b, err)
	history := make([]int32, 2048)
	for i := range history {
		history[i] = int32(i * 17)
	}
	for _, size := range [][2]int{{1, 128256}, {1, 262144}, {64, 49152}} {
		for _, c := range []struct {
			name string
			Sampler
		}{
			{"greedy", Sampler{}},
			{"temperature", Sampler{Temperature: 1, Point: 0.7}},
			{"top-p", Sampler{Temperature: 0.8, TopP: 0.95, Point: 0.7}},
			{"all", Sampler{Temperature: 0.8, TopK: 40, TopP: 0.95, MinP: 0.05, Point: 0.7, Repetition: 1.1, Given: history}},
			{"alternatives", Sampler{Reports: true, Alternatives: 5}},
		} {
			b.Run(fmt.Sprintf("%dx%d/%s", size[0], size[1], c.name), func(b *testing.B) {
				timeSampling(b, newSample(b.Context(), NewPass(chooser, 0)), &c.Sampler, size[0], size[1])
			})
		}
	}
}

func timeSampling(b *testing.B, s *sample, row *Sampler, rows, columns int) {
	defer func() { require.NoError(b, s.Close()) }()
	repeats, samplers := max(32/rows, 4), &Samplers{}
	for range rows {
		samplers.Add(row, columns)
	}
	logits, tokens := s.tensor(s.normals(3, rows*columns), rows), s.ints(make([]int32, rows))
	for range repeats {
		s.Sample(logits, samplers, tokens)
	}
	least := math.Inf(1)
	for b.Loop() {
		began := time.Now()
		require.NoError(b, s.Rec.Submit(b.Context()))
		least = min(least, time.Since(began).Seconds())
	}
	b.ReportMetric(least*1e6/float64(repeats), "µs-each")
}
