package reference

import (
	"cmp"
	"math"
	"slices"
)

// A Choice is one of a token's experts, and its share in the token's result.
type Choice struct {
	Expert int
	Share  float64
}

// Route returns the best experts by their scores, of equal ones the first. Shares are the softmax
// of all scores. If normalize is set, those of the chosen are then scaled to a sum of 1.
func Route(scores []float64, chosen int, normalize bool) []Choice {
	choices, peak := make([]Choice, len(scores)), slices.Max(scores)
	for expert, score := range scores {
		choices[expert] = Choice{expert, math.Exp(score - peak)}
	}
	slices.SortStableFunc(choices, func(a, b Choice) int { return cmp.Compare(scores[b.Expert], scores[a.Expert]) })
	if normalize {
		choices = choices[:chosen]
	}
	total := 0.0
	for _, c := range choices {
		total += c.Share
	}
	for i := range choices {
		choices[i].Share /= total
	}
	return choices[:chosen]
}

// An Expert is a feed-forward layer, whose Up is gated.
type Expert struct{ Up, Down Linear }

func (e *Expert) apply(x []float32) []float64 {
	inner := make([]float32, len(e.Down.Weights)/len(x))
	for i, v := range e.Up.Apply(x, inner) {
		inner[i] = float32(v)
	}
	return e.Down.Apply(inner, make([]float32, len(x)))
}

// A Mixture is a layer of experts.
type Mixture struct {
	Router    Linear // has a row for each expert, and then one for Shared
	Experts   []Expert
	Chosen    int
	Normalize bool
	Scales    []float32 // of each expert's share; may be nil
	Shared    *Expert   // every token takes it, by the logistic function of its score; may be nil
}

// Apply returns the outputs for the token x.
func (m *Mixture) Apply(x []float32) []float64 {
	scores, out := m.Router.Apply(x, make([]float32, len(m.Router.Weights)/len(x))), make([]float64, len(x))
	add := func(e *Expert, share float64) {
		for i, v := range e.apply(x) {
			out[i] += share * v
		}
	}
	for _, c := range Route(scores[:len(m.Experts)], m.Chosen, m.Normalize) {
		if m.Scales != nil {
			c.Share *= float64(m.Scales[c.Expert])
		}
		add(&m.Experts[c.Expert], c.Share)
	}
	if m.Shared != nil {
		add(m.Shared, 1/(1+math.Exp(-scores[len(m.Experts)])))
	}
	return out
}
