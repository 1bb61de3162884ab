package ops

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

var samplingOperations = []operation{argmax{}, adjustLogits, findPeaks, tallyBins, groupCandidates, drawTokens, reportOdds, feedTokens}

// choose returns the token of each row of logits.
func choose(t *testing.T, tiling Tiling, logits []float32, rows ...Sampler) (tokens []int32) {
	s, samplers := newSample(t.Context(), newTestPass(t, enginetest.Device(t), tiling)), &Samplers{}
	for i := range rows {
		samplers.Add(&rows[i], len(logits)/len(rows))
	}
	choices := s.Sample(s.tensor(logits, len(rows)), samplers, s.ints(make([]int32, len(rows))))
	require.NoError(t, s.Rec.Submit(t.Context()))
	return choices.tokens
}

func TestArgmax(t *testing.T) {
	const columns = 2*abi.LogitSlice + 5
	dev := enginetest.Device(t)
	_, values := random(t, dev, engine.F32, 3, columns)
	values[columns-1] = 9
	for _, tied := range []int{77, 80, 109, abi.LogitSlice + 1} {
		values[columns+tied] = 9
	}
	for i := range columns {
		values[2*columns+i] = -100 - float32(i)
	}
	for name, tiling := range tilings(dev) {
		assert.Equal(t, []int32{columns - 1, 77, 0}, choose(t, tiling, values, make([]Sampler, 3)...), name)
	}
}

func TestArgmaxReportsOneLogitThatIsNotFinite(t *testing.T) {
	const columns = abi.LogitSlice + 37
	dev := enginetest.Device(t)
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	planted := []struct {
		column int
		value  float32
	}{{0, nan}, {columns - 1, -nan}, {abi.LogitSlice - 1, inf}, {abi.LogitSlice + 9, -inf}, {5, math.MaxFloat32}}
	_, values := random(t, dev, engine.F32, len(planted), columns)
	for row, p := range planted {
		values[row*columns+p.column] = p.value
	}
	masked := Sampler{Temperature: 1, TopK: 3, Masked: true, Mask: []uint32{1 << 5}, Reports: true, Alternatives: 2}
	for name, tiling := range tilings(dev) {
		for _, row := range []Sampler{{}, masked} {
			got := choose(t, tiling, values, slices.Repeat([]Sampler{row}, len(planted))...)
			assert.Equal(t, []int32{Damaged, Damaged, Damaged, Damaged, 5}, got, name)
		}
	}
}

func TestSamplingPassesItsSelfChecks(t *testing.T) {
	dev := enginetest.Device(t)
	for name, tiling := range tilings(dev) {
		for _, o := range samplingOperations {
			pipeline, err := o.spec(tiling).pipeline(dev)
			require.NoError(t, err)
			assert.NoError(t, selfCheck(dev, o, tiling, pipeline), "%s, %v", name, o)
		}
	}
}

func drawSampler(t *rapid.T, columns int) Sampler {
	tokens := rapid.SliceOfN(rapid.Int32Range(0, int32(columns-1)), 0, 30)
	// Penalties and biases are exact in f32 on the test's logits, so ties stay ties.
	s := Sampler{
		Temperature: rapid.SampledFrom([]float64{0, 1e-40, 0.1, 0.7, 1, 2.5, math.Inf(1)}).Draw(t, "temperature"),
		TopK:        rapid.SampledFrom([]int{0, 0, 1, 2, 40, 1000, 1 << 30}).Draw(t, "top-k"),
		TopP:        rapid.SampledFrom([]float64{0, 1, 1e-9, 0.5, 0.9, 0.999}).Draw(t, "top-p"),
		Point:       rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)).Float64(),
		Repetition:  rapid.SampledFrom([]float64{0, 0.5, 2}).Draw(t, "repetition"),
		Presence:    rapid.SampledFrom([]float64{0, -4, 0.5}).Draw(t, "presence"),
		Frequency:   rapid.SampledFrom([]float64{0, -2, 1}).Draw(t, "frequency"),
		Given:       tokens.Draw(t, "given"), Generated: tokens.Draw(t, "generated"), Drafted: tokens.Draw(t, "drafted"),
		Reports: true, Alternatives: rapid.IntRange(0, abi.MaxAlternatives).Draw(t, "alternatives"),
	}
	if s.Temperature > 1e-3 && s.Temperature < 1e3 {
		s.MinP = rapid.SampledFrom([]float64{0, 0, 0.001, 0.05, 1}).Draw(t, "min-p")
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(tokens.Draw(t, "biased")))) {
		s.Biases = append(s.Biases, Bias{id, rapid.SampledFrom([]float32{Banned, -1, 6}).Draw(t, "bias")})
	}
	if rapid.IntRange(0, 3).Draw(t, "masked") == 3 {
		s.Masked, s.Mask = true, rapid.SliceOfN(rapid.Uint32(), 0, kernel.CeilDiv(columns, 32)).Draw(t, "mask")
	}
	return s
}

func TestSamplingAgreesWithTheReference(t *testing.T) {
	dev := enginetest.Device(t)
	tiling := tilingFor(kernel.Profile(dev))
	for seed, columns := range []int{1, 7, 75, 1024, 2049, 5003} {
		rows := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Sampler { return drawSampler(t, columns) }), 60, 60).Example(seed)
		s := newSample(t.Context(), newTestPass(t, dev, tiling))
		var logits []float32
		for row := range rows {
			// They are flat or peaked, and all equal, full of ties, or nearly all different.
			deviation, grain := []float64{0, 0.05, 3, 40}[row%4], []float64{2, 1 << 12, 1 << 12}[row%3]
			for _, x := range s.normals(deviation, columns) {
				logits = append(logits, float32(math.Round(float64(x)*grain)/grain))
			}
			if row%7 == 6 && columns > 1 {
				logits[len(logits)-2] = Banned
			}
		}
		s.checkSamplers(logits, rows)
		require.NoError(t, s.Rec.Err(), "%d columns", columns)
	}
}

// The rows go in two waves. Equal logits all fall into one bin, which makes the longest loops.
func TestSamplingTheLargestVocabulary(t *testing.T) {
	const columns = maxColumns - 1
	dev := enginetest.Device(t)
	rows := make([]Sampler, waveLogits/columns+1)
	rows[0] = Sampler{Temperature: 1, TopK: 400000, TopP: 0.99, Point: 0.9}
	rows[len(rows)-2] = Sampler{Temperature: 1, Point: 0.999}
	rows[len(rows)-1] = Sampler{Temperature: 0.8, TopK: 50, Repetition: 2, Given: []int32{columns - 1}, Point: 0.5, Reports: true, Alternatives: 3}
	s := newSample(t.Context(), newTestPass(t, dev, tilingFor(kernel.Profile(dev))))
	logits := slices.Concat(make([]float32, columns), slices.Repeat(s.normals(2, columns), len(rows)-1))
	logits[len(logits)-1] = 20
	s.checkSamplers(logits, rows)
	require.NoError(t, s.Rec.Err())
}

func TestSamplingIsTheSameAloneAndInABatch(t *testing.T) {
	const columns = 3001
	dev := enginetest.Device(t)
	tiling := tilingFor(kernel.Profile(dev))
	rows := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Sampler { return drawSampler(t, columns) }), 12, 12).Example(1)
	_, logits := random(t, dev, engine.F32, len(rows), columns)
	for i, token := range choose(t, tiling, logits, rows...) {
		assert.Equal(t, []int32{token}, choose(t, tiling, logits[i*columns:][:columns], rows[i]), "row %d", i)
	}
}
