package model_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
)

// withVocabulary copies the tiny Llama, with random embeddings for that many tokens and its first layer repeated.
func withVocabulary(t testing.TB, vocabulary, layers int) string {
	const hidden = 24
	dir := variant(t, "llama", object{"vocab_size": vocabulary, "num_hidden_layers": layers, "max_position_embeddings": 4096})
	random, embeddings := rand.New(rand.NewPCG(1, 2)), make([]uint16, vocabulary*hidden)
	for i := range embeddings {
		embeddings[i] = uint16(math.Float32bits(float32(random.NormFloat64()/2)) >> 16)
	}
	changeWeights(t, dir, func(tensors map[string]stored) {
		tensors["model.embed_tokens.weight"] = stored{safetensors.BF16, []int{vocabulary, hidden}, kernel.Bytes(embeddings)}
		for name, s := range tensors {
			part, inFirst := strings.CutPrefix(name, "model.layers.0.")
			for layer := 1; inFirst && layer < layers; layer++ {
				tensors[fmt.Sprintf("model.layers.%d.%s", layer, part)] = s
			}
		}
	})
	return dir
}

// BenchmarkHostShare should give a median-µs under 1,000: the time that the host spends on a step.
// The model has 30 layers and a vocabulary of 128,000. Their width costs the host nothing, so it is small.
func BenchmarkHostShare(b *testing.B) {
	dev, err := engine.Open(engine.Options{WorkBudget: time.Minute}) // so that steps overlap on a CPU driver too
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, dev.Close()) })
	m := load(b, dev, withVocabulary(b, 128000, 30))
	for _, batch := range []int{1, 16} {
		for _, penalty := range []float64{1, 1.1} {
			b.Run(fmt.Sprintf("batch=%d/penalty=%v", batch, penalty), func(b *testing.B) {
				request := model.Request{Prompt: []int32{1, 2, 3}, MaxTokens: 24, Temperature: 0.8, TopK: 40, TopP: 0.95, RepetitionPenalty: penalty}
				var times []time.Duration
				for b.Loop() {
					more, err := newGenerator(b, m, model.GeneratorConfig{}).HostTimes(b.Context(), slices.Repeat([]model.Request{request}, batch)...)
					require.NoError(b, err)
					times = append(times, more...)
				}
				require.NotEmpty(b, times)
				slices.Sort(times)
				b.ReportMetric(float64(times[0].Microseconds()), "least-µs")
				b.ReportMetric(float64(times[len(times)/2].Microseconds()), "median-µs")
			})
		}
	}
}
