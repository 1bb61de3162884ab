package ops

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
)

// A mixtureCase draws a mixture. With everything, it has all that some family has.
type mixtureCase struct {
	codec                          codec.Codec
	experts, chosen, hidden, inner int
	everything                     bool
}

func (c mixtureCase) draw(s *sample) (*Mixture, *reference.Mixture) {
	m := &Mixture{Chosen: c.chosen, Normalize: c.everything, Residual: c.everything}
	want := &reference.Mixture{Chosen: c.chosen, Normalize: c.everything}
	up := fusionSpec{weightsSpec: weightsSpec{Codec: c.codec}, Norm: true, Gated: true, Activation: SiLU, Bias: c.everything}
	down := fusionSpec{weightsSpec: up.weightsSpec, Bias: c.everything}
	feedForward := func(experts int) (upper, lower *Linear, all []reference.Expert) {
		upper, ups, _ := s.layer(up, experts, 2*c.inner, c.hidden)
		lower, downs, _ := s.layer(down, experts, c.hidden, c.inner)
		for i := range ups {
			all = append(all, reference.Expert{Up: ups[i], Down: downs[i]})
		}
		return upper, lower, all
	}
	scores := c.experts
	if c.everything {
		up.Activation, scores = ClampedSiLU, scores+1
		var shared []reference.Expert
		m.SharedUp, m.SharedDown, shared = feedForward(0)
		want.Shared, want.Scales = &shared[0], s.normals(1, c.experts)
		m.Scales = s.tensor(want.Scales, 1)
	}
	m.Up, m.Down, want.Experts = feedForward(c.experts)
	router, routers, _ := s.layer(fusionSpec{weightsSpec: weightsSpec{Codec: codec.F32}, Norm: true}, 0, scores, c.hidden)
	m.Router, want.Router = router, routers[0]
	return m, want
}

// checkMixture mixes x in place, in a room that is full of NaN.
func checkMixture(t *testing.T, s *sample, m *Mixture, want *reference.Mixture, x []float32, tolerance float64) {
	var results []float64
	for token := range slices.Chunk(x, m.Up.Columns) {
		for i, v := range want.Apply(token) {
			if m.Residual {
				v += float64(token[i])
			}
			results = append(results, v)
		}
	}
	tokens := len(x) / m.Up.Columns
	hidden, room := s.tensor(x, tokens), s.tensor(slices.Repeat([]float32{float32(math.NaN())}, tokens*m.Room()), 1)
	s.Mix(m, hidden, hidden, s.View(room, room.Len()))
	require.NoError(t, s.Rec.Submit(t.Context()))
	assert.InDeltaSlice(t, results, enginetest.Floats(t, hidden), tolerance*max(slices.Max(results), -slices.Min(results)), "%d tokens", tokens)
}

func testSample(t *testing.T, dev *engine.Device, tiling Tiling) *sample {
	s := newSample(t.Context(), newTestPass(t, dev, tiling))
	s.tiling = tiling
	return s
}

func (c mixtureCase) check(t *testing.T, dev *engine.Device, tiling Tiling, tokens ...int) {
	s := testSample(t, dev, tiling)
	m, want := c.draw(s)
	for _, n := range tokens {
		checkMixture(t, s, m, want, s.normals(1, n*c.hidden), 1e-5)
	}
}

func TestMixture(t *testing.T) {
	dev := enginetest.Device(t)
	own := tilingFor(kernel.Profile(dev))
	mixtureCase{codec.BF16, 6, 2, 40, 24, true}.check(t, dev, own, 1, 2, 37)
}

func TestMixtureKernelsPassTheirSelfChecks(t *testing.T) {
	dev := enginetest.Device(t)
	for name, tiling := range tilings(dev) {
		for _, o := range []operation{chooseExperts{}, groupChoices{}, sumExperts{}} {
			pipeline, err := o.spec(tiling).pipeline(dev)
			require.NoError(t, err)
			assert.NoError(t, selfCheck(dev, o, tiling, pipeline), "%s %T", name, o)
		}
	}
}

