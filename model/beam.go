package model

import (
	"math"
	"slices"
)

// A beamSearch follows that of transformers, with a length penalty of 1 and
// without early stopping. Like it, it adds scores in f32.
type beamSearch struct {
	width        int
	start, limit int // given tokens of a line, and the most to generate
	endTokens    []int32
	scores       []float32   // the log-probability of each running line
	finished     []candidate // the best that have ended, by mean log-probability
}

// A candidate is a line with one more token.
type candidate struct {
	score float32
	from  int
	line  []int32
	id    int32
}

// candidatesPerBeam leaves enough running lines even if every end token is among the best.
func candidatesPerBeam(endTokens []int32) int { return max(2, 1+len(endTokens)) }

// keepBest adds c to a list of at most n candidates, best first.
func keepBest(list []candidate, c candidate, n int) []candidate {
	at := len(list)
	for at > 0 && list[at-1].score < c.score {
		at--
	}
	if at == n {
		return list
	}
	return slices.Insert(list[:min(len(list), n-1)], at, c)
}

// extend returns the next running lines, and which of the old ones each continues.
// It returns nil when the search is over.
func (b *beamSearch) extend(lines [][]int32, logProbs [][]float32) (next [][]int32, from []int) {
	var candidates []candidate
	keep := b.width * candidatesPerBeam(b.endTokens)
	for i, row := range logProbs {
		for id, logProb := range row {
			if score := b.scores[i] + logProb; len(candidates) < keep || score > candidates[keep-1].score {
				candidates = keepBest(candidates, candidate{score, i, lines[i], int32(id)}, keep)
			}
		}
	}

	length := len(lines[0]) + 1 - b.start
	b.scores = b.scores[:0]
	for rank, c := range candidates {
		ends := length == b.limit || slices.Contains(b.endTokens, c.id)
		if ends && rank < b.width {
			c.score /= float32(length)
			b.finished = keepBest(b.finished, c, b.width)
		} else if !ends && len(next) < b.width {
			next, from, b.scores = append(next, append(slices.Clip(c.line), c.id)), append(from, c.from), append(b.scores, c.score)
		}
	}
	if next == nil || len(b.finished) == b.width && b.scores[0]/float32(length) <= b.finished[b.width-1].score {
		return nil, nil
	}
	return next, from
}

// best returns the new tokens of the best finished line.
func (b *beamSearch) best() []int32 {
	return append(slices.Clip(b.finished[0].line[b.start:]), b.finished[0].id)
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
