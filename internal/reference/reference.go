// Package reference is attention written to be obviously right: float64, one
// row at a time, straight from the formula in docs/attention.md. It shares no
// logic with the kernels or the planner.
package reference

import "math"

// A Problem is one sequence. Q is [queries, QHeads, Dim], K is [keys, KVHeads,
// Dim] and V is [keys, KVHeads, ValueDim]. K and V are as the cache holds them,
// so K is already rotated; Q is not.
type Problem struct {
	QHeads, KVHeads, Dim, ValueDim int
	Q, K, V                        []float32

	Scale, Softcap float64
	Causal         bool
	Window         int
	Behind, Ahead  int // windows on one side
	Padding        int // leading keys that are hidden
	Rope           Rope
	Turns          []int // if set, the position by which each query turns
	Slopes, Sinks  []float32
	Relative       Relative
	Mask           func(query, key int) bool
	Bias           func(head, query, key int) float64

	// Parents makes the queries, which are the last keys too, a tree; -1 marks
	// a root. Positions then gives each one's position.
	Parents, Positions []int
}

// A Row is the result for one query and head.
type Row struct {
	Out []float64
	LSE float64
	// Largest is the largest |V| that the row sees; errors are relative to it.
	Largest float64
}

// Queries returns the number of query tokens.
func (p *Problem) Queries() int { return len(p.Q) / (p.QHeads * p.Dim) }

// Keys returns the number of keys.
func (p *Problem) Keys() int { return len(p.K) / (p.KVHeads * p.Dim) }

// Attend computes the row of one query and head.
func (p *Problem) Attend(query, head int) Row {
	kvHead := head / (p.QHeads / p.KVHeads)
	var q []float64
	if p.Keys() > 0 { // else its position may have no angle
		q = p.Rope.Rotate(p.Q[(query*p.QHeads+head)*p.Dim:][:p.Dim], p.turn(query, p.position(p.Keys()-p.Queries()+query)))
	}

	sink := math.Inf(-1)
	if p.Sinks != nil {
		sink = float64(p.Sinks[head])
	}
	peak, logits := sink, make([]float64, p.Keys())
	for key := range logits {
		logits[key] = p.logit(q, p.K[(key*p.KVHeads+kvHead)*p.Dim:][:p.Dim], head, query, key)
		peak = max(peak, logits[key])
	}
	row := Row{Out: make([]float64, p.ValueDim), LSE: peak}
	if math.IsInf(peak, -1) {
		return row
	}

	total := math.Exp(sink - peak)
	for key, logit := range logits {
		if math.IsInf(logit, -1) {
			continue
		}
		weight := math.Exp(logit - peak)
		total += weight
		for d, v := range p.V[(key*p.KVHeads+kvHead)*p.ValueDim:][:p.ValueDim] {
			row.Out[d] += weight * float64(v)
			row.Largest = max(row.Largest, math.Abs(float64(v)))
		}
	}
	for d := range row.Out {
		row.Out[d] /= total
	}
	row.LSE += math.Log(total)
	return row
}

// position returns the position of the token at an index of the sequence.
func (p *Problem) position(index int) int {
	if node := index - (p.Keys() - p.Queries()); p.Parents != nil && node >= 0 {
		return p.Positions[node]
	}
	return index
}

// turn returns the position by which a query turns, given its own.
func (p *Problem) turn(query, position int) int {
	if p.Turns != nil {
		return p.Turns[query]
	}
	return position
}

// logit returns the score of a key, or minus infinity if it is hidden.
func (p *Problem) logit(q []float64, k []float32, head, query, key int) float64 {
	distance := p.position(key) - p.position(p.Keys()-p.Queries()+query)
	if !p.visible(query, key, distance) {
		return math.Inf(-1)
	}
	s := 0.0
	for d := range q {
		s += q[d] * float64(k[d])
	}
	s *= p.Scale
	if p.Softcap > 0 {
		s = p.Softcap * math.Tanh(s/p.Softcap)
	}
	if p.Bias != nil {
		s += p.Bias(head, query, key)
	}
	if p.Relative.Table != nil {
		s += float64(p.Relative.Table[p.Relative.bucket(distance)*p.QHeads+head])
	}
	if p.Slopes != nil {
		s -= float64(p.Slopes[head]) * math.Abs(float64(distance))
	}
	return s
}

func (p *Problem) visible(query, key, distance int) bool {
	switch {
	case key < p.Padding, p.Window > 0 && max(distance, -distance) >= p.Window:
		return false
	case p.Behind > 0 && -distance >= p.Behind, p.Ahead > 0 && distance >= p.Ahead:
		return false
	case p.Mask != nil && !p.Causal && !p.Mask(query, key):
		return false
	case p.Parents == nil:
		return !p.Causal || distance <= 0
	}
	node := key - (p.Keys() - p.Queries())
	for ancestor := query; ancestor >= 0; ancestor = p.Parents[ancestor] {
		if ancestor == node {
			return true
		}
	}
	return node < 0
}

// Error returns the largest difference from got, over the largest |V| that the
// row sees. Each element may first be off by slack times its own size: half a
// unit in the last place of a 16-bit output. A NaN gives infinity.
func (r Row) Error(got []float32, slack float64) float64 {
	worst := 0.0
	for d, want := range r.Out {
		miss := math.Abs(float64(got[d])-want) - slack*max(math.Abs(want), 0x1p-14)
		if math.IsNaN(miss) {
			return math.Inf(1)
		}
		if miss > 0 {
			worst = max(worst, miss/r.Largest)
		}
	}
	return worst
}