func TestMixtureAtItsLimits(t *testing.T) {
	dev := enginetest.Device(t)
	mixtureCase{codec.BF16, abi.MostExperts, abi.MostChosen, 40, 8, true}.check(t, dev, tilingFor(kernel.Profile(dev)), 1, 3)
	mixtureCase{codec.BF16, abi.MostChosen, abi.MostChosen, 40, 8, true}.check(t, dev, tilingFor(kernel.Profile(dev)), mostChoices/abi.MostChosen+1)
	mixtureCase{codec.BF16, 1, 1, 40, 8, true}.check(t, dev, tilingFor(kernel.Profile(dev)), 1, 3)
}

// cut returns a matrix in parts of that many rows.
func cut(t *testing.T, m Matrix, rows int) Matrix {
	whole := m.Parts[0]
	m.Parts = nil
	for first, n := range runs(m.Rows, int64(rows), 1) {
		part, err := whole.Slice(first, first+n)
		require.NoError(t, err)
		m.Parts = append(m.Parts, part)
	}
	return m
}

func TestExpertsThatStraddleBindings(t *testing.T) {
	dev := enginetest.Device(t)
	s := testSample(t, dev, tilingFor(kernel.Profile(dev)))
	m, want := mixtureCase{codec.BF16, 6, 2, 40, 24, true}.draw(s)
	m.Up.Matrix, m.Down.Matrix = cut(t, m.Up.Matrix, 32), cut(t, m.Down.Matrix, 96)
	for _, tokens := range []int{1, 20} {
		checkMixture(t, s, m, want, s.normals(1, tokens*40), 1e-5)
	}
}

// Equal tokens choose alike. The other experts' weights are NaN, and would show.
func TestTokensReadOnlyTheirExperts(t *testing.T) {
	const experts, hidden, inner = 6, 40, 24
	dev := enginetest.Device(t)
	s := testSample(t, dev, tilingFor(kernel.Profile(dev)))
	m, want := mixtureCase{codec.BF16, experts, 2, hidden, inner, true}.draw(s)
	x := s.normals(1, hidden)
	for _, c := range reference.Route(want.Router.Apply(x, make([]float32, experts)), experts, false)[m.Chosen:] {
		for _, l := range []*Linear{m.Up, m.Down} {
			rows := s.slice(l.Parts[0], c.Expert*l.expertRows(), l.expertRows())
			require.NoError(t, rows.Upload(t.Context(), slices.Repeat([]byte{0xff}, int(rows.Bytes()))))
		}
	}
	for _, tokens := range []int{1, 21} {
		checkMixture(t, s, m, want, slices.Repeat(x, tokens), 1e-5)
	}
}

func TestADamagedRouterShows(t *testing.T) {
	dev := enginetest.Device(t)
	for _, bits := range []uint32{0x7fc00000, 0xffffffff, 0x7f800000, 0xff800000} {
		t.Run(fmt.Sprintf("%x", bits), func(t *testing.T) {
			s := testSample(t, dev, tilingFor(kernel.Profile(dev)))
			damage := math.Float32frombits(bits)
			w := workshop{scores: records(s, [][3]float32{{1, damage, damage}, {0, 2, 2}}), choices: s.Floats(4, partyWords), shares: s.Floats(4, 1)}
			s.chooseExperts(&Mixture{Up: &Linear{Experts: 3}, Chosen: 2, Normalize: true}, w)
			require.True(t, s.submit())
			shares := download[float32](s, w.shares)
			assert.True(t, math.IsNaN(float64(shares[0])))
			assert.InDeltaSlice(t, []float32{0.5, 0.5}, shares[2:], 1e-6)
			for i, c := range download[abi.Party](s, w.choices) {
				assert.EqualValues(t, 1+i%2, c.Expert)
			}
		})
	}
}
