package job

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/floats"
)

// HasExpected reports whether the file holds a result to compare with.
func (j *Job) HasExpected() bool { return j.expected != nil }

// Tolerance returns the error to allow by default, and the reason for it.
// Whoever computed the expected result did not round K and V as the cache does,
// and one that is saved in 16 bits is no better than its type.
func (j *Job) Tolerance(r *Result) (tolerance float64, reason string) {
	// Four times the largest relative error of one rounding.
	allowance := map[engine.DType]float64{engine.F16: 0x1p-9, engine.BF16: 0x1p-6, engine.E4M3: 0x1p-2, engine.E5M2: 0x1p-1}
	tolerance, reason = r.tolerance, "the kernels' arithmetic"
	if t := j.Cache.Type; allowance[t] > tolerance && (t != j.k.dtype || t != j.v.dtype || j.rotates()) {
		tolerance, reason = allowance[t], fmt.Sprintf("rounding to the %v cache", t)
	}
	if t := j.expectedType; allowance[t] > tolerance {
		tolerance, reason = allowance[t], fmt.Sprintf("an expected result in %v", t)
	}
	return tolerance, reason
}

// A Miss is the element where a result is furthest from the expected one.
type Miss struct {
	// Error is the difference over the largest |V| that the row sees. A NaN makes it infinite.
	Error                 float64
	Sequence, Query, Head int
	Got, Want             float32
}

func (m Miss) String() string {
	return fmt.Sprintf("sequence %d, query %d, head %d has %v where %v is expected", m.Sequence, m.Query, m.Head, m.Got, m.Want)
}

// Compare returns the worst miss of a result. The job must have an expected one.
func (j *Job) Compare(ctx context.Context, r *Result) (worst Miss, err error) {
	peaks := j.v.peaks()
	for sequence := range j.Sequences() {
		queries, _ := j.lengths(sequence)
		for query := 0; query < queries && ctx.Err() == nil; query++ {
			for head := range j.q.heads {
				m, at := Miss{Sequence: sequence, Query: query, Head: head}, j.q.fileRow(j.queryStarts[sequence]+query, head)*j.v.dim
				for d := at; d < at+j.v.dim; d++ {
					difference := math.Abs(float64(r.Out[d]) - float64(j.expected[d]))
					if math.IsNaN(difference) {
						difference = math.Inf(1)
					}
					if difference > m.Error {
						m.Error, m.Got, m.Want = difference, r.Out[d], j.expected[d]
					}
				}
				if math.IsInf(m.Error, 1) {
					return m, nil
				}
				if m.Error == 0 {
					continue
				}
				if m.Error /= j.largestSeen(peaks, m, m.Error/worst.Error); m.Error > worst.Error {
					worst = m
				}
			}
		}
	}
	return worst, ctx.Err()
}

// largestSeen returns the largest |V| that a row sees, or the first above
// enough. Most rows thus read a few keys only, being clearly not the worst.
func (j *Job) largestSeen(peaks []float32, row Miss, enough float64) (largest float64) {
	queries, keys := j.lengths(row.Sequence)
	position, begin, end := keys-queries+row.Query, 0, keys
	if j.causal() {
		end = position + 1
	}
	if window := j.Attention.Window; window > 0 {
		begin, end = max(position-window+1, 0), min(position+window, end)
	}
	kvHead := row.Head / (j.q.heads / j.v.heads)
	for key := begin; key < end && largest <= enough; key++ {
		hidden := j.mask != nil && j.scoreRow(j.mask, row.Sequence, row.Query, 0)[key] == 0 ||
			j.bias != nil && math.IsInf(float64(element(j.bias.dtype, j.scoreRow(j.bias, row.Sequence, row.Query, row.Head), key)), -1)
		if !hidden {
			largest = max(largest, float64(peaks[(j.keyStarts[row.Sequence]+key)*j.v.heads+kvHead]))
		}
	}
	return largest
}

// peaks returns the largest finite magnitude of each token and head.
func (t *tokens) peaks() []float32 {
	peaks := make([]float32, 0, t.count*t.heads)
	for vector := range slices.Chunk(t.data, t.dim*t.dtype.Size()) {
		peak := 0.0
		for d := range t.dim {
			if size := math.Abs(float64(element(t.dtype, vector, d))); size > peak && size <= math.MaxFloat32 {
				peak = size
			}
		}
		peaks = append(peaks, float32(peak))
	}
	return peaks
}

func element(t engine.DType, data []byte, i int) float32 {
	switch t {
	case engine.F16:
		return floats.FromF16(binary.LittleEndian.Uint16(data[2*i:]))
	case engine.BF16:
		return floats.FromBF16(binary.LittleEndian.Uint16(data[2*i:]))
	default:
		return math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
}
