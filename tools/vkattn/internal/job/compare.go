package job

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/floats"
)

// Tolerance returns the error to allow by default, and the reason for it.
// Whoever computed the expected result did not round K and V as the cache does,
// and one that is saved in 16 bits is no better than its type.
func (j *Job) Tolerance(r *Result) (tolerance float64, reason string) {
	// Four times the largest relative error of one rounding.
	allowance := func(t engine.DType) float64 { return 4 * codec.Codec(t).RoundingError() }
	tolerance, reason = r.tolerance, "the kernels' arithmetic"
	keys, values := j.Cache.Type.Keys(), j.Cache.Type.Values()
	rounding := max(allowance(keys), allowance(values))
	if rounding > tolerance && (keys != j.k.dtype || values != j.v.dtype || j.rotates()) {
		tolerance, reason = rounding, fmt.Sprintf("rounding to the %v cache", j.Cache.Type)
	}
	if t := j.expected.dtype; allowance(t) > tolerance {
		tolerance, reason = allowance(t), fmt.Sprintf("an expected result in %v", t)
	}
	return tolerance, reason
}

// A Miss is the element where a result is furthest from the expected one.
type Miss struct {
	// Error is the difference over the largest |V| that the row sees. A NaN makes it infinite.
	Error float64
	Row
	Got, Want float32
}

func (m Miss) String() string {
	return fmt.Sprintf("sequence %d, query %d, head %d has %v where %v is expected", m.Sequence, m.Query, m.Head, m.Got, m.Want)
}

// Compare returns the worst miss of a result. The job must have an expected one.
func (j *Job) Compare(ctx context.Context, result *Result) (worst Miss, err error) {
	peaks := j.v.peaks()
	for r := range j.rows() {
		if r.Head == 0 && ctx.Err() != nil {
			break
		}
		m, got := Miss{Row: r}, result.Out[j.q.fileRow(j.token(r), r.Head)*j.v.dim:]
		for d, want := range j.expectedRow(j.token(r), r.Head) {
			difference := math.Abs(float64(got[d]) - float64(want))
			if math.IsNaN(difference) {
				difference = math.Inf(1)
			}
			if difference > m.Error {
				m.Error, m.Got, m.Want = difference, got[d], want
			}
		}
		if math.IsInf(m.Error, 1) {
			return m, nil
		}
		if m.Error == 0 {
			continue
		}
		m.Error /= j.largestSeen(peaks, r, m.Error/worst.Error)
		if m.Error > worst.Error {
			worst = m
		}
	}
	return worst, ctx.Err()
}

// largestSeen returns the largest |V| that a row sees, or the first above
// enough. Most rows thus read a few keys only, being clearly not the worst.
func (j *Job) largestSeen(peaks []float32, r Row, enough float64) (largest float64) {
	begin, end := j.reach(r)
	for key := begin; key < end && largest <= enough; key++ {
		if !j.hides(r, key) {
			largest = max(largest, float64(peaks[(j.keyStarts[r.Sequence]+key)*j.v.heads+j.kvHead(r)]))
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
