package attention

import (
	"math"
	"math/bits"

	"github.com/vkattn/vkattn/paged"
)

// defaultSlopes returns the ALiBi paper's slopes: a geometric series for the
// largest power of two of the heads, then the terms between those for the rest.
func defaultSlopes(heads int) []float32 {
	whole := 1 << (bits.Len(uint(heads)) - 1)
	slopes := make([]float32, heads)
	for h := range slopes {
		term := float64(h + 1)
		if h >= whole {
			term = float64(h-whole) + 0.5
		}
		slopes[h] = float32(math.Exp2(-8 * term / float64(whole)))
	}
	return slopes
}

func (r RoPE) freqs() []float64 {
	freqs := make([]float64, r.Dim/2)
	for i := range freqs {
		freqs[i] = math.Pow(r.Theta, -2*float64(i)/float64(r.Dim))
	}
	return freqs
}

// Rotation describes how the attention rotates its keys, for [paged.Sequence.Drop].
// Pass the Args.InvFreqs that its calls get, or nil. It is zero without RoPE. Calls
// that take Args.Cos and Args.Sin need a Rotation of your own, without Offsets.
func (a *Attention) Rotation(invFreqs []float32) (paged.Rotation, error) {
	if err := a.config.checkFreqs(invFreqs, false); err != nil || !a.config.rotates() {
		return paged.Rotation{}, err
	}
	freqs := a.config.RoPE.freqs()
	if invFreqs != nil {
		freqs = freqs[:0]
	}
	for _, freq := range invFreqs {
		freqs = append(freqs, float64(freq))
	}
	return paged.Rotation{Freqs: freqs, Interleaved: a.formula.Rotary.Interleaved, Offsets: true}, nil
}

// sideBuckets is the number of buckets for one direction.
func (r RelativeBias) sideBuckets() int {
	if r.Bidirectional {
		return r.Buckets / 2
	}
	return r.Buckets
}

func (r RelativeBias) check() error {
	switch exact := r.sideBuckets() / 2; {
	case r == RelativeBias{}:
		return nil
	case exact < 1:
		return invalid("Relative.Buckets is %d, want at least 2 for each direction", r.Buckets)
	case r.MaxDistance <= exact || r.MaxDistance > maxDistance:
		return invalid("Relative.MaxDistance is %d, want %d to %d", r.MaxDistance, exact+1, maxDistance)
	}
	return nil
}

// buckets returns the bucket of each key position minus query position, from
// -MaxDistance to MaxDistance. Half of a direction's buckets hold one distance
// each; the others start at distances that grow geometrically to MaxDistance.
func (r RelativeBias) buckets() []int32 {
	if r.Buckets == 0 {
		return nil
	}
	side := r.sideBuckets()
	exact := float64(side / 2)
	start := func(bucket float64) float64 {
		if bucket <= exact {
			return bucket
		}
		return exact*math.Pow(float64(r.MaxDistance)/exact, (bucket-exact)/(float64(side)-exact)) - 1e-7
	}
	table, bucket := make([]int32, 2*r.MaxDistance+1), 0
	for distance := 1; distance <= r.MaxDistance; distance++ {
		for bucket+1 < side && float64(distance) >= start(float64(bucket+1)) {
			bucket++
		}
		table[r.MaxDistance-distance] = int32(bucket)
		if r.Bidirectional {
			table[r.MaxDistance+distance] = int32(side + bucket)
		}
	}
	return table
}
