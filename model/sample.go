package model

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// A sampler draws tokens by temperature and top-p.
type sampler struct {
	temperature, topP float64
	random            *rand.Rand
	choices           []choice
}

type choice struct {
	id     int32
	weight float64
}

func newSampler(r Request) *sampler {
	return &sampler{temperature: r.Temperature, topP: cmp.Or(r.TopP, 1), random: rand.New(rand.NewPCG(r.Seed, 0))}
}

func (s *sampler) draw(logits []float32) int32 {
	peak, total := slices.Max(logits), 0.0
	s.choices = s.choices[:0]
	for id, logit := range logits {
		weight := math.Exp(float64(logit-peak) / s.temperature)
		s.choices, total = append(s.choices, choice{int32(id), weight}), total+weight
	}
	kept := s.choices
	if s.topP < 1 {
		kept, total = nucleus(kept, total, s.topP)
	}
	point := s.random.Float64() * total
	for _, c := range kept {
		if point -= c.weight; point < 0 {
			return c.id
		}
	}
	return kept[0].id // rounding left the point past the end
}

// nucleus returns the fewest heaviest choices that hold a share of total, and their weight.
func nucleus(choices []choice, total, share float64) (kept []choice, weight float64) {
	// Choices this light cannot be needed even all together, so they need no sorting.
	// The heaviest weighs 1.
	light := min((1-share)*total/float64(len(choices)), 1)
	choices = slices.DeleteFunc(choices, func(c choice) bool { return c.weight < light })
	slices.SortFunc(choices, func(a, b choice) int { return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(a.id, b.id)) })
	for i, c := range choices {
		if weight += c.weight; weight >= share*total {
			return choices[:i+1], weight
		}
	}
	return choices, weight
}

func logSumExp(logits []float32) float64 {
	peak, total := slices.Max(logits), 0.0
	for _, logit := range logits {
		total += math.Exp(float64(logit - peak))
	}
	return float64(peak) + math.Log(total)
}

func logSoftmax(logits []float32) {
	total := logSumExp(logits)
	for i, logit := range logits {
		logits[i] = float32(float64(logit) - total)
	}
}

// penalize applies a repetition penalty, once to each id that was seen.
func penalize(scores []float32, seen []int32, penalty float32) {
	if penalty == 1 {
		return
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(seen))) {
		if scores[id] < 0 {
			scores[id] *= penalty
		} else {
			scores[id] /= penalty
		}
	}
}
