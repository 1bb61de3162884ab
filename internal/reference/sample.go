package reference

import (
	"cmp"
	"math"
	"slices"
)

// An Adjustment is what changes a row of logits before a token is chosen, in the order of its fields.
type Adjustment struct {
	Bias map[int32]float32
	// Repetition divides the positive logits of the tokens in Given and Generated, and multiplies the others.
	Repetition       float64
	Given, Generated []int32
	// Presence is taken once from a token in Generated, and Frequency for each time that it is there.
	Presence, Frequency float64
	// Allowed, unless nil, says which tokens may be chosen. The others get minus infinity.
	Allowed func(id int32) bool
}

// Apply returns the adjusted logits.
func (a Adjustment) Apply(logits []float32) []float64 {
	scores := make([]float64, len(logits))
	for i, logit := range logits {
		id := int32(i)
		score := float64(logit) + float64(a.Bias[id])
		if slices.Contains(a.Given, id) || slices.Contains(a.Generated, id) {
			score = min(score*a.Repetition, 0) + max(score/a.Repetition, 0)
		}
		if slices.Contains(a.Generated, id) {
			score -= a.Presence
		}
		for _, generated := range a.Generated {
			if generated == id {
				score -= a.Frequency
			}
		}
		if a.Allowed != nil && !a.Allowed(id) {
			score = math.Inf(-1)
		}
		scores[i] = score
	}
	return scores
}

// A Sampling turns scores into probabilities, in the order of its fields, which is that of
// transformers. A Temperature of 0 is greedy, and any other field that is 0 is off.
type Sampling struct {
	Temperature float64
	TopK        int
	TopP, MinP  float64
}

// A Chance is a token that may be drawn.
type Chance struct {
	ID          int32
	Probability float64
}

// Chances returns the tokens that may be drawn, in the order in which they share out the
// numbers from 0 to 1: by id if no filter is on, and otherwise likeliest first.
func (s Sampling) Chances(scores []float64) []Chance {
	peak := slices.Max(scores)
	if s.Temperature == 0 {
		return []Chance{{int32(slices.Index(scores, peak)), 1}}
	}
	var chances []Chance
	for id, score := range scores {
		if !math.IsInf(score, -1) {
			chances = append(chances, Chance{int32(id), math.Exp((score - peak) / s.Temperature)})
		}
	}
	topP := cmp.Or(s.TopP, 1)
	if s.TopK == 0 && topP == 1 && s.MinP == 0 {
		return normalize(chances)
	}

	slices.SortStableFunc(chances, func(a, b Chance) int { return cmp.Compare(scores[b.ID], scores[a.ID]) })
	if s.TopK > 0 {
		chances = chances[:min(s.TopK, len(chances))]
	}
	var kept []Chance
	total := 0.0
	for _, c := range normalize(chances) {
		if total < topP && c.Probability >= s.MinP*chances[0].Probability {
			kept = append(kept, c)
		}
		total += c.Probability
	}
	return normalize(kept)
}

func normalize(chances []Chance) []Chance {
	total := 0.0
	for _, c := range chances {
		total += c.Probability
	}
	for i := range chances {
		chances[i].Probability /= total
	}
	return chances
}

// Draw returns the token whose share holds a point from 0 to 1.
func Draw(chances []Chance, point float64) int32 {
	for _, c := range chances {
		point -= c.Probability
		if point < 0 {
			return c.ID
		}
	}
	return chances[len(chances)-1].ID
}

// LogSoftmax returns the natural log-probabilities of logits.
func LogSoftmax(logits []float32) []float64 {
	peak, total := float64(slices.Max(logits)), 0.0
	for _, logit := range logits {
		total += math.Exp(float64(logit) - peak)
	}
	logProbs, logTotal := make([]float64, len(logits)), math.Log(total)
	for i, logit := range logits {
		logProbs[i] = float64(logit) - peak - logTotal
	}
	return logProbs
}

// Ranking returns all ids, those of larger values first, and equals in their order.
func Ranking(values []float64) []int32 {
	ids := make([]int32, len(values))
	for i := range ids {
		ids[i] = int32(i)
	}
	slices.SortStableFunc(ids, func(a, b int32) int { return cmp.Compare(values[b], values[a]) })
	return ids
}
