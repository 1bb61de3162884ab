package job

import (
	"math"
	"slices"
	"sort"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/reference"
)

// centreSamples is the most keys that a centre is taken from.
const centreSamples = 1024

// keyCentres returns paged.Config.KeyCentres for the job's keys, as a model's biases would
// give them. Each element's is its median after RoPE, which stray keys do not move.
// The config has its defaults filled in.
func (j *Job) keyCentres(c attention.Config) [][]float32 {
	if !codec.PairOf(j.Cache.Type).Keys.IsInteger() || j.k.count == 0 {
		return nil
	}
	rope, samples := ropeOf(c, j.invFreqs), min(j.k.count, centreSamples)
	elements := make([][]float32, j.k.heads*j.k.dim)
	for i := range samples {
		token := i * j.k.count / samples
		position := token - j.keyStarts[sort.SearchInts(j.keyStarts, token+1)-1]
		for head := range j.k.heads {
			for d, x := range rope.Rotate(j.k.vector(token, head), position) {
				if math.Abs(x) <= math.MaxFloat32 {
					elements[head*j.k.dim+d] = append(elements[head*j.k.dim+d], float32(x))
				}
			}
		}
	}
	centres := make([]float32, len(elements))
	for i, sample := range elements {
		if len(sample) > 0 {
			slices.Sort(sample)
			centres[i] = sample[len(sample)/2]
		}
	}
	return [][]float32{centres}
}

func ropeOf(c attention.Config, invFreqs []float32) reference.Rope {
	rope := reference.Rope{Freqs: reference.Freqs(c.RoPE.Theta, c.RoPE.Dim), Interleaved: c.Position == attention.RotateEveryOther}
	for pair, freq := range invFreqs {
		rope.Freqs[pair] = float64(freq)
	}
	return rope
}
