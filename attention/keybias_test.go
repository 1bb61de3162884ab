package attention_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

// keyErrors returns the mean errors of the outputs and of the log-sum-exps, against keys
// and values that were never rounded. The keys have a bias, and the cache may have its centre.
func keyErrors(t *testing.T, dtype engine.DType, bias, centre []float32) (out, lse float64) {
	const tokens = 100
	dev, dim, r := enginetest.Device(t), small.HeadDim, rand.New(rand.NewPCG(1, 1))
	draw := func(n int) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(r.NormFloat64())
		}
		return values
	}
	p := reference.Problem{
		QHeads: small.QHeads, KVHeads: 1, Dim: dim, ValueDim: dim, Scale: 1 / math.Sqrt(float64(dim)), Causal: true,
		Q: draw(tokens * small.QHeads * dim), K: draw(tokens * dim), V: draw(tokens * dim),
	}
	for i := range p.K {
		p.K[i] += bias[i%dim]
	}
	cache, err := paged.New(dev, paged.Config{Layers: 1, KVHeads: 1, HeadDim: dim, Type: dtype, Blocks: 2, KeyCentres: [][]float32{centre}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, cache.Close()) }()
	attn, err := attention.New(dev, small)
	require.NoError(t, err)
	batch, err := cache.Append(cache.NewSequence().Tokens(tokens))
	require.NoError(t, err)
	plan, err := attn.Plan(batch)
	require.NoError(t, err)
	rows := func(values []float32, width int) *engine.Tensor {
		return enginetest.Tensor(t, dev, engine.F32, values, tokens, width)
	}
	args := attention.Args{
		Layer: cache.Layer(0), Q: rows(p.Q, p.QHeads*dim), K: rows(p.K, dim), V: rows(p.V, dim), Out: rows(nil, p.QHeads*dim), LSE: rows(nil, p.QHeads),
	}
	enginetest.Run(t, dev, func(rec *engine.Recording) { attn.Forward(rec, plan, args) })
	outputs, sums := enginetest.Floats(t, args.Out), enginetest.Floats(t, args.LSE)
	for n, got := range sums {
		want := p.Attend(n/p.QHeads, n%p.QHeads)
		out += want.Error(outputs[n*dim:], 0) / float64(len(sums))
		lse += math.Abs(float64(got)-want.LSE) / float64(len(sums))
	}
	return out, lse
}

func TestCentresCureAHugeKeyBias(t *testing.T) {
	bias, none := []float32{3, -400, 0, 150, 1, 0, 90, -7}, make([]float32, 8)
	types := []engine.DType{engine.Int4, engine.Int8, engine.KeysAndValues(engine.Int8, engine.Int4)}
	if testing.Short() {
		types = types[:1]
	}
	for _, dtype := range types {
		t.Run(dtype.String(), func(t *testing.T) {
			t.Parallel()
			usualOut, usualLSE := keyErrors(t, dtype, none, none)
			out, lse := keyErrors(t, dtype, bias, bias)
			assert.Less(t, out, 1.1*usualOut)
			assert.Less(t, lse, 1.1*usualLSE)
			_, ruined := keyErrors(t, dtype, bias, none)
			assert.Greater(t, ruined, 20*usualLSE, "the bias is large enough to matter")
		})
	}
}
