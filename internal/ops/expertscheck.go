package ops

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/internal/tuning"
)

// sampleExperts are more than the lanes of a workgroup, and no whole quads.
const sampleExperts = gpuWidth + 7

// records returns a tensor with a row for each value. They consist of 32-bit words.
func records[T any](s *sample, values []T) *engine.Tensor {
	data := kernel.Bytes(values)
	t := s.Floats(len(values), len(data)/len(values)/4)
	if s.Rec.Err() == nil {
		s.Rec.Fail(t.Upload(s.ctx, data))
	}
	return t
}

// download returns the rows of a tensor as records does. After an error they are zero.
func download[T any](s *sample, t *engine.Tensor) []T {
	values := make([]T, t.Dim(0))
	if s.Rec.Err() == nil {
		s.Rec.Fail(t.Download(s.ctx, kernel.Bytes(values)))
	}
	return values
}

func (s *sample) require(right bool, what string) {
	if !right {
		s.Rec.Fail(fmt.Errorf("%w: it gave a wrong %s", tuning.ErrFailed, what))
	}
}

// The second token's scores are whole numbers, so that some of the best are equal.
func (chooseExperts) check(s *sample) {
	const tokens, chosen, stride = 2, 5, sampleExperts + 1
	scores, scales := s.normals(1, tokens*stride), s.normals(1, sampleExperts)
	for i := stride; i < len(scores); i++ {
		scores[i] = float32(math.Round(float64(scores[i]))) - 2
	}
	for _, normalize := range []bool{false, true} {
		m := &Mixture{Up: &Linear{Experts: sampleExperts}, Chosen: chosen, Normalize: normalize, Scales: s.tensor(scales, 1)}
		w := workshop{scores: s.tensor(scores, tokens), choices: s.Floats(tokens*chosen, partyWords), shares: s.Floats(tokens*chosen, 1)}
		var choices []abi.Party
		var shares []float64
		for ofToken := range slices.Chunk(scores, stride) {
			for _, c := range reference.Route(reference.RMSNorm(ofToken[:sampleExperts], nil, 0), chosen, normalize) {
				choices = append(choices, abi.Party{Expert: uint32(c.Expert), First: uint32(len(choices)), Count: 1})
				shares = append(shares, c.Share*float64(scales[c.Expert]))
			}
		}
		if s.Rec.Err() != nil {
			return
		}
		s.chooseExperts(m, w)
		s.expect(w.shares, shares, floatTolerance)
		s.require(slices.Equal(choices, download[abi.Party](s, w.choices)), "choice")
	}
}

// Many orders are right, so it checks what the products and the sum rely on.
func (groupChoices) check(s *sample) {
	const tokens, chosen, partySize, total = 70, 3, 4, 70 * 3
	choices, counts := make([]abi.Party, total), make([]int, sampleExperts)
	for i := range choices {
		expert := sampleExperts - 1 - s.random.IntN(1+s.random.IntN(sampleExperts))
		choices[i].Expert = uint32(expert)
		counts[expert]++
	}
	stale := slices.Repeat([]abi.Party{{Count: 1}}, total)
	w := workshop{choices: records(s, choices), tokens: s.Floats(total, 1), parties: records(s, stale)}
	if s.Rec.Err() != nil {
		return
	}
	list := s.groupChoices(&Mixture{Up: &Linear{Experts: sampleExperts}, Chosen: chosen}, w, partySize)
	s.submit()

	var want []abi.Party
	var expertAt []uint32
	for expert, n := range counts {
		for rows := range slices.Chunk(slices.Repeat([]uint32{uint32(expert)}, n), partySize) {
			want = append(want, abi.Party{Expert: uint32(expert), First: uint32(len(expertAt)), Count: uint32(len(rows))})
			expertAt = append(expertAt, rows...)
		}
	}
	want = append(want, make([]abi.Party, list.count-len(want))...)
	s.require(slices.Equal(want, download[abi.Party](s, w.parties)[:list.count]), "party")

	tokenAt, taken := download[uint32](s, w.tokens), map[uint32]bool{}
	for i, c := range download[abi.Party](s, w.choices) {
		place := c.First
		s.require(place < total && !taken[place] && expertAt[place] == choices[i].Expert && int(tokenAt[place]) == i/chosen, "place")
		taken[place] = true
	}
}

func (sumExperts) check(s *sample) {
	const tokens, chosen, width, stride = 2, 3, 4*gpuWidth + 8, 5
	routed, shared, before := s.normals(1, tokens*chosen*width), s.normals(1, tokens*width), s.normals(1, tokens*width)
	scores, shares := s.normals(1, tokens*stride), s.normals(1, tokens*chosen)
	var choices []abi.Party
	for _, place := range s.random.Perm(tokens * chosen) {
		choices = append(choices, abi.Party{First: uint32(place)})
	}
	want := make([]float64, tokens*width)
	for i := range want {
		token := i / width
		want[i] = float64(before[i]) + float64(shared[i])/(1+math.Exp(-float64(scores[token*stride+stride-1])))
		for c := token * chosen; c < (token+1)*chosen; c++ {
			want[i] += float64(shares[c]) * float64(routed[int(choices[c].First)*width+i%width])
		}
	}
	w := workshop{
		scores: s.tensor(scores, tokens), shared: s.tensor(shared, tokens),
		choices: records(s, choices), shares: s.tensor(shares, 1), routed: s.tensor(routed, 1),
	}
	out := s.tensor(before, tokens)
	s.sumExperts(&Mixture{Chosen: chosen, Residual: true}, w, out)
	s.expect(out, want, floatTolerance)
}
